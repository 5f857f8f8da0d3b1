//! The pieces that the server puts around a job owner's OpenCL source. The whole program that it
//! makes of them is the job's first input.

/// The kernel's name.
pub const KERNEL: &str = "custom/1";
/// The entry point of every such program, including those that earlier releases stored.
pub(crate) const FUNCTION: &str = "ig_loop";
/// The random number functions, which go before every owner's source.
pub const HELPERS: &str = include_str!("../cl/custom/random.cl");
/// The entry point of a loop job, which goes after the owner's source.
pub const LOOP: &str = include_str!("../cl/custom/loop.cl");
/// The entry point for a trial run of a few iterations, in place of [`LOOP`].
pub const TRIAL: &str = include_str!("../cl/custom/trial.cl");
/// The code before and after the owner's source in a stepped job.
pub const STEPPED: [&str; 2] =
    [include_str!("../cl/custom/step_api.cl"), include_str!("../cl/custom/step.cl")];
/// The code before and after the owner's source in a spawning job.
pub const SPAWNING: [&str; 2] =
    [include_str!("../cl/custom/spawn_api.cl"), include_str!("../cl/custom/spawn.cl")];
