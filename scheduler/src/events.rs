//! The scheduler's inputs and outputs.

use std::time::Duration;

use idlegrid_common::protocol::{Duty, Kept, Lease, SyncRequest};
use idlegrid_common::{BlockRange, DeviceId, HostId, JobId, Likeness, SiteId};

use crate::job::{Fault, JobSetup, Share, TaskEvent};
use crate::planning::{PlanningRequest, Solution};
use crate::power::Caps;
use crate::verification::{Comparison, Delivery, Standing, Verdict};
use crate::{Obstacle, Ticket};

/// Something that happened.
#[derive(Clone, Debug)]
pub enum Event {
    /// A job can be computed: it is new, or the server has restarted.
    Opened {
        /// The job.
        job_id: JobId,
        /// Its blocks, and how they are cut into chunks.
        blocks: Box<JobSetup>,
        /// Its claim on the grid.
        share: Share,
        /// The attempts that are already stored for it, oldest first.
        stored: Vec<Delivery>,
    },
    /// A job's claim on the grid has changed.
    ShareChanged(JobId, Share),
    /// A job's owner lets volunteers' hosts run it from now on.
    OpenedToVolunteers(JobId),
    /// A job's owner accepts its results unchecked.
    Waived(JobId),
    /// A job is over, finished or not. Its leases are cancelled.
    Closed(JobId),
    /// An attempt has been stored durably.
    Stored(JobId, Delivery),
    /// Blocks that this device computed have spawned this many new blocks. Send it before the
    /// [`Event::Stored`] of the parent blocks.
    Spawned(JobId, DeviceId, u64),
    /// Something has happened to a job of tasks.
    Tasks(JobId, TaskEvent),
    /// The outcome of an [`Effect::Plan`].
    Planned(Solution),
    /// The outcome of an [`Effect::Compare`]. It is empty if the server cannot compute the blocks.
    Compared(Comparison, Vec<(BlockRange, Likeness)>),
    /// A host's stored standing. It is ignored if the scheduler has one already. A host with no
    /// standing counts as a new volunteer's.
    StandingLoaded(HostId, Standing),
    /// The admin has cleared a host's strikes.
    Pardoned(HostId),
    /// A host is to have no work: its leases are taken back, and its devices are forgotten.
    Dismissed(HostId),
    /// The power caps have changed.
    CapsChanged(Caps),
    /// A host is in this site from now on.
    SiteChanged(HostId, Option<SiteId>),
    /// A device called. The caller has authenticated its claims, and has sent [`Event::Stored`] for
    /// its reports.
    Called {
        /// The call.
        ticket: Ticket,
        /// The host that made it.
        host: HostId,
        /// What the device sent.
        request: Box<SyncRequest>,
    },
    /// A call's connection closed before it was answered.
    HungUp(DeviceId, Ticket),
    /// The server has restarted, and had about this many devices before.
    FleetExpected(u64),
    /// The server has no room for a call to wait for work, so the call is to be answered now.
    CannotWait(DeviceId, Ticket),
    /// Time has passed.
    Tick,
}

/// Something for the caller to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Reply to a call. Every call gets one answer, unless it hangs up first.
    Answer(Ticket, Answer),
    /// Compare two results, and answer with [`Event::Compared`].
    Compare(Comparison),
    /// Solve this without blocking the scheduler, and answer with [`Event::Planned`].
    Plan(PlanningRequest),
    /// An epoch of a stepped job is about to start with these leases. Relay halos between them.
    EpochBegan(JobId, Vec<(DeviceId, Lease)>),
    /// A stepped job's current epoch is over, or has been aborted.
    EpochEnded(JobId),
    /// Store a decision of verification.
    Decided(Verdict),
    /// Every block of the frame with this index is stored, and none has a check outstanding. If one
    /// is [revoked](Verdict::Revoked) later, the frame ends a second time.
    FrameEnded(JobId, u32),
    /// Every block of a job is stored, and no more will be checked.
    Finished(JobId),
    /// The block at this position fails wherever it runs. Its job goes on without it, and fails at the end.
    BlockFailed(JobId, u64),
    /// A job cannot be finished, and gets no more devices.
    Failed(JobId, Fault),
    /// A device fell silent, and its leases were taken back.
    Expired(DeviceId),
}

/// The scheduler's part of the reply to a call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    /// The blocks that are still wanted of each lease that the device claimed.
    pub kept: Vec<Kept>,
    /// New leases.
    pub granted: Vec<Lease>,
    /// How soon to call again.
    pub next_call: Duration,
    /// Whether the next call should list the slices in the host's cache.
    pub wants_inventory: bool,
    /// How much of the time the power budget lets the device work.
    pub duty: Option<Duty>,
}

/// What an online device is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occupation {
    /// It holds a lease of this job.
    Working(JobId),
    /// It is idle, although this job has work.
    KeptFrom(JobId, Obstacle),
    /// There is no work for it.
    Waiting,
}
