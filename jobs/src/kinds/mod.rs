//! The kinds of job.

pub mod heat;
pub mod kernel;
pub mod mandelbrot;
pub mod matmul;
pub mod plate;
pub mod render;
pub mod sleep;
