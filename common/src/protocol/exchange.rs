//! The call by which a stepped job's tiles and halos travel.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::stencil::Halo;
use crate::{JobId, LeaseId};

/// The longest that the server keeps a call waiting for halos.
pub const EXCHANGE_WAIT: Duration = Duration::from_secs(10);

/// A device's call about one lease of a stepped job. It is sent as a frame, whose payload is the cells of `sent`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ExchangeRequest {
    /// The job.
    pub job_id: JobId,
    /// The lease.
    pub lease: LeaseId,
    /// Its tiles' halos, for other leases.
    #[serde(default)]
    pub sent: Vec<Halo>,
    /// If given, the call waits for halos from other leases. It is the number of halos received so far.
    #[serde(default)]
    pub heard: Option<u64>,
    /// Asks for these of its tiles, as they were when the epoch began.
    #[serde(default)]
    pub tiles: Vec<u32>,
}

/// The answer, as a frame whose payload is the cells of `halos`, and then those of the tiles.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ExchangeReply {
    /// The halos that come after those that the device has already received.
    pub halos: Vec<Halo>,
}
