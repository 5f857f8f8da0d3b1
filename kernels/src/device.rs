//! Finding devices, and opening one.

use std::path::PathBuf;
use std::sync::Arc;

use idlegrid_common::Work;

use crate::adaptive_sampling::AdaptiveSampling;
use crate::builtin::Builtin;
use crate::native::VectorWidth;
use crate::self_test::known_answer;
use crate::session::part_words;
use crate::{
    DeviceDescription, Input, KernelError, Place, Session, custom, native, opencl, pathtrace, sleep,
};

/// Every device of every OpenCL driver. One piece of hardware may be listed by several.
pub fn find_devices() -> Result<Vec<DeviceDescription>, KernelError> {
    let each = (0..find_platforms()?.len()).map(devices_of);
    Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
}

/// The names of the OpenCL drivers, in the loader's order.
pub fn find_platforms() -> Result<Vec<String>, KernelError> {
    opencl::platform_names()
}

/// The devices of the driver at this index of [`find_platforms`].
pub fn devices_of(platform: usize) -> Result<Vec<DeviceDescription>, KernelError> {
    opencl::describe_all(platform)
}

/// An open device.
pub struct Device(Backend);

enum Backend {
    Native(native::Cpu),
    OpenCl(Box<opencl::OpenClDevice>),
    Sleeper { speed: f64 },
}

impl Device {
    /// Opens a device. The native build uses `threads` threads, and OpenCL keeps compiled kernels
    /// in the folder `cache`.
    pub fn open(place: Place, threads: usize, cache: Option<PathBuf>) -> Result<Self, KernelError> {
        Ok(Self(match place {
            Place::Native => return Self::open_native(threads, VectorWidth::candidates()),
            Place::OpenCl { platform, device, form } => Backend::OpenCl(Box::new(
                opencl::OpenClDevice::open(platform, device, form, cache)?,
            )),
            Place::Sleeper { speed } => Backend::Sleeper { speed },
        }))
    }

    /// Opens the CPU with the build that uses no optional instructions, which rounds slightly
    /// differently.
    pub fn open_baseline(threads: usize) -> Result<Self, KernelError> {
        Self::open_native(threads, &[VectorWidth::Baseline])
    }

    /// Opens the CPU with these builds, whose instructions it must have.
    pub(crate) fn open_native(
        threads: usize,
        widths: &'static [VectorWidth],
    ) -> Result<Self, KernelError> {
        Ok(Self(Backend::Native(native::Cpu::new(threads, widths)?)))
    }

    pub(crate) fn is_native(&self) -> bool {
        matches!(self.0, Backend::Native(_))
    }

    /// Loads the known-answer kernel as a built-in one, so that its compiled binary is cached.
    pub(crate) fn load_known_answer(&mut self) -> Result<Session, KernelError> {
        let Backend::OpenCl(device) = &mut self.0 else {
            return Err(KernelError::NoOpenCl("the known-answer kernel needs OpenCL".into()));
        };
        let work = Work { needs: Default::default(), ..known_answer::work() };
        let source = known_answer::SOURCE.into();
        let launcher = device.load(source, custom::FUNCTION, &work, Vec::new())?;
        Session::new(Arc::new(work), launcher, String::new())
    }

    /// Compiles the kernel of `work` if need be, and moves its inputs to the device.
    pub fn load(
        &mut self,
        work: Arc<Work>,
        mut inputs: Vec<Input>,
    ) -> Result<Session, KernelError> {
        work.check().map_err(|error| KernelError::Mismatch(error.to_string()))?;
        // Callers choose the sandbox by `needs.custom`, so it must agree with the kernel's name.
        if inputs.len() != work.inputs.len()
            || work.needs.custom != (work.kernel().name == custom::KERNEL)
        {
            return Err(KernelError::Mismatch("the job's description contradicts itself".into()));
        }
        let work = pathtrace::first_layout::convert(&work, &mut inputs)?.map_or(work, Arc::new);
        let (launcher, log) = match &mut self.0 {
            Backend::OpenCl(device) if work.needs.custom => device.load_custom(&work, inputs)?,
            Backend::OpenCl(device) => {
                (device.load_builtin(Builtin::for_work(&work)?, &work, inputs)?, String::new())
            }
            Backend::Native(cpu) => {
                (cpu.load(Builtin::for_work(&work)?, &work, inputs), String::new())
            }
            Backend::Sleeper { speed } => (sleep::load(*speed, &work, &inputs)?, String::new()),
        };
        let launcher = match pathtrace::Params::of(&work)
            .filter(|params| params.noise > 0.0 && params.fit(&work))
        {
            Some(params) => {
                let least_parts = match &self.0 {
                    Backend::OpenCl(device) => device.filling_parts(),
                    _ => 0,
                };
                Box::new(AdaptiveSampling::new(launcher, params, part_words(&work), least_parts))
            }
            None => launcher,
        };
        Session::new(work, launcher, log)
    }
}
