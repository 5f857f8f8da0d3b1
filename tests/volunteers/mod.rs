//! The agent, as the people who lend their PCs know it.

mod idleness;
mod life_cycle;
mod limits;
mod network;
mod page;
mod recovery;
