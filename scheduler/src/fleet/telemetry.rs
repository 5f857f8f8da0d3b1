//! What hosts have told of their lines, their speeds and their caches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use idlegrid_common::protocol::{
    CacheInventory, MAX_CACHE_INVENTORY_SLICES, MAX_INVENTORIES, SyncRequest,
};
use idlegrid_common::{Digest, HostId, Packed};

use crate::Scheduler;
use crate::device::Device;
use crate::placement::{Shelves, Tasks};
use crate::record::sane_rate;

/// The weight of a new sample against all before it.
const NEW_WEIGHT: f64 = 0.3;
/// What is believed of a line: seconds, and bytes a second.
const MAX_LATENCY: f64 = 10.0;
const BANDWIDTHS: (f64, f64) = (1e3, 1e11);
/// While no line has been measured.
const USUAL_LINE: Line = (0.01, 10e6);
/// A host whose cache inventory is older than so many heartbeats is asked for it.
const CACHE_INVENTORY_LIFE: u32 = 2;

/// Its latency and its bandwidth.
pub(crate) type Line = (f64, f64);

/// The first sample is taken as it is.
pub(crate) fn smoothed(history: Option<f64>, sample: f64) -> f64 {
    history.map_or(sample, |history| (1.0 - NEW_WEIGHT) * history + NEW_WEIGHT * sample)
}

pub(crate) fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// For a device whose own is not known.
pub(crate) fn usual_line<'a>(devices: impl Iterator<Item = &'a Device> + Clone) -> Line {
    let latency = median(devices.clone().filter_map(|device| device.telemetry.latency));
    let bandwidth = median(devices.filter_map(|device| device.telemetry.bandwidth));
    (latency.unwrap_or(USUAL_LINE.0), bandwidth.unwrap_or(USUAL_LINE.1))
}

pub(crate) struct Telemetry {
    latency: Option<f64>,
    pub bandwidth: Option<f64>,
    /// Its rate over the mean of its crew, on whatever it has run.
    pub strength: f64,
}

impl Telemetry {
    pub const UNKNOWN: Self = Self { latency: None, bandwidth: None, strength: 1.0 };

    pub fn line_or(&self, usual: Line) -> Line {
        (self.latency.unwrap_or(usual.0), self.bandwidth.unwrap_or(usual.1))
    }
}

/// The slices that hosts have. It outlasts their calls and the jobs, as their caches do.
#[derive(Default)]
pub(crate) struct CacheInventories(BTreeMap<HostId, Cache>);

#[derive(Default)]
struct Cache {
    /// When it last looked through its cache. In between, it tells only of the slices that it gains.
    counted_at: Duration,
    /// By their input's hashes, the latest last.
    cache_inventories: Vec<(Digest, Arc<Packed>)>,
}

impl CacheInventories {
    pub fn of(&self, host: HostId, tasks: &Tasks) -> Shelves {
        let cache_inventories = self.0.get(&host).map_or(&[][..], |cache| &cache.cache_inventories);
        let find =
            |hashes| cache_inventories.iter().find(|cache_inventory| cache_inventory.0 == hashes);
        tasks.inputs.iter().map(|input| Some(Arc::clone(&find(input.hashes)?.1))).collect()
    }

    /// Returns whether nothing was known of it.
    fn set(
        &mut self,
        host: HostId,
        CacheInventory { hashes, slices }: &CacheInventory,
        now: Duration,
    ) -> bool {
        let Cache { counted_at, cache_inventories } = self.0.entry(host).or_default();
        let is_new = cache_inventories
            .extract_if(.., |cache_inventory| cache_inventory.0 == *hashes)
            .count()
            == 0;
        let kept = slices.0.iter().copied().take(MAX_CACHE_INVENTORY_SLICES as usize / 8);
        cache_inventories.push((*hashes, Arc::new(Packed(kept.collect()))));
        cache_inventories.drain(..cache_inventories.len().saturating_sub(MAX_INVENTORIES));
        if is_new {
            *counted_at = now;
        }
        is_new
    }
}

impl Scheduler {
    /// Learns from a call of a device that has been taken out, and whose reports have been taken.
    pub(crate) fn take_telemetry(&mut self, device: &mut Device, request: &SyncRequest) {
        let telemetry = &mut device.telemetry;
        if request.latency.0 > 0 {
            let sample = Duration::from(request.latency).as_secs_f64().min(MAX_LATENCY);
            telemetry.latency = Some(smoothed(telemetry.latency, sample));
        }
        if request.bandwidth > 0 {
            let sample = (request.bandwidth as f64).clamp(BANDWIDTHS.0, BANDWIDTHS.1);
            telemetry.bandwidth = Some(smoothed(telemetry.bandwidth, sample));
        }
        let mut has_news = false;
        for cache_inventory in request.cache_inventories.iter().take(MAX_INVENTORIES) {
            has_news |= self.cache_inventories.set(device.id.host, cache_inventory, self.now);
        }
        for &usage in &request.usage {
            let record = device.records.iter_mut().find(|(job_id, _)| *job_id == usage.job_id);
            let Some(((_, record), round)) = record.zip(self.rounds.get_mut(&usage.job_id)) else {
                continue;
            };
            let new = usage.since(record.usage.replace(usage));
            round.team.iter_mut().for_each(|team| team.on_usage(device.id, new, self.now));
            if new.blocks > 0 {
                let seconds = Duration::from(new.computing).as_secs_f64();
                let speed = smoothed(record.speed, sane_rate(new.blocks as f64 / seconds));
                has_news |= record.speed.replace(speed).is_none();
            }
            if let Some((own, mean)) = record.rate().zip(round.crew.mean_rate()) {
                let strength = smoothed(Some(device.telemetry.strength), own / mean);
                device.telemetry.strength = strength.clamp(1e-3, 1e3);
            }
            round.placer.iter_mut().for_each(|placer| placer.is_stale |= has_news);
        }
    }

    /// Whether a device works on a round that is placed by its slices, and is now to count them again.
    pub(crate) fn wants_inventory(&mut self, device: &Device) -> bool {
        let placer =
            device.current_round().and_then(|job_id| self.rounds.get(&job_id)?.placer.as_ref());
        if placer.and_then(|placer| placer.tasks()).is_none_or(|tasks| tasks.inputs.is_empty()) {
            return false;
        }
        let counted_at =
            &mut self.cache_inventories.0.entry(device.id.host).or_default().counted_at;
        let is_old = self.now > *counted_at + CACHE_INVENTORY_LIFE * self.timing.heartbeat;
        if is_old {
            *counted_at = self.now;
        }
        is_old
    }
}
