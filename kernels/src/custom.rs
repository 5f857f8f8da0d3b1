//! An owner's kernel. Its first input is its whole source, which the server has put together.

/// The kernel's name.
pub const KERNEL: &str = "custom/1";
pub(crate) const FUNCTION: &str = "ig_loop";
/// What goes before the owner's source.
pub const HELPERS: &str = include_str!("../cl/custom/random.cl");
/// What goes after it.
pub const LOOP: &str = include_str!("../cl/custom/loop.cl");
/// What goes after it when a few iterations are tried out.
pub const TRIAL: &str = include_str!("../cl/custom/trial.cl");
/// What else goes before the source of a stepped job, and what goes after it.
pub const STEPPED: [&str; 2] =
    [include_str!("../cl/custom/step_api.cl"), include_str!("../cl/custom/step.cl")];
/// The same for a spawning job.
pub const SPAWNING: [&str; 2] =
    [include_str!("../cl/custom/spawn_api.cl"), include_str!("../cl/custom/spawn.cl")];
