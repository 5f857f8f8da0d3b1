//! The Mandelbrot kernel's arguments, laid out as `cl/mandelbrot.cl` reads them.
//!
//! Its parameters are the tiles across the picture and the most steps. Its input is the real part
//! of each column and then the imaginary part of each row, both for whole tiles.

use idlegrid_common::{BlockShape, Gather, Scalar};

/// The kernel's name in floats.
pub const KERNEL_F32: &str = "mandelbrot-f32/1";
/// And in doubles.
pub const KERNEL_F64: &str = "mandelbrot-f64/1";
/// Pixels across a tile.
pub const TILE_WIDTH: usize = 32;
/// Pixels down.
pub const TILE_HEIGHT: usize = 16;
/// A block has, for each pixel of a tile, its steps and the bits of a float: its squared radius
/// [`SMOOTHING_STEPS`] later.
pub const SHAPE: BlockShape =
    BlockShape { parts: 1, items: 64, values: 16, scalar: Scalar::U32, gather: Gather::Join };
/// See [`SHAPE`].
pub const SMOOTHING_STEPS: u32 = 3;
