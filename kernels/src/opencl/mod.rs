//! Runs kernels through an OpenCL driver.

mod describe;
mod kernel;
mod launcher;
#[cfg(not(target_os = "macos"))]
mod loader;
mod part_reducer;
mod plain;
mod program;
mod queue;
mod staged;
mod tile_store;

use std::collections::hash_map::{Entry, HashMap};
use std::path::PathBuf;

use idlegrid_common::Work;
use ocl::{Platform, Program};

use self::describe::describe;
use self::kernel::Kernel;
use self::launcher::{Kernels, OpenClLauncher};
use self::part_reducer::PartReducer;
pub use self::plain::run_plainly;
use self::program::Compiler;
use self::queue::Queue;
use self::staged::StagedKernels;
use self::tile_store::TilesOnDevice;
use crate::builtin::Builtin;
use crate::session::Launcher;
use crate::{
    DeviceDescription, DeviceKind, Form, Input, KernelError, Place, UNIT_WIDTH, custom, pathtrace,
};

/// A GPU's compute unit is taken to need this many work-groups to keep it busy.
const GROUPS_TO_FILL_A_UNIT: u64 = 8;

impl From<ocl::Error> for KernelError {
    fn from(error: ocl::Error) -> Self {
        Self::Driver(match error.api_status() {
            // `ocl`'s own text for an API error is a page of banners and links.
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

pub(crate) fn platform_names() -> Result<Vec<String>, KernelError> {
    Ok(platforms()?.iter().map(|platform| platform.name().unwrap_or_default()).collect())
}

/// The usable devices of one driver. A driver whose hardware is absent returns an error, which
/// counts as no devices.
pub(crate) fn describe_all(platform: usize) -> Result<Vec<DeviceDescription>, KernelError> {
    let Some(&driver) = platforms()?.get(platform) else { return Ok(Vec::new()) };
    let devices = ocl::Device::list_all(driver).unwrap_or_default().into_iter().enumerate();
    let found = |(device, id)| {
        describe(driver, id, Place::OpenCl { platform, device, form: Form::Single }).ok()?
    };
    Ok(devices.filter_map(found).collect())
}

/// An open OpenCL device.
pub(crate) struct OpenClDevice {
    description: DeviceDescription,
    form: Form,
    /// The built-in programs that have been compiled, by their source.
    programs: HashMap<String, Program>,
    compiler: Compiler,
    queue: Queue,
}

impl OpenClDevice {
    pub fn open(
        platform: usize,
        device: usize,
        form: Form,
        cache: Option<PathBuf>,
    ) -> Result<Self, KernelError> {
        let gone = || KernelError::Driver("the device is no longer listed".into());
        let driver = *platforms()?.get(platform).ok_or_else(gone)?;
        let id = *ocl::Device::list_all(driver)?.get(device).ok_or_else(gone)?;
        let description =
            describe(driver, id, Place::OpenCl { platform, device, form })?.ok_or_else(gone)?;
        let queue = Queue::new(driver, id)?;
        Ok(Self {
            form,
            programs: HashMap::new(),
            compiler: Compiler::new(&queue, &description, cache)?,
            description,
            queue,
        })
    }

    /// How many parts of a render keep it busy, if it is a GPU. A launch of fewer takes about as long.
    pub fn filling_parts(&self) -> usize {
        match self.description.kind {
            DeviceKind::Cpu => 0,
            DeviceKind::Gpu { .. } => {
                (self.description.width / UNIT_WIDTH * GROUPS_TO_FILL_A_UNIT) as usize
            }
        }
    }

    /// The program of a built-in source, which is compiled only if it is not cached.
    fn program(&mut self, source: String) -> Result<Program, KernelError> {
        Ok(match self.programs.entry(source) {
            Entry::Occupied(built) => built.get().clone(),
            Entry::Vacant(source) => {
                let program = self.compiler.cached(source.key())?;
                source.insert(program).clone()
            }
        })
    }

    /// Loads a built-in kernel, in this device's form if it is the path tracer.
    pub fn load_builtin(
        &mut self,
        builtin: &Builtin,
        work: &Work,
        mut inputs: Vec<Input>,
    ) -> Result<Box<dyn Launcher>, KernelError> {
        let source = builtin.source_for(work, self.form);
        if builtin.name != pathtrace::KERNEL || self.form == Form::Single {
            return self.load(source, builtin.function, work, inputs);
        }
        let program = self.program(source)?;
        let kernels = StagedKernels::new(&self.queue, &program, &self.description)?;
        inputs.iter_mut().try_for_each(|input| pathtrace::compact::convert(input.as_mut()))?;
        self.launcher(Kernels::Staged(Box::new(kernels)), work, inputs.into_iter())
    }

    /// Loads `function` from a built-in source.
    pub fn load(
        &mut self,
        source: String,
        function: &str,
        work: &Work,
        inputs: Vec<Input>,
    ) -> Result<Box<dyn Launcher>, KernelError> {
        let program = self.program(source)?;
        let kernel = Kernel::new(&self.queue, &program, function)?;
        self.launcher(Kernels::Single(kernel), work, inputs.into_iter())
    }

    /// Compiles and loads an owner's program, which is the first of the `inputs`. Also returns the
    /// compiler's log.
    pub fn load_custom(
        &mut self,
        work: &Work,
        inputs: Vec<Input>,
    ) -> Result<(Box<dyn Launcher>, String), KernelError> {
        let mut inputs = inputs.into_iter();
        let (program, log) = self.compiler.compile(inputs.next().unwrap_or_default().bytes())?;
        let kernel = Kernel::new(&self.queue, &program, custom::FUNCTION)?;
        Ok((self.launcher(Kernels::Single(kernel), work, inputs)?, log))
    }

    fn launcher(
        &mut self,
        kernels: Kernels,
        work: &Work,
        inputs: impl Iterator<Item = Input>,
    ) -> Result<Box<dyn Launcher>, KernelError> {
        let kind = self.description.kind;
        let shape = work.kernel().shape;
        let source = PartReducer::source_for(shape, &self.description);
        let reducer = match source.filter(|_| work.block_input().is_none()) {
            Some(source) => {
                let program = self.program(source)?;
                Some(PartReducer::new(&self.queue, &program, shape)?)
            }
            None => None,
        };
        let launcher =
            OpenClLauncher::new(self.queue.clone(), kernels, reducer, kind, work, inputs)?;
        Ok(match work.tiling().filter(|_| kind != DeviceKind::Cpu) {
            Some(tiling) => {
                let program = self.program(tile_store::SOURCE.into())?;
                Box::new(TilesOnDevice::new(&self.queue, &program, launcher, tiling)?)
            }
            None => Box::new(launcher),
        })
    }
}
