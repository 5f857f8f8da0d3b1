//! An owner's OpenCL C: reading it, checking it against the job, and wrapping it into a whole program.
//!
//! The kinds `kernel`, `stepped` and `spawning` share this.

pub mod body;
mod branches;
pub mod layout;
pub mod program;
mod signature;
pub mod source;
pub mod sum;
pub mod wrapping;

/// The operations that an iteration is taken to cost, unless its owner says.
pub const USUAL_OPERATIONS: f64 = 1000.0;
