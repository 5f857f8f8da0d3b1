//! Why a job has no device, and why a host has no work.
//!
//! The scheduler knows what keeps each online device from each job, and `hosts` knows why the other PCs are
//! away. Both become a [`Why`], and `wording` has the only words for those. So a job, its hosts and their agents
//! all give the same reason.

mod hosts;
mod jobs;
mod wording;

use idlegrid_common::protocol::Rest;
use idlegrid_scheduler::Obstacle;

pub use self::hosts::{AbsenceCounter, Absences, device_reason, host_reason, host_state};
pub use self::jobs::{JobReasons, is_idle, job_reasons};

/// Why a device or a PC does not work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Why {
    Obstacle(Obstacle),
    Resting(Rest),
    /// Its agent speaks this version of the protocol.
    WrongVersion(u32),
    Disabled,
    AccountDisabled,
    Quarantined,
    /// It has had too little time to call since the server started.
    Unheard,
    Offline,
    NoWork,
}
