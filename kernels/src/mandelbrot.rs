//! The Mandelbrot kernel's arguments, laid out as `cl/mandelbrot.cl` reads them.
//!
//! Its parameters are the number of tiles across the picture, and the limit on steps. Its input is
//! the real part of each column and then the imaginary part of each row, both padded to whole
//! tiles.

use idlegrid_common::{BlockShape, Gather, Scalar};

/// The name of the single-precision kernel.
pub const KERNEL_F32: &str = "mandelbrot-f32/1";
/// The name of the double-precision kernel.
pub const KERNEL_F64: &str = "mandelbrot-f64/1";
/// A tile's width in pixels.
pub const TILE_WIDTH: usize = 32;
/// A tile's height in pixels.
pub const TILE_HEIGHT: usize = 16;
/// A block's result has two words for each pixel of its tile: the steps that the point took to
/// escape, and the bits of a float, its squared radius [`SMOOTHING_STEPS`] later.
pub const SHAPE: BlockShape =
    BlockShape { parts: 1, items: 64, values: 16, scalar: Scalar::U32, gather: Gather::Join };
/// The extra steps that a point takes after it escapes, for smooth colouring.
pub const SMOOTHING_STEPS: u32 = 3;
