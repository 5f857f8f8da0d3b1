//! What a device tells the server for placement: its bandwidth, its speed, and which slices its
//! host has.

use std::time::Duration;

use idlegrid_common::protocol::{
    CacheInventory, MAX_CACHE_INVENTORY_SLICES, MAX_INVENTORIES, SyncRequest, Usage,
};
use idlegrid_common::{Digest, JobId, Packed};

/// A smaller download mostly measures latency, so it does not count towards the bandwidth.
const MIN_SAMPLE_BYTES: u64 = 32 << 10;
/// How many jobs' usage is kept and reported.
const RECENT_JOBS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum ReportState {
    Unsent,
    InCall,
    Acknowledged,
}

/// Collects a device's measurements, and adds to each call those that the server has not
/// acknowledged.
#[derive(Default)]
pub struct Telemetry {
    /// Exponentially decaying sums of the bytes and the seconds of recent downloads.
    downloads: (f64, f64),
    /// Exponentially decaying sums of the bytes and the seconds of getting slices ready, cached
    /// ones included.
    supply: (f64, f64),
    /// The expected time to get ready one more slice of the latest size.
    pub(super) slice_time: Duration,
    pub(super) latency: Duration,
    /// In both lists, the most recently changed entry is last.
    usage: Vec<(Usage, ReportState)>,
    cache_inventories: Vec<(CacheInventory, ReportState)>,
    /// Whether the cache is to be searched for slices, and the inventory reported.
    pub is_cache_inventory_wanted: bool,
}

impl Telemetry {
    /// Records a download for a job, with its time if that is known.
    pub fn on_download(&mut self, job_id: JobId, bytes: u64, took: Option<Duration>) {
        self.usage_of(job_id).fetched += bytes;
        if let Some(took) = took.filter(|_| bytes >= MIN_SAMPLE_BYTES) {
            add_decayed(&mut self.downloads, bytes, took);
        }
    }

    /// Records bytes that a job needed and that the host already had.
    pub fn on_hit(&mut self, job_id: JobId, bytes: u64) {
        self.usage_of(job_id).cached += bytes;
    }

    /// Records how long a slice took to get ready, from the cache or the server. The next lease is
    /// requested that much sooner.
    pub fn on_supplied(&mut self, bytes: u64, took: Duration) {
        add_decayed(&mut self.supply, bytes, took);
        self.slice_time = self.supply_time(bytes);
    }

    /// How long so many bytes of slices take to get ready.
    pub fn supply_time(&self, bytes: u64) -> Duration {
        Duration::try_from_secs_f64(bytes as f64 * self.supply.1 / self.supply.0)
            .unwrap_or_default()
    }

    /// Records the time that blocks took to compute, without the time to fetch their slices.
    pub fn on_computed(&mut self, job_id: JobId, blocks: u64, busy: Duration) {
        let usage = self.usage_of(job_id);
        usage.blocks += blocks;
        usage.computing.0 += busy.as_micros() as u64;
    }

    /// Records the time for which a launch drew power.
    pub fn on_launch(&mut self, job_id: JobId, time: Duration) {
        self.usage_of(job_id).drawing.0 += time.as_micros() as u64;
    }

    /// Sets which slices the host has of one input, which is named by the digest of its list of
    /// hashes.
    pub fn set_cache_inventory(&mut self, hashes: Digest, slices: impl Iterator<Item = u64>) {
        let slices: Packed =
            slices.take_while(|&number| number < MAX_CACHE_INVENTORY_SLICES).collect();
        self.cache_inventories.retain(|(cache_inventory, _)| cache_inventory.hashes != hashes);
        self.cache_inventories.push((CacheInventory { hashes, slices }, ReportState::Unsent));
        self.cache_inventories
            .drain(..self.cache_inventories.len().saturating_sub(MAX_INVENTORIES));
    }

    /// Adds a slice to the inventory of the input with these hashes.
    pub fn on_slice(&mut self, hashes: Digest, number: u64) {
        for (cache_inventory, state) in self
            .cache_inventories
            .iter_mut()
            .filter(|(cache_inventory, _)| cache_inventory.hashes == hashes)
        {
            if number < MAX_CACHE_INVENTORY_SLICES && cache_inventory.slices.add(number) {
                *state = ReportState::Unsent;
            }
        }
    }

    fn usage_of(&mut self, job_id: JobId) -> &mut Usage {
        let known = self.usage.iter().position(|(usage, _)| usage.job_id == job_id);
        let usage = known.map_or(Usage::none(job_id), |at| self.usage.remove(at).0);
        self.usage.drain(..self.usage.len().saturating_sub(RECENT_JOBS - 1));
        &mut self.usage.push_mut((usage, ReportState::Unsent)).0
    }

    pub(super) fn fill_in(&mut self, request: &mut SyncRequest) {
        request.latency = self.latency.into();
        request.bandwidth = (self.downloads.0 / self.downloads.1) as u64;
        request.usage = unacknowledged(&mut self.usage);
        request.cache_inventories = unacknowledged(&mut self.cache_inventories);
    }

    pub(super) fn on_reply(&mut self, wants_inventory: bool) {
        let all = self.usage.iter_mut().map(|it| &mut it.1);
        let all = all.chain(self.cache_inventories.iter_mut().map(|it| &mut it.1));
        all.filter(|state| **state == ReportState::InCall)
            .for_each(|state| *state = ReportState::Acknowledged);
        self.is_cache_inventory_wanted |= wants_inventory;
    }
}

fn add_decayed(recent: &mut (f64, f64), bytes: u64, took: Duration) {
    *recent = (0.8 * recent.0 + bytes as f64, 0.8 * recent.1 + took.as_secs_f64());
}

fn unacknowledged<T: Clone>(all: &mut [(T, ReportState)]) -> Vec<T> {
    let fill_in = |(item, state): &mut (T, ReportState)| {
        *state = ReportState::InCall;
        item.clone()
    };
    all.iter_mut().filter(|(_, state)| *state != ReportState::Acknowledged).map(fill_in).collect()
}
