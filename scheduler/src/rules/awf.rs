//! Adaptive weighted factoring: weights are measured, and a later chunk counts for more.
//!
//! AWF-B reads the weights and the remaining blocks at the start of each batch. AWF-C reads both at
//! every request.

use std::collections::BTreeMap;

use idlegrid_common::DeviceId;

use super::batch::Batch;
use super::fac2::half_share;
use super::{Ask, ChunkRule, ceil};
use crate::stats::sane_rate;

#[derive(Default)]
pub(super) struct Awf {
    batch: Option<Batch<u64>>,
    histories: BTreeMap<DeviceId, History>,
    /// Rates that have changed since the weights were last read; `None` for a device that has left.
    changed: BTreeMap<DeviceId, Option<f64>>,
    rates: BTreeMap<DeviceId, f64>,
    total_rate: f64,
}

/// Sums in which a device's k-th chunk counts k times.
#[derive(Default)]
struct History {
    chunks: f64,
    blocks: f64,
    seconds: f64,
}

impl Awf {
    pub fn by_batch() -> Self {
        Self { batch: Some(Batch::default()), ..Self::default() }
    }
}

impl ChunkRule for Awf {
    fn size(&mut self, ask: &Ask) -> u64 {
        let mut read = || {
            for (worker, rate) in std::mem::take(&mut self.changed) {
                self.total_rate -= self.rates.remove(&worker).unwrap_or(0.0);
                if self.rates.is_empty() {
                    self.total_rate = 0.0;
                }
                self.total_rate += rate.unwrap_or(0.0);
                self.rates.extend(rate.map(|rate| (worker, rate)));
            }
            half_share(ask)
        };
        let share = match &mut self.batch {
            Some(batch) => batch.next(ask, read),
            None => read(),
        };
        let weight = |&rate: &f64| rate * self.rates.len() as f64 / self.total_rate.max(rate);
        self.rates.get(&ask.worker).map_or(share, |rate| ceil(weight(rate) * share as f64))
    }

    fn on_chunk(&mut self, worker: DeviceId, blocks: f64, seconds: f64) {
        let history = self.histories.entry(worker).or_default();
        history.chunks += 1.0;
        history.blocks += history.chunks * blocks;
        history.seconds += history.chunks * seconds;
        self.changed.insert(worker, Some(sane_rate(history.blocks / history.seconds)));
    }

    fn on_leave(&mut self, worker: DeviceId) {
        if self.histories.remove(&worker).is_some() {
            self.changed.insert(worker, None);
        }
    }
}
