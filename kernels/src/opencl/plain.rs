//! Runs an owner's loop directly through `ocl`, as the baseline of a benchmark.

use std::time::{Duration, Instant};

use super::OpenClDevice;
use super::kernel::{Kernel, Wait};
use crate::{KernelError, Place};

const KERNEL: &str = "
__kernel void plain(__global float *out) { iteration(get_global_id(0), out + get_global_id(0)); }";

/// Runs a body that writes one float, in one launch and with no sandbox. Returns the time from the
/// launch to having the output, and the output.
pub fn run_plainly(
    place: Place,
    body: &str,
    iterations: usize,
) -> Result<(Duration, Vec<u8>), KernelError> {
    let Place::OpenCl { platform, device, form } = place else {
        return Err(KernelError::NoOpenCl("an owner's kernel needs OpenCL".into()));
    };
    let opened = OpenClDevice::open(platform, device, form, None)?;
    let (program, _) = opened.compiler.compile((body.to_owned() + KERNEL).as_bytes())?;
    let out = opened.queue.buffer::<f32>(iterations).fill_val(0.0).build()?;
    let kernel = Kernel::new(&opened.queue, &program, "plain")?;
    kernel.set(0, &out)?;
    let mut floats = vec![0.0; iterations];
    let began = Instant::now();
    // SAFETY: there is a float for each work-item, and the body is the caller's own.
    let done = unsafe { kernel.enqueue([iterations, 1], None)? };
    Wait::Blocking.until_done(&opened.queue, &[done])?;
    out.read(&mut floats).enq()?;
    Ok((began.elapsed(), bytemuck::cast_slice(&floats).to_vec()))
}
