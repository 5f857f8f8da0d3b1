//! A small kernel whose answer is known. It tests a driver's arithmetic, in the sandbox or outside it.

use idlegrid_common::{BlockShape, Digest, Gather, Needs, Order, Scalar, Work};

use crate::{KernelError, custom};

/// Its source, which is the one input of its [`work`].
pub const SOURCE: &str = include_str!("../../cl/known_answer.cl");
const SHAPE: BlockShape =
    BlockShape { parts: 1, items: 64, values: 4, scalar: Scalar::U32, gather: Gather::Join };
const BLOCKS: u64 = 64;
/// Far more than the error that OpenCL allows in a square root, a sine and a division.
const TOLERANCE: f32 = 1e-4;

/// The kernel described as an owner's job. Each block is one part.
pub fn work() -> Work {
    Work {
        inputs: vec![Digest::of(SOURCE.as_bytes())],
        needs: Needs { custom: true, ..Needs::default() },
        ..Work::of_kernel(custom::KERNEL, Order::sequential(BLOCKS, 1), SHAPE)
    }
}

/// Fails unless `results` are the right results of all the job's blocks.
pub fn check(results: &[u8]) -> Result<(), KernelError> {
    let words: Vec<u32> = bytemuck::pod_collect_to_vec(results);
    let mut right = 0;
    let mut fused = 0;
    for (item, &[hash, functions, scalar, vector]) in (0..).zip(words.as_chunks().0) {
        let x = (hash >> 8) as f32 / (1 << 24) as f32;
        let y = (hash & 0xff_ffff) as f32 / (1 << 24) as f32;
        let error = f32::from_bits(functions) - (x.sqrt() + (6.0 * x).sin() / (1.0 + x));
        let differences = [scalar, vector].map(f32::from_bits);
        let expected = [x * x - y * y, x * y - y * y];
        let are_near = (0..2).all(|at| (differences[at] - expected[at]).abs() <= TOLERANCE);
        right += u64::from(hash == hash_of(item) && error.abs() <= TOLERANCE && are_near);
        fused += u64::from(differences != expected);
    }
    let items = BLOCKS * u64::from(SHAPE.items);
    if right != items {
        let wrong = items.abs_diff(right);
        Err(KernelError::Wrong(format!("it gets {wrong} of {items} known answers wrong")))
    } else if fused > 0 {
        Err(KernelError::Wrong(
            "it fuses products and sums where the source forbids that, so rays would slip between triangles"
                .into(),
        ))
    } else {
        Ok(())
    }
}

fn hash_of(item: u32) -> u32 {
    let step = |hash: u32, _| {
        let wide = u64::from(hash ^ (hash >> 15)) * 0x2c1b_3c6d + 1;
        (wide ^ (wide >> 32)) as u32
    };
    (0..=item % 7).fold(item, step)
}
