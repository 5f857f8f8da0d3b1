//! The matrix product's arguments, laid out as `cl/matmul.cl` reads them.
//!
//! Its parameters start with the depth of a slice, and a block's items and parts. Both inputs are sliced.
//! A slice of the left matrix has [`ROWS`] rows of that depth for each item. A slice of the right one
//! has [`STRIP_BYTES`] for each part and each step of the depth.

/// The name of the single-precision kernel.
pub const KERNEL_F32: &str = "matmul-f32/1";
/// The name of the double-precision kernel.
pub const KERNEL_F64: &str = "matmul-f64/1";
/// The rows of the product that a work-item computes.
pub const ROWS: usize = 6;
/// The width of a part, in bytes.
pub const STRIP_BYTES: usize = 64;
