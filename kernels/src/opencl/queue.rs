//! A device's command queue, together with the context that it belongs to.

use ocl::builders::BufferBuilder;
use ocl::{Buffer, Context, Device, OclPrm, Platform};

/// Whoever holds an OpenCL object must also hold a `Queue`, to keep the context alive. Some
/// drivers, such as Intel's, invalidate a context as soon as it is released, even while a queue
/// still uses it.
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

    /// Starts building a buffer of `length` elements.
    pub fn buffer<'a, T: OclPrm>(&self, length: usize) -> BufferBuilder<'a, T> {
        Buffer::builder().queue(self.commands.clone()).len(length)
    }
}
