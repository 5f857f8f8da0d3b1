//! A simulated device, which sleeps for as long as each block would take. It lets a whole fleet be
//! measured on one PC.
//!
//! Its input is a table of little-endian `f64`: block `i` of `n` takes entry `i * entries / n`, in
//! seconds at speed 1. A block's result is its own number.

use std::time::Duration;

use idlegrid_common::Work;

use crate::session::{IDLE, Launcher};
use crate::{Input, KernelError};

/// The kernel's name. Its one parameter is the number of entries in its table.
pub const KERNEL: &str = "sleep/1";

struct Sleeper {
    /// The seconds that one part takes, for each entry of the job's table.
    table: Vec<f64>,
    blocks: u64,
}

pub(crate) fn load(
    speed: f64,
    work: &Work,
    inputs: &[Input],
) -> Result<Box<dyn Launcher>, KernelError> {
    let (KERNEL, &[entries @ (1..)], [input]) =
        (work.kernel().name.as_str(), &work.kernel().params[..], inputs)
    else {
        return Err(KernelError::UnknownKernel(work.kernel().name.clone()));
    };
    let costs = input.bytes().as_chunks().0.iter().take(entries as usize);
    let part =
        |&cost: &[u8; 8]| f64::from_le_bytes(cost) / speed / f64::from(work.kernel().shape.parts);
    Ok(Box::new(Sleeper { table: costs.map(part).collect(), blocks: work.order.blocks }))
}

impl Launcher for Sleeper {
    fn place(&mut self, _: usize, _: u32, _: Input) -> Result<(), KernelError> {
        Err(KernelError::Mismatch("a sleeper takes no slices".into()))
    }

    fn launch(&mut self, parts: &[u32], _: &[u8], out: &mut [u8]) -> Result<(), KernelError> {
        let mut seconds = 0.0;
        let parts = parts.as_chunks().0.iter().filter(|&&[block, _]| block != IDLE);
        for (&[block, part], out) in parts.zip(out.as_chunks_mut().0) {
            seconds +=
                self.table[(u64::from(block) * self.table.len() as u64 / self.blocks) as usize];
            *out = if part == 0 { block as f32 } else { 0.0 }.to_le_bytes();
        }
        let time = Duration::try_from_secs_f64(seconds);
        std::thread::sleep(time.map_err(|error| KernelError::Mismatch(error.to_string()))?);
        Ok(())
    }
}
