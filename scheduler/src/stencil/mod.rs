//! Stepped jobs: stencils whose tiles are computed by a gang of devices, one epoch at a time.
//!
//! At each checkpoint a gang is formed, a balancer divides the tiles among its members, and each
//! member gets one lease for the whole epoch. The supersteps within an epoch need no scheduling, since
//! a tile waits only for its neighbours.
//!
//! Each stepped job has a [`Gang`], and the [`GangRoster`] says which job each device is reserved for.
//! Balancing is slow, so a gang hands out an [`EpochProblem`] and is later given its [`EpochPlan`].

mod balancers;
mod epoch_plan;
mod gang;
mod roster;
#[cfg(test)]
mod tests;
mod timeouts;

pub(crate) use self::epoch_plan::{EpochPlan, EpochProblem};
pub(crate) use self::gang::{Candidate, Gang};
pub(crate) use self::roster::GangRoster;
