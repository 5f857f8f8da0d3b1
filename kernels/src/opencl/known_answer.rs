//! A small kernel whose answer is known, to find a driver that computes wrongly before a job does.

use ocl::{Buffer, Kernel};

use super::{Opened, program};
use crate::KernelError;

const SOURCE: &str = include_str!("../../cl/known_answer.cl");
const ITEMS: u32 = 4096;
/// Far more than OpenCL allows these functions to be off by.
const TOLERANCE: f32 = 1e-4;

fn expected(item: u32) -> (u32, f32) {
    let step = |hash: u32, _| {
        let wide = u64::from(hash ^ (hash >> 15)) * 0x2c1b_3c6d + 1;
        (wide ^ (wide >> 32)) as u32
    };
    let hash = (0..=item % 7).fold(item, step);
    let x = (hash >> 8) as f32 / (1 << 24) as f32;
    (hash, x.sqrt() + (6.0 * x).sin() / (1.0 + x))
}

impl Opened {
    pub fn check_known_answer(&self) -> Result<(), KernelError> {
        let program =
            program::cached(&self.queue, &self.description, SOURCE, self.cache.as_deref())?;
        let mut words = vec![0u32; 2 * ITEMS as usize];
        let out = Buffer::builder()
            .queue(self.queue.clone())
            .len(words.len())
            .copy_host_slice(&words)
            .build()?;
        let kernel = Kernel::builder()
            .program(&program)
            .name("known_answer")
            .queue(self.queue.clone())
            .arg(&out)
            .build()?;
        // SAFETY: each work-item writes its own two words.
        unsafe { kernel.cmd().global_work_size(ITEMS).enq()? };
        out.read(&mut words).enq()?;
        let is_right = |&(item, &[hash, real]): &(u32, &[u32; 2])| {
            let right = expected(item);
            hash == right.0 && (f32::from_bits(real) - right.1).abs() <= TOLERANCE
        };
        match ITEMS as usize - (0..).zip(words.as_chunks().0).filter(is_right).count() {
            0 => Ok(()),
            wrong => {
                Err(KernelError::Driver(format!("it gets {wrong} of {ITEMS} known answers wrong")))
            }
        }
    }
}
