//! The whole scheduler, driven by events. Each component also has tests in its own folder.

mod chaos;
mod faults;
mod fit;
mod frames;
mod grid;
mod harness;
mod large_fleets;
mod leases;
mod obstacles;
mod placement;
mod power;
mod rules;
mod sharing;
mod sizes;
mod stencil;
mod store;
mod tasks;
mod verification;

pub(crate) use self::harness::sliced;
