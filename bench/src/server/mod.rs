//! Benchmarks of a real server, under load from fake agents that compute nothing.

mod agents;
mod connection;
mod dispatch;
mod fake_agent;
mod fleet;
mod pages;
mod process;
mod restart;

pub use self::dispatch::Dispatch;
pub use self::fleet::Fleet;
pub use self::pages::Pages;
pub use self::restart::Restart;
