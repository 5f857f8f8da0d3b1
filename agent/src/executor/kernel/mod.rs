//! Runs kernels.

mod clock;
pub mod epoch;
pub mod exchange;
mod fault_locator;
mod loaded;
pub mod pipeline;
pub mod process;

pub(crate) use self::loaded::launch_size;
