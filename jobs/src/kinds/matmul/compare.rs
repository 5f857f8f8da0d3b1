//! Two tiles of a product agree if rounding can explain how they differ.

use std::io;

use idlegrid_kernels::matmul::{ROWS, STRIP_BYTES};

use super::Cut;
use crate::floats::{reals, within};
use crate::kind::Prepared;

/// The kernel adds up this many products at a time, and then those sums.
const STRETCH: f64 = 256.0;

/// The error of a dot product is bounded by the lengths of its two vectors, and not by its own size,
/// which may have cancelled to nothing.
pub(crate) fn is_close(job: &Prepared, position: u64, a: &[u8], b: &[u8]) -> io::Result<bool> {
    let Some(cut) = Cut::of(&job.work) else { return Ok(false) };
    let size = job.work.kernel().shape.scalar.bytes();
    let depth = cut.depth as usize;
    let read = |slice| Ok(reals(job.slice(slice)?.as_ref(), size));
    let panels: Vec<_> = job.work.slices_at(position).map(read).collect::<io::Result<_>>()?;
    let ([left, right], strip) = (&panels[..], STRIP_BYTES / size) else { return Ok(false) };
    let length =
        |numbers: &mut dyn Iterator<Item = &f64>| numbers.fold(0.0, |sum: f64, &x| sum.hypot(x));
    let rows: Vec<_> = left.chunks(depth).map(|row| length(&mut row.iter())).collect();
    let of_part = |part: &[f64]| {
        (0..strip)
            .map(|lane| length(&mut part.iter().skip(lane).step_by(strip)))
            .collect::<Vec<_>>()
    };
    let columns: Vec<_> = right.chunks(depth * strip).flat_map(of_part).collect();

    let (epsilon, tiny) = match size {
        4 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE),
    };
    let steps = depth as f64;
    let tile_rows = cut.items as usize * ROWS;
    let rounding = epsilon * (steps.min(STRETCH) + steps / STRETCH + 1.0);
    let a = reals(a, size);
    let b = reals(b, size);
    Ok(a.into_iter().zip(b).enumerate().all(|(at, (a, b))| {
        let row = rows.get(at / strip % tile_rows).copied().unwrap_or(0.0);
        let column = columns[at / strip / tile_rows * strip + at % strip];
        // A GPU may take numbers that are too small to be normal for 0.
        within(a, b, rounding * row * column + tiny * steps * (2.0 + row + column))
    }))
}
