//! Why a device does not work on a job.

use idlegrid_common::Lack;

/// What keeps an online device from a job. The checks that decide who gets a lease return this, so the reason
/// that people are told is the one that applies.
///
/// They are in order of how much they say of an idle device, most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// Nothing does: it gets a lease at its next call, or once a plan that is under way has been made.
    Starting,
    /// More efficient devices use up this cap on power.
    Capped(CapScope),
    /// The job has a deadline, and more efficient devices are enough to meet it.
    NotNeeded,
    /// The job has a deadline, and the device is kept for a job with an earlier one.
    EarlierDeadline,
    /// It has failed on the job, and is kept off it for a while.
    BackingOff,
    /// Other hosts have outvoted its results for the job too often.
    Barred,
    /// The job's program cannot run on its host.
    CannotRun,
    /// Tasks of the job have failed on its host, and then succeeded elsewhere.
    Benched,
    /// It is a GPU, and the job is faster on a CPU that is online.
    CpuFirst,
    /// It lacks something that the job needs.
    Lacks(Lack),
    /// It works on a job of the same owner that has a higher priority.
    HigherPriority,
    /// It works on another job, whose turn it is.
    OtherJob,
    /// Only checks are left, and they must come from another volunteer or trusted host.
    CannotCheck,
    /// Every block that is left is leased to another device.
    NothingLeft,
}

/// Which caps are in force for a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CapScope {
    /// The grid's.
    Grid,
    /// Its site's.
    Site,
    /// The grid's and its site's.
    Both,
}
