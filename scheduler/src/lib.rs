//! Every scheduling decision, as a pure state machine.
//!
//! There is no I/O, clock, async or SQL here. The caller passes [`Scheduler::handle`] an [`Event`]
//! and the time, carries out the [`Effect`]s, and sends [`Event::Tick`] at
//! [`Scheduler::next_deadline`]. The scheduler knows only what agents report, and late or repeated
//! messages are normal. The crate `idlegrid-sim` runs it against whole fleets on a virtual clock.
//!
//! An event costs at most a logarithm of the number of devices. The exceptions are the leases that
//! it grants, the snapshot that it takes for a [`PlanningRequest`], and the power plans, which are
//! made less often as the fleet grows.
//!
//! Each module uses only those in the rows below its own, apart from the types in this file:
//!
//! | modules | their job |
//! |---|---|
//! | `core` | [`Scheduler`]: calls, leases, fair shares and work stealing. It drives the components |
//! | `events`, `planning` | what goes in and comes out |
//! | `job` | one job's blocks, frames and failures, and its part of each component |
//! | `placement`, `verification`, `power`, `stencil` | the components. None uses another |
//! | `rules` | chunk sizes |
//! | `fleet` | the devices that are online, and what has been measured of them |
//! | `blocks`, `stats`, `obstacle` | block costs, small numeric helpers, and why a device does not get a job |

mod blocks;
mod core;
mod events;
mod fleet;
mod job;
mod obstacle;
mod placement;
mod planning;
mod power;
mod rules;
mod stats;
mod stencil;
#[cfg(test)]
mod tests;
mod verification;

use std::time::Duration;

pub use self::blocks::Costs;
pub use self::core::{Explanation, Scheduler};
pub use self::events::{Answer, Effect, Event, Occupation};
pub use self::job::{
    Arrangement, Fault, Frames, JobSetup, Learning, Progress, Share, TaskEvent, TaskSetup,
};
pub use self::obstacle::{CapScope, Obstacle};
pub use self::placement::Ring;
pub use self::planning::{PlanningRequest, Solution};
pub use self::power::{Caps, Due, Room, Steps, Unit, least_cap, least_energy};
pub use self::rules::chunk_sizes;
pub use self::verification::{
    Checks, Comparison, Delivery, Findings, HostFindings, Judgement, Offer, QUARANTINE_STRIKES,
    SERVER_BLOCK_LIMIT, Stall, Standing, Verdict,
};

/// The most leases that a device holds at once.
pub const MAX_LEASES: usize = 4;

/// About how many devices can keep their connections to the server open.
const LARGE_FLEET: u32 = 10_000;
/// However large the fleet is, its heartbeat is not stretched beyond this.
const LONGEST_STRETCHED_HEARTBEAT: Duration = Duration::from_secs(55);

/// How often devices call, and how long one may stay silent.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The longest that a working device goes without calling.
    pub heartbeat: Duration,
    /// A device's leases expire after this long without a call.
    pub lease_timeout: Duration,
}

impl Timing {
    /// A timing in which leases outlast four missed heartbeats.
    pub fn with_heartbeat(heartbeat: Duration) -> Self {
        Self { heartbeat, lease_timeout: heartbeat * 5 }
    }

    /// The timing while this many devices are online. A large fleet's heartbeat is stretched, so that
    /// 100,000 make under 2,000 calls a second, and its leases then outlast two missed heartbeats.
    pub fn for_fleet(self, online: u64) -> Self {
        const TIME_PER_DEVICE: Duration = Duration::from_micros(500);
        let online = u32::try_from(online).unwrap_or(u32::MAX);
        // A device beyond `LARGE_FLEET` has to connect for every call, and so counts twice.
        let wanted =
            TIME_PER_DEVICE * online + TIME_PER_DEVICE * online.saturating_sub(LARGE_FLEET);
        let heartbeat = self.heartbeat.max(wanted.min(LONGEST_STRETCHED_HEARTBEAT));
        Self { heartbeat, lease_timeout: self.lease_timeout_after(heartbeat) }
    }

    /// For how long a device keeps its leases without a call, if it was told to call after `next_call`.
    fn lease_timeout_after(self, next_call: Duration) -> Duration {
        self.lease_timeout.max(3 * next_call)
    }
}

impl Default for Timing {
    fn default() -> Self {
        Self::with_heartbeat(Duration::from_secs(5))
    }
}

/// The caller's id for one call of a device. The answer carries the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);
