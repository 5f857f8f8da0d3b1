//! The diffusion kernel's arguments, laid out as `cl/heat.cl` reads them.

use idlegrid_common::stencil::Tiling;
use idlegrid_common::{Scalar, Work};

/// The name of the single-precision kernel.
pub const KERNEL_F32: &str = "heat-f32/1";
/// The name of the double-precision kernel.
pub const KERNEL_F64: &str = "heat-f64/1";

/// The kernel's parameters for a grid of `height` rows. The size of a cell decides the precision of
/// `rate`.
pub fn params(tiling: Tiling, rate: f64, height: u32) -> Vec<u32> {
    let rate = match tiling.cell_bytes {
        4 => vec![(rate as f32).to_bits()],
        _ => vec![rate.to_bits() as u32, (rate.to_bits() >> 32) as u32],
    };
    rate.into_iter().chain([tiling.across, tiling.tile, tiling.depth, height]).collect()
}

pub(crate) fn fits(work: &Work) -> bool {
    let size = if work.kernel().name == KERNEL_F32 { Scalar::F32 } else { Scalar::F64 }.bytes();
    let params_match = |tiling: Tiling| match work.kernel().params.get(size / 4..) {
        Some(&[across, tile, depth, _, ..]) => {
            [across, tile, depth] == [tiling.across, tiling.tile, tiling.depth]
        }
        _ => false,
    };
    let shape_matches = |tiling: Tiling| {
        tiling.cell_bytes as usize == size && work.kernel().shape.items == tiling.tile
    };
    work.inputs.len() == 1
        && work.tiling().is_some_and(|tiling| params_match(tiling) && shape_matches(tiling))
}
