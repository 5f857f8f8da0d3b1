//! An owner's kernel. Its first input is its whole source, which the server has put together.

/// The kernel's name.
pub const KERNEL: &str = "custom/1";
pub(crate) const FUNCTION: &str = "ig_loop";
/// What goes before the owner's source.
pub const HELPERS: &str = include_str!("../cl/custom/random.cl");
/// What goes after it.
pub const LOOP: &str = include_str!("../cl/custom/loop.cl");
