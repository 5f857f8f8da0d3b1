//! An owner's loop as they would run it with `ocl` alone, for a benchmark to compare the grid with.

use std::time::{Duration, Instant};

use ocl::{Buffer, Kernel};

use super::{Opened, program};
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
    let Place::OpenCl { platform, device } = place else {
        return Err(KernelError::NoOpenCl("an owner's kernel needs OpenCL".into()));
    };
    let Opened { queue, .. } = Opened::open(platform, device, None)?;
    let (program, _) = program::compile(&queue, (body.to_owned() + KERNEL).as_bytes())?;
    let out =
        Buffer::<f32>::builder().queue(queue.clone()).len(iterations).fill_val(0.0).build()?;
    let kernel =
        Kernel::builder().program(&program).name("plain").queue(queue).arg(&out).build()?;
    let (mut floats, began) = (vec![0.0; iterations], Instant::now());
    // SAFETY: there is a float for each work-item, and the body is the caller's own.
    unsafe { kernel.cmd().global_work_size(iterations).enq()? };
    out.read(&mut floats).enq()?;
    Ok((began.elapsed(), bytemuck::cast_slice(&floats).to_vec()))
}
