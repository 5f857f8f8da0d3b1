//! How a job went: who computed when, and what its parts cost.

use std::fmt;

use idlegrid_common::protocol::DeviceInfo;
use idlegrid_common::{ByteSize, HostId, words};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A stretch of one device's time: a chunk, several that are too small to tell apart, or a loss.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
// The server's database has the fields of this and of `Lane` by position, so add new ones at the end.
pub struct Stretch {
    /// When it began, in seconds from the job's submission.
    pub start: f64,
    /// When it ended; or the present, if it has not.
    pub end: f64,
    /// How many chunks it stands for. The time from a last report to a loss is none.
    pub chunks: u64,
    /// Blocks for which its result was the first.
    pub accepted: u64,
    /// Blocks that it computed to check another host.
    pub checks: u64,
    /// Other blocks that already had a result.
    pub copied: u64,
    /// Blocks that it held when it failed or vanished, and that were leased again.
    pub lost: u64,
    /// Whether the device still holds it.
    pub open: bool,
}

/// One device's part in a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Lane {
    /// Its host.
    pub host: HostId,
    /// What that calls itself.
    pub name: String,
    /// The device.
    pub device: DeviceInfo,
    /// The seconds that it says it computed for.
    pub busy_seconds: f64,
    /// Oldest first, and at most 241.
    pub stretches: Vec<Stretch>,
}

/// Some of a job's lanes.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    /// In the order of their first lease.
    pub items: Vec<Lane>,
    /// The `cursor` that gives the next page, if there is one.
    pub next: Option<u64>,
    /// How many lanes the job has.
    pub lanes: u64,
    /// All of their stretches as one, from the first lease to the latest news.
    pub total: Stretch,
    /// What has travelled for it.
    #[serde(default)]
    pub traffic: Traffic,
}

/// What has travelled for a job, and what did not have to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Traffic {
    /// The bytes that hosts say they downloaded: inputs, and a stepped job's tiles and edges.
    #[schema(required)]
    pub downloaded: u64,
    /// The bytes that they sent: results, checkpoints and edges.
    #[schema(required)]
    pub uploaded: u64,
    /// The bytes that they needed, and had already.
    #[schema(required)]
    pub cache_hits: u64,
    /// How many times a block was moved from one device that was meant to have it to another.
    #[schema(required)]
    pub migrations: u64,
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [down, up, hits] = [self.downloaded, self.uploaded, self.cache_hits].map(ByteSize);
        let moved = words::count(self.migrations, "block");
        write!(f, "{down} downloaded, {up} uploaded, {hits} found in caches, {moved} migrated")
    }
}

/// How a job's computing compares with the best that its devices could have done.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Finish {
    /// From its first lease to its last result.
    pub seconds: f64,
    /// From its first lease to when its devices, at their measured rates and for as long as each was
    /// there, could have computed every block and every check once.
    pub ideal_seconds: f64,
}

/// What the parts of a job cost, beside each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HeatMap {
    /// Cells in a row. A picture has several rows, and any other loop one.
    pub columns: u32,
    /// Row by row, where 1 is the mean; 0 where nothing is known yet.
    pub cells: Vec<f32>,
    /// How they were found, in words.
    pub method: String,
}

impl Stretch {
    /// Takes in another.
    pub fn absorb(&mut self, other: &Self) {
        (self.start, self.end) = (self.start.min(other.start), self.end.max(other.end));
        self.chunks += other.chunks;
        self.accepted += other.accepted;
        self.checks += other.checks;
        self.copied += other.copied;
        self.lost += other.lost;
        self.open |= other.open;
    }

    /// The blocks that were computed in it.
    pub fn computed(&self) -> u64 {
        self.accepted + self.checks + self.copied
    }
}

impl HeatMap {
    /// From costs in any unit, of which those that are not above 0 are unknown.
    pub fn new(columns: u32, costs: &[f64], method: &str) -> Self {
        let known = || costs.iter().filter(|&&cost| cost > 0.0);
        let mean = known().sum::<f64>() / known().count() as f64;
        let cell =
            |&cost: &f64| if cost > 0.0 { ((cost / mean * 1e3).ceil() / 1e3) as f32 } else { 0.0 };
        Self { columns, cells: costs.iter().map(cell).collect(), method: method.into() }
    }
}
