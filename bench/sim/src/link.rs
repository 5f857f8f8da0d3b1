//! A host's network link, and the slices that it downloads and caches.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::Duration;

use idlegrid_common::{BlockRange, JobId, SliceId};
use idlegrid_leases::{AHEAD_SLICES, LeaseTable};

use crate::host::Truth;
use crate::scenario::HostSpec;

/// The most downloads that are under way at once.
const IN_FLIGHT: usize = 2;

/// One direction of a link. It carries one transfer after another.
#[derive(Default)]
pub(crate) struct Channel {
    free_at: Duration,
}

impl Channel {
    /// Queues a transfer that can start at `start`, and returns when it is complete.
    pub fn carry(&mut self, spec: &HostSpec, start: Duration, bytes: u64) -> Duration {
        let Some(bandwidth) = spec.bandwidth.filter(|_| bytes > 0) else { return start };
        self.free_at = self.free_at.max(start) + Duration::from_secs_f64(bytes as f64 / bandwidth);
        self.free_at
    }
}

/// A least-recently-used cache of slices. It outlasts a host's sessions.
#[derive(Default)]
pub(crate) struct Cache {
    used: HashMap<SliceId, u64>,
    by_use: BTreeMap<u64, SliceId>,
    bytes: u64,
}

impl Cache {
    fn touch(&mut self, slice: SliceId, truth: &Truth, limit: Option<f64>) {
        let size = |slice: SliceId| truth.work.sliced[slice.input].slice_bytes;
        let now = self.by_use.last_key_value().map_or(0, |(time, _)| time + 1);
        match self.used.insert(slice, now) {
            Some(before) => _ = self.by_use.remove(&before),
            None => self.bytes += size(slice),
        }
        self.by_use.insert(now, slice);
        while limit.is_some_and(|limit| self.bytes as f64 > limit)
            && let Some((_, oldest)) = self.by_use.pop_first()
        {
            self.used.remove(&oldest);
            self.bytes -= size(oldest);
        }
    }
}

#[derive(Default)]
pub(crate) struct Link {
    pub up: Channel,
    pub down: Channel,
    pub cache: Cache,
    /// The job whose slices are being downloaded.
    job_id: Option<JobId>,
    /// The slices that are at hand for the coming blocks.
    ready: HashSet<SliceId>,
    /// The slices under way, each with when it was requested and when it will arrive.
    fetching: VecDeque<(SliceId, Duration, Duration)>,
    last_came: Duration,
}

impl Link {
    /// Prefetches slices as an agent does, and returns when the next one arrives.
    pub fn fetch(
        &mut self,
        now: Duration,
        lease_table: &mut LeaseTable,
        spec: &HostSpec,
        truth: &Truth,
    ) -> Option<Duration> {
        let work = Some(&truth.work).filter(|work| !work.sliced.is_empty())?;
        let ahead = lease_table.upcoming().flat_map(|(_, _, range)| range.start..range.end);
        let mut needed = Vec::new();
        for slice in ahead.take(2048).flat_map(|position| work.slices_at(position)) {
            if needed.len() == AHEAD_SLICES {
                break;
            } else if !needed.contains(&slice) {
                needed.push(slice);
            }
        }
        let job_id = lease_table.current().map(|grant| grant.lease.job_id).or(self.job_id)?;
        let telemetry = &mut lease_table.telemetry;
        if self.job_id != Some(job_id) {
            self.job_id = Some(job_id);
            self.ready.clear();
            telemetry.is_cache_inventory_wanted = true;
        }
        if std::mem::take(&mut telemetry.is_cache_inventory_wanted) {
            for (input, slices) in work.sliced.iter().enumerate() {
                let is_kept =
                    |&number: &u64| self.cache.used.contains_key(&SliceId { input, number });
                telemetry.set_cache_inventory(slices.hashes, (0..slices.count()).filter(is_kept));
            }
        }
        while let Some((slice, asked, came)) = self.fetching.pop_front_if(|next| next.2 <= now) {
            let slices = &work.sliced[slice.input];
            let took = came - asked.max(self.last_came);
            telemetry.on_download(job_id, slices.slice_bytes, Some(took));
            telemetry.on_supplied(slices.slice_bytes, took);
            telemetry.on_slice(slices.hashes, slice.number);
            self.last_came = came;
            self.cache.touch(slice, truth, spec.cache);
            self.ready.insert(slice);
        }
        self.ready.retain(|slice| needed.contains(slice) || self.cache.used.contains_key(slice));
        for slice in needed {
            let bytes = work.sliced[slice.input].slice_bytes;
            if self.ready.contains(&slice) || self.fetching.iter().any(|next| next.0 == slice) {
                continue;
            } else if self.cache.used.contains_key(&slice) {
                truth.traffic.borrow_mut().cache_hits += bytes;
                telemetry.on_supplied(bytes, Duration::ZERO);
                self.cache.touch(slice, truth, spec.cache);
                self.ready.insert(slice);
            } else if self.fetching.len() < IN_FLIGHT {
                truth.traffic.borrow_mut().downloaded += bytes;
                let came = self.down.carry(spec, now + Duration::from_secs_f64(spec.rtt), bytes);
                self.fetching.push_back((slice, now, came));
            }
        }
        self.fetching.front().map(|next| next.2)
    }

    /// How many blocks from the start of `range` have their slices, up to `most`.
    pub fn ready_blocks(&self, truth: &Truth, range: BlockRange, most: u64) -> u64 {
        if truth.work.sliced.is_empty() {
            return most;
        }
        let is_ready =
            |&at: &u64| truth.work.slices_at(at).all(|slice| self.ready.contains(&slice));
        (range.start..range.end).take(most as usize).take_while(is_ready).count() as u64
    }
}
