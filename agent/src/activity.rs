//! What an agent is doing, for whoever watches it.

use std::sync::Arc;

use idlegrid_common::protocol::Draw;
use idlegrid_common::{HostId, JobId};
use serde::{Deserialize, Serialize};

use crate::connection::ServerConnection;

/// What an agent is doing, and has done since it started.
#[derive(Clone, Default)]
pub struct Activity {
    /// Leases that it was granted.
    pub leases: u64,
    /// Once it has joined, as which host and through what.
    pub(crate) joined: Option<(HostId, Arc<ServerConnection>)>,
    /// The devices that it lends.
    pub(crate) devices: Vec<DeviceActivity>,
    /// What is amiss with the PC's drivers.
    pub(crate) driver_notes: Vec<String>,
    /// Why a sensor of power cannot be read.
    pub(crate) sensor_note: Option<String>,
    /// Why the last call to the server failed.
    pub(crate) server_error: Option<String>,
    /// Why blocks were last given up, until others have been delivered.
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
    /// What it last told the server that it draws.
    pub draw: Option<Draw>,
    /// Whether a deadline may yet need it.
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

    /// Whether any device has blocks to compute.
    pub(crate) fn is_working(&self) -> bool {
        self.devices.iter().any(|device| device.job.is_some())
    }
}
