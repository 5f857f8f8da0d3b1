//! The commands, grouped by topic. `idlegrid agent` is in the agent's crate, and `idlegrid bench` and
//! `idlegrid sim` are in `idlegrid-bench`.

pub mod accounts;
pub mod grid;
pub mod jobs;
mod join_advice;
pub mod plan;
pub mod server;
