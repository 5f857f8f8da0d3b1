//! A device's command queue, together with the context that it belongs to.

use ocl::builders::BufferBuilder;
use ocl::{Buffer, Context, Device, MemFlags, OclPrm, Platform};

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

    /// A buffer that kernels only read.
    pub fn upload<T: OclPrm>(&self, data: &[T]) -> ocl::Result<Buffer<T>> {
        // OpenCL does not allow an empty buffer.
        let data = if data.is_empty() { &[T::default()] } else { data };
        self.buffer(data.len()).flags(MemFlags::READ_ONLY).copy_host_slice(data).build()
    }

    /// The buffer in `kept`, which is replaced if it is shorter than `length`.
    pub fn at_least<'a, T: OclPrm>(
        &self,
        kept: &'a mut Option<Buffer<T>>,
        length: usize,
    ) -> ocl::Result<&'a Buffer<T>> {
        let buffer = match kept.take().filter(|buffer| buffer.len() >= length) {
            Some(buffer) => buffer,
            None => self.buffer(length.next_power_of_two()).build()?,
        };
        Ok(kept.insert(buffer))
    }
}
