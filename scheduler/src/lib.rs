//! Every scheduling decision, as a pure state machine.
//!
//! There is no I/O, clock, async or SQL here. The caller feeds [`Scheduler::handle`] an [`Event`]
//! and the time, carries out the [`Effect`]s, and sends [`Event::Tick`] at
//! [`Scheduler::next_deadline`]. The scheduler knows only what agents report. Late and repeated
//! messages are normal, and no event costs more than a logarithm of the number of devices, apart
//! from the leases that it hands out, the copy that it makes for a [`PlanningRequest`], and the plans of the power budget,
//! which are spaced out as the fleet grows.
//! The crate `idlegrid-sim` runs it against whole fleets on a virtual clock.

mod arrangement;
mod balancers;
mod calls;
mod classes;
mod complaints;
mod costs;
mod crew;
mod device;
mod dispatch;
mod faults;
mod frames;
mod indices;
mod news;
mod pacing;
mod placement;
mod plan;
mod planning_request;
mod power;
mod record;
mod round;
mod rules;
mod scheduler;
mod shares;
mod stencil;
mod telemetry;
#[cfg(test)]
mod tests;
mod verification;
mod work_stealing;

use std::time::Duration;

use idlegrid_api::spec::{Priority, Rule, RuleParams};
use idlegrid_common::protocol::{Duty, Kept, Lease, SyncRequest};
use idlegrid_common::{
    BlockRange, DeviceId, HostId, JobId, Lack, LeaseId, Likeness, Needs, OwnerId, SiteId,
};

pub use arrangement::Arrangement;
pub use costs::Costs;
pub use faults::Fault;
pub use frames::{Frames, Learning};
pub use placement::Ring;
pub use plan::chunk_sizes;
pub use planning_request::{PlanningRequest, Solution};
pub use power::{Caps, Due, Room, Spared, Steps, Unit, least_cap, least_energy};
pub use scheduler::Scheduler;
pub use verification::{
    Checks, Comparison, Delivery, Findings, HostFindings, Judgement, QUARANTINE_STRIKES,
    SERVER_BLOCK_LIMIT, Stall, Standing, Verdict,
};

/// The most leases that a device holds at once.
pub const MAX_LEASES: usize = 4;

/// How often devices call, and how long their silence is borne.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The longest that a working device goes without calling.
    pub heartbeat: Duration,
    /// After this long without a call, its leases expire.
    pub lease_timeout: Duration,
}

impl Timing {
    /// Leases outlast four missed heartbeats.
    pub fn with_heartbeat(heartbeat: Duration) -> Self {
        Self { heartbeat, lease_timeout: heartbeat * 5 }
    }
}

impl Default for Timing {
    fn default() -> Self {
        Self::with_heartbeat(Duration::from_secs(5))
    }
}

/// The caller's name for one call, by which the answer finds its way back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// A round's blocks, and how they are cut into chunks.
#[derive(Clone, Debug)]
pub struct Loop {
    /// How many there are, and what each is expected to cost.
    pub costs: Costs,
    /// How chunks are sized.
    pub rule: Rule,
    /// The rule's parameters.
    pub params: RuleParams,
    /// How many consecutive blocks need the same slices.
    pub group_size: u64,
    /// The bytes that travel for each block.
    pub block_bytes: u64,
    /// What a device must have to get any.
    pub needs: Needs,
    /// How their results are checked.
    pub checks: Checks,
    /// Its frames, if it is an animation.
    pub frames: Option<Frames>,
    /// How its blocks depend on each other, and are placed.
    pub arrangement: Arrangement,
}

impl Loop {
    /// A loop that carries no data, that any device can run, and that is not checked.
    pub fn new(costs: Costs, rule: Rule, params: RuleParams) -> Self {
        Self {
            costs,
            rule,
            params,
            group_size: 1,
            block_bytes: 0,
            needs: Needs::default(),
            checks: Checks::none(),
            frames: None,
            arrangement: Arrangement::default(),
        }
    }
}

/// A job's claim on the grid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    /// Owners with work get equal device time.
    pub owner: OwnerId,
    /// An owner's time goes to their jobs of the highest priority.
    pub priority: Priority,
    /// A paused job's leases are taken back, and it gets no more.
    pub is_paused: bool,
    /// A job with a deadline keeps to the most efficient devices, for as long as it can afford to.
    pub due: Option<Due>,
}

/// Something that happened.
#[derive(Clone, Debug)]
pub enum Event {
    /// A round can be computed: it is new, or the server has restarted.
    Opened {
        /// The round.
        job_id: JobId,
        /// Its blocks, and how they are cut into chunks.
        blocks: Box<Loop>,
        /// Its job's claim on the grid.
        share: Share,
        /// The attempts that it already has, oldest first.
        stored: Vec<Delivery>,
    },
    /// A job's claim on the grid has changed.
    Shared(JobId, Share),
    /// A job's owner lets volunteers' hosts have it from now on.
    OpenedToVolunteers(JobId),
    /// A job's owner accepts its results unchecked.
    Waived(JobId),
    /// A round is over, finished or not. Its leases are cancelled.
    Closed(JobId),
    /// An attempt is durable.
    Stored(JobId, Delivery),
    /// A spawning round has so many more blocks, made by some that this device computed. It comes before those
    /// are [`Event::Stored`].
    Spawned(JobId, DeviceId, u64),
    /// The outcome of an [`Effect::Plan`].
    Planned(Solution),
    /// The outcome of an [`Effect::Compare`]; empty if the server cannot compute the blocks.
    Compared(Comparison, Vec<(BlockRange, Likeness)>),
    /// What is stored of a host, unless the scheduler knows it already. Until then it counts as new.
    Met(HostId, Standing),
    /// The admin has forgiven a host its strikes.
    Pardoned(HostId),
    /// A host is to have no work: its leases are taken back, and its devices forgotten.
    Dismissed(HostId),
    /// The caps on power have changed.
    Capped(Caps),
    /// A host is in this site from now on.
    Sited(HostId, Option<SiteId>),
    /// A device called. Its claims are genuine, and its reports have been [`Event::Stored`].
    Called {
        /// The call.
        ticket: Ticket,
        /// Who made it.
        host: HostId,
        /// What it said.
        request: Box<SyncRequest>,
    },
    /// A call's connection closed before it was answered.
    HungUp(DeviceId, Ticket),
    /// Time has passed.
    Tick,
}

/// Something for the caller to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Reply to a call. Each gets one answer, unless it hangs up.
    Answer(Ticket, Answer),
    /// Compare two results, and answer with [`Event::Compared`].
    Compare(Comparison),
    /// Solve this where it holds nothing up, and answer with [`Event::Planned`].
    Plan(PlanningRequest),
    /// An epoch of a stepped round is about to be leased so, and its halos are to be relayed between the leases.
    EpochBegan(JobId, Vec<(DeviceId, Lease)>),
    /// That epoch is over, or has been called off.
    EpochEnded(JobId),
    /// Store a decision.
    Decided(Verdict),
    /// Every block of the frame with this index is stored, and no check of one is outstanding. If
    /// any is [revoked](Verdict::Revoked) later, the frame ends again.
    FrameEnded(JobId, u32),
    /// Every block of a round is stored, and checked as far as it will be.
    Finished(JobId),
    /// A round cannot be finished, and gets no more devices.
    Failed(JobId, Fault),
    /// A device fell silent, and its leases were taken back.
    Expired(DeviceId),
}

/// The scheduler's part of a reply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    /// What is still wanted of each claim.
    pub kept: Vec<Kept>,
    /// New leases.
    pub granted: Vec<Lease>,
    /// When to call again.
    pub next_call: Duration,
    /// Whether that call is to say which slices the host has.
    pub wants_inventory: bool,
    /// What the power budget asks of it.
    pub duty: Option<Duty>,
}

/// How far a round has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    /// How many blocks it has, which grows if it is spawning.
    pub blocks: u64,
    /// How many times one has been moved between devices.
    pub migrations: u64,
    /// Blocks that are durably stored.
    pub stored: u64,
    /// Whether any block has been leased or stored.
    pub started: bool,
    /// How many devices are working on it.
    pub devices: u64,
    /// How long the rest will take at their measured rates.
    pub time_left: Option<Duration>,
    /// Why it cannot end, though it has all its results.
    pub stall: Option<Stall>,
}

/// What a device that is online is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doing {
    /// It holds a lease of this job.
    Working(JobId),
    /// It has failed on a job, and is kept off it for a while.
    Benched,
    /// It cannot run the oldest jobs that are running.
    Unfit(Lack),
    /// The power budget leaves it idle.
    Spared(Spared),
    /// There is nothing for it.
    Waiting,
}

/// Blocks that a device has computed, not yet stored.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// Whose blocks.
    pub job_id: JobId,
    /// Which blocks.
    pub range: BlockRange,
    /// Which device.
    pub device: DeviceId,
    /// Under which lease.
    pub lease: LeaseId,
}
