//! Runs kernels through an OpenCL driver.

#[cfg(not(target_os = "macos"))]
mod loader;
mod program;

use std::collections::HashMap;
use std::path::PathBuf;

use idlegrid_common::Work;
use ocl::enums::{DeviceInfo, DeviceInfoResult, KernelWorkGroupInfo, KernelWorkGroupInfoResult};
use ocl::flags::DeviceType;
use ocl::{Buffer, Context, Kernel, MemFlags, OclPrm, Platform, Program, Queue, SpatialDims};

use crate::builtin::Builtin;
use crate::session::Launcher;
use crate::{DeviceDescription, DeviceKind, Input, KernelError, Place};

/// Work-items that keep one compute unit of a GPU busy.
const GPU_UNIT_WIDTH: u64 = 1024;

impl From<ocl::Error> for KernelError {
    fn from(error: ocl::Error) -> Self {
        Self::Driver(match error.api_status() {
            // The crate's own text for these is a page of banners and links.
            Some(status) => format!("{status:?}"),
            None => error.to_string(),
        })
    }
}

impl From<ocl::OclCoreError> for KernelError {
    fn from(error: ocl::OclCoreError) -> Self {
        ocl::Error::from(error).into()
    }
}

fn platforms() -> Result<Vec<Platform>, KernelError> {
    #[cfg(not(target_os = "macos"))]
    loader::require_driver()?;
    Ok(ocl::core::get_platform_ids()?.into_iter().map(Platform::new).collect())
}

pub(crate) fn describe_all() -> Result<Vec<DeviceDescription>, KernelError> {
    let mut found = Vec::new();
    for (platform, driver) in platforms()?.into_iter().enumerate() {
        // A driver whose hardware is absent answers with an error, and must not hide the others.
        for (device, id) in
            ocl::Device::list_all(driver).unwrap_or_default().into_iter().enumerate()
        {
            found.extend(describe(driver, id, Place::OpenCl { platform, device }).ok());
        }
    }
    Ok(found)
}

fn describe(
    platform: Platform,
    device: ocl::Device,
    place: Place,
) -> Result<DeviceDescription, KernelError> {
    let facts = (
        device.info(DeviceInfo::Type)?,
        device.info(DeviceInfo::VendorId)?,
        device.info(DeviceInfo::MaxComputeUnits)?,
    );
    let (
        DeviceInfoResult::Type(kind),
        DeviceInfoResult::VendorId(vendor),
        DeviceInfoResult::MaxComputeUnits(units),
    ) = facts
    else {
        return Err(KernelError::Driver("the device does not describe itself".into()));
    };
    let is_cpu = kind.contains(DeviceType::CPU);
    if !is_cpu && !kind.contains(DeviceType::GPU) {
        // What desktops list as accelerators are emulators, which would take the CPU a second time.
        return Err(KernelError::Driver("the device is neither a CPU nor a GPU".into()));
    }
    Ok(DeviceDescription {
        place,
        kind: if is_cpu { DeviceKind::Cpu } else { DeviceKind::Gpu { vendor } },
        name: device.name()?.trim().to_owned(),
        driver: format!("{} {}", platform.name()?, device.info(DeviceInfo::DriverVersion)?),
        width: u64::from(units) * if is_cpu { 64 } else { GPU_UNIT_WIDTH },
    })
}

/// An open OpenCL device.
pub(crate) struct Opened {
    queue: Queue,
    description: DeviceDescription,
    cache: Option<PathBuf>,
    programs: HashMap<&'static str, Program>,
}

impl Opened {
    pub fn open(
        platform: usize,
        device: usize,
        cache: Option<PathBuf>,
    ) -> Result<Self, KernelError> {
        let gone = || KernelError::Driver("the device is no longer listed".into());
        let driver = *platforms()?.get(platform).ok_or_else(gone)?;
        let id = *ocl::Device::list_all(driver)?.get(device).ok_or_else(gone)?;
        let context = Context::builder().platform(driver).devices(id).build()?;
        Ok(Self {
            queue: Queue::new(&context, id, None)?,
            description: describe(driver, id, Place::OpenCl { platform, device })?,
            cache,
            programs: HashMap::new(),
        })
    }

    pub fn load(
        &mut self,
        builtin: &Builtin,
        work: &Work,
        inputs: &[Input],
    ) -> Result<Box<dyn Launcher>, KernelError> {
        if !self.programs.contains_key(builtin.name) {
            let program = program::build(
                &self.queue,
                &self.description,
                builtin.source,
                self.cache.as_deref(),
            )?;
            self.programs.insert(builtin.name, program);
        }
        let params = upload(&self.queue, &work.params)?;
        let inputs: Vec<_> = inputs
            .iter()
            .map(|input| upload(&self.queue, input.bytes()))
            .collect::<Result<_, _>>()?;

        let mut builder = Kernel::builder();
        // SAFETY: the check only compares type names, and knows none of a kernel's structs.
        unsafe { builder.disable_arg_type_check() };
        builder
            .program(&self.programs[builtin.name])
            .name(builtin.function)
            .queue(self.queue.clone());
        builder.arg(&params).arg(None::<&Buffer<u32>>).arg(None::<&Buffer<f32>>);
        for input in &inputs {
            builder.arg(input);
        }
        let kernel = builder.build()?;

        let items = work.shape.items as usize;
        let group = match kernel.wg_info(self.queue.device(), KernelWorkGroupInfo::WorkGroupSize)? {
            // A CPU driver deals out whole groups, and small ones let its threads finish together.
            _ if self.description.kind == DeviceKind::Cpu => (1, 1).into(),
            KernelWorkGroupInfoResult::WorkGroupSize(most) if most >= items => (items, 1).into(),
            _ => SpatialDims::Unspecified,
        };
        let queue = self.queue.clone();
        Ok(Box::new(Loaded {
            queue,
            kernel,
            items,
            group,
            scratch: None,
            _arguments: (params, inputs),
        }))
    }
}

fn upload<T: OclPrm>(queue: &Queue, data: &[T]) -> ocl::Result<Buffer<T>> {
    let flags = MemFlags::READ_ONLY;
    Buffer::builder()
        .queue(queue.clone())
        .flags(flags)
        .len(data.len())
        .copy_host_slice(data)
        .build()
}

struct Loaded {
    queue: Queue,
    kernel: Kernel,
    items: usize,
    group: SpatialDims,
    /// The list of parts and their output, kept from launch to launch.
    scratch: Option<(Buffer<u32>, Buffer<f32>)>,
    _arguments: (Buffer<u32>, Vec<Buffer<u8>>),
}

impl Launcher for Loaded {
    fn launch(&mut self, parts: &[[u32; 2]], out: &mut [f32]) -> Result<(), KernelError> {
        let list = parts.as_flattened();
        let scratch = match self.scratch.take() {
            Some(scratch) if scratch.0.len() >= list.len() => scratch,
            _ => (
                Buffer::builder().queue(self.queue.clone()).len(2 * list.len()).build()?,
                Buffer::builder().queue(self.queue.clone()).len(2 * out.len()).build()?,
            ),
        };
        let (list_buffer, out_buffer) = self.scratch.insert(scratch);
        list_buffer.write(list).enq()?;
        self.kernel.set_arg(1, &*list_buffer)?;
        self.kernel.set_arg(2, &*out_buffer)?;
        let command = self
            .kernel
            .cmd()
            .global_work_size((self.items, parts.len()))
            .local_work_size(self.group);
        // A kernel that fails while it runs says so only through its event.
        let mut done = ocl::Event::empty();
        // SAFETY: the buffers hold every part of this launch. Indices inside the inputs are
        // trusted; see the crate's documentation.
        unsafe { command.enew(&mut done).enq()? };
        out_buffer.read(out).enq()?;
        Ok(done.wait_for()?)
    }
}
