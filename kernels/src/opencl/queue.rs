//! A device's command queue, together with the context that it belongs to.

use ocl::builders::BufferBuilder;
use ocl::{Buffer, Context, Device, OclPrm, Platform};

/// Whoever holds an OpenCL object also holds one of these. A driver may invalidate the context's
/// handle as soon as the program releases it, even while a queue still uses it, as Intel's does.
#[derive(Clone)]
pub(super) struct Queue {
    // Fields are dropped in order, so the context goes last.
    pub commands: ocl::Queue,
    pub context: Context,
    pub device: Device,
}

impl Queue {
    pub fn new(platform: Platform, device: Device) -> ocl::Result<Self> {
        let context = Context::builder().platform(platform).devices(device).build()?;
        Ok(Self { commands: ocl::Queue::new(&context, device, None)?, context, device })
    }

    /// A buffer of `length` elements, for the caller to finish describing.
    pub fn buffer<'a, T: OclPrm>(&self, length: usize) -> BufferBuilder<'a, T> {
        Buffer::builder().queue(self.commands.clone()).len(length)
    }
}
