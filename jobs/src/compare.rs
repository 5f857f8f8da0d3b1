//! Whether two results for a block are the same work, which each kind decides for itself.

use std::io;

use idlegrid_api::spec::JobKind;
use idlegrid_common::Likeness;
use idlegrid_kernels::tiles::TileFormat;

use crate::Prepared;
use crate::kinds::{kernel, mandelbrot, matmul};

impl Prepared {
    /// Compares two results for the block at `position`, which have the right size. Within one
    /// arithmetic class a built-in kernel always gives the same bits.
    pub fn likeness(
        &self,
        position: u64,
        [a, b]: [&[u8]; 2],
        is_same_class: bool,
    ) -> io::Result<Likeness> {
        if a == b {
            return Ok(Likeness::Same);
        }
        let is_close = match &self.spec.kind {
            JobKind::Kernel(spec) => kernel::is_close(spec, &self.work, a, b),
            _ if is_same_class => false,
            JobKind::Render(_) => TileFormat::of(&self.work).is_some_and(|it| it.agree(a, b)),
            JobKind::Matmul(_) => matmul::is_close(self, position, a, b)?,
            JobKind::Mandelbrot(_) => mandelbrot::is_close(a, b),
            JobKind::Stepped(_) | JobKind::Spawning(_) | JobKind::Heat(_) | JobKind::Sleep(_) => {
                false
            }
        };
        Ok(match is_close {
            true => Likeness::Close,
            false if self.work.needs.custom && !is_same_class => Likeness::Apart,
            false => Likeness::Different,
        })
    }
}

/// Floats or doubles, as doubles.
pub(crate) fn reals(bytes: &[u8], size: usize) -> Vec<f64> {
    match size {
        4 => bytes.as_chunks().0.iter().map(|&float| f32::from_le_bytes(float).into()).collect(),
        _ => bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect(),
    }
}

/// Whether two numbers are at most `slack` apart, or the same infinity, or both not numbers.
pub(crate) fn within(a: f64, b: f64, slack: f64) -> bool {
    a == b || (a.is_nan() && b.is_nan()) || ((a - b).is_finite() && (a - b).abs() <= slack)
}
