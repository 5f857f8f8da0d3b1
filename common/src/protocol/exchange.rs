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
    /// Waits for halos from other leases, of which it has had this many.
    #[serde(default)]
    pub heard: Option<u64>,
    /// Asks for these of its tiles, as they were when the epoch began.
    #[serde(default)]
    pub tiles: Vec<u32>,
}

/// The answer, as a frame whose payload is the cells of `halos`, and then those of the tiles.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ExchangeReply {
    /// Those that follow the ones that it has had.
    pub halos: Vec<Halo>,
}
