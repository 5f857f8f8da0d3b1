//! Runs kernels through an OpenCL driver.

mod describe;
mod kernel;
mod launcher;
#[cfg(not(target_os = "macos"))]
mod loader;
mod plain;
mod program;
mod queue;

use std::collections::hash_map::{Entry, HashMap};
use std::path::PathBuf;

use idlegrid_common::Work;
use ocl::{Platform, Program};

use self::describe::describe;
use self::kernel::Kernel;
use self::launcher::OpenClLauncher;
pub use self::plain::run_plainly;
use self::program::Compiler;
use self::queue::Queue;
use crate::session::Launcher;
use crate::{DeviceDescription, DeviceKind, Input, KernelError, Place, custom};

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
    let found = |(device, id)| describe(driver, id, Place::OpenCl { platform, device }).ok()?;
    Ok(devices.filter_map(found).collect())
}

/// An open OpenCL device.
pub(crate) struct OpenClDevice {
    kind: DeviceKind,
    /// The built-in programs that have been compiled, by their source.
    programs: HashMap<String, Program>,
    compiler: Compiler,
    queue: Queue,
}

impl OpenClDevice {
    pub fn open(
        platform: usize,
        device: usize,
        cache: Option<PathBuf>,
    ) -> Result<Self, KernelError> {
        let gone = || KernelError::Driver("the device is no longer listed".into());
        let driver = *platforms()?.get(platform).ok_or_else(gone)?;
        let id = *ocl::Device::list_all(driver)?.get(device).ok_or_else(gone)?;
        let description =
            describe(driver, id, Place::OpenCl { platform, device })?.ok_or_else(gone)?;
        let queue = Queue::new(driver, id)?;
        Ok(Self {
            kind: description.kind,
            programs: HashMap::new(),
            compiler: Compiler::new(&queue, &description, cache)?,
            queue,
        })
    }

    /// Loads `function` from a built-in source, compiling it only if it is not cached.
    pub fn load(
        &mut self,
        source: String,
        function: &str,
        work: &Work,
        inputs: Vec<Input>,
    ) -> Result<Box<dyn Launcher>, KernelError> {
        let program = match self.programs.entry(source) {
            Entry::Occupied(built) => built.into_mut(),
            Entry::Vacant(source) => {
                let program = self.compiler.cached(source.key())?;
                source.insert(program)
            }
        };
        let kernel = Kernel::new(&self.queue, program, function)?;
        Ok(Box::new(OpenClLauncher::new(kernel, self.kind, work, inputs.into_iter())?))
    }

    /// Compiles and loads an owner's program, which is the first of the `inputs`. Also returns the
    /// compiler's log.
    pub fn load_custom(
        &self,
        work: &Work,
        inputs: Vec<Input>,
    ) -> Result<(Box<dyn Launcher>, String), KernelError> {
        let mut inputs = inputs.into_iter();
        let (program, log) = self.compiler.compile(inputs.next().unwrap_or_default().bytes())?;
        let kernel = Kernel::new(&self.queue, &program, custom::FUNCTION)?;
        Ok((Box::new(OpenClLauncher::new(kernel, self.kind, work, inputs)?), log))
    }
}
