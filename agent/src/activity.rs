//! What an agent is doing, as its status, its idle monitor and benchmarks read it.

use std::collections::BTreeMap;
use std::sync::Arc;

use idlegrid_common::protocol::Draw;
use idlegrid_common::{HostId, JobId};
use serde::{Deserialize, Serialize};

use crate::connection::ServerConnection;

/// What the volunteer is shown as the label of all slots together.
pub(crate) const SLOTS_LABEL: &str = "tasks";

/// What an agent is doing, and has done since it started.
#[derive(Clone, Default)]
pub struct Activity {
    /// How many leases it has been granted.
    pub leases: u64,
    /// Its host id and its connection, once it has joined.
    pub(crate) joined: Option<(HostId, Arc<ServerConnection>)>,
    /// The devices that it lends.
    pub(crate) devices: Vec<DeviceActivity>,
    /// The job of each slot that has one, and whether that slot has results to deliver.
    pub(crate) slots: BTreeMap<usize, (Option<JobActivity>, bool)>,
    /// Whether it is finding and testing its devices again, and so asks for no work.
    pub(crate) is_discovering: bool,
    /// Problems with the PC's drivers.
    pub(crate) driver_notes: Vec<String>,
    /// Why a power sensor cannot be read.
    pub(crate) sensor_note: Option<String>,
    /// Why the last call to the server failed.
    pub(crate) server_error: Option<String>,
    /// Whether that error is the server's own answer.
    pub(crate) is_refused: bool,
    /// Whether it wants to work and its calls fail, for any reason but that the host is barred from work.
    pub(crate) is_sync_failing: bool,
    /// Whether it was asked to drain, and now has no work at all.
    pub(crate) is_drained: bool,
    /// Why blocks were last given up. Cleared when the server next acknowledges a result.
    pub(crate) job_error: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeviceActivity {
    pub label: String,
    pub name: String,
    pub is_gpu: bool,
    pub job: Option<JobActivity>,
    /// Whether finished blocks are on their way to the server.
    pub is_delivering: bool,
    /// The power draw that was last reported to the server.
    pub draw: Option<Draw>,
    /// Whether the server wants the PC kept awake without work, because a deadline may need this
    /// device.
    pub stands_by: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobActivity {
    pub id: JobId,
    pub what: String,
    pub owner: String,
}

impl Activity {
    pub(crate) fn stands_by(&self) -> bool {
        self.devices.iter().any(|device| device.stands_by)
    }

    /// Records what a slot is doing. All slots are shown as one device, which is listed last.
    pub(crate) fn show_slot(
        &mut self,
        number: usize,
        job: Option<JobActivity>,
        is_delivering: bool,
    ) {
        self.slots.insert(number, (job, is_delivering));
        if let Some(shown) = self.devices.last_mut().filter(|device| device.label == SLOTS_LABEL) {
            shown.job = self.slots.values().find_map(|(job, _)| job.clone());
            shown.is_delivering = self.slots.values().any(|&(_, is_delivering)| is_delivering);
        }
    }

    /// Whether any device has blocks to compute.
    pub(crate) fn is_working(&self) -> bool {
        self.devices.iter().any(|device| device.job.is_some())
    }
}
