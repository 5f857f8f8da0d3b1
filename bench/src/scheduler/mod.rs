//! Benchmarks of the scheduler alone, on a virtual clock.

mod balance;
mod checking;
mod cost_maps;
mod schedule;

pub use self::balance::Balance;
pub use self::checking::Checking;
pub use self::cost_maps::CostMaps;
pub use self::schedule::Schedule;
