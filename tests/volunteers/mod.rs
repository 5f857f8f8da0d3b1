//! The agent, from a volunteer's point of view.

mod idleness;
mod life_cycle;
mod limits;
mod network;
mod page;
mod recovery;
