//! Adaptive factoring (Banicescu and Liu): from each device's measured mean and deviation.

use std::collections::BTreeMap;

use idlegrid_common::DeviceId;
use idlegrid_common::protocol::Paces;

use super::{Ask, ChunkRule, ceil};
use crate::stats::sane_rate;

#[derive(Default)]
pub(super) struct Af {
    workers: BTreeMap<DeviceId, Paces>,
    /// The sums of every measured device's [`terms`].
    rate: f64,
    spread: f64,
}

/// One over the mean, and the variance over the mean.
fn terms(paces: Paces) -> (f64, f64) {
    let count = paces.launches as f64;
    let rate = sane_rate(count / paces.sum);
    let variance = (paces.squares - paces.sum * paces.sum / count) / (count - 1.0);
    // One sample has no deviation, and no honest sample's exceeds that of a single outlier.
    let most = count / (rate * rate);
    (rate, if count > 1.0 && variance > 0.0 { variance.min(most) * rate } else { 0.0 })
}

impl ChunkRule for Af {
    fn size(&mut self, ask: &Ask) -> u64 {
        let Some((rate, spread)) = self.workers.get(&ask.worker).copied().map(terms) else {
            return ask.remaining.div_ceil(4 * ask.workers);
        };
        // Unmeasured devices are taken to be like the asker.
        let others = ask.workers.saturating_sub(self.workers.len() as u64) as f64;
        let d = self.spread.max(spread) + others * spread;
        let tr = ask.remaining as f64 / (self.rate.max(rate) + others * rate);
        // (D + 2TR - sqrt(D^2 + 4DTR)) / (2 mu), in a form that does not cancel when D is large.
        ceil(2.0 * tr * tr * rate / (d + 2.0 * tr + (d * d + 4.0 * d * tr).sqrt()))
    }

    fn on_launches(&mut self, worker: DeviceId, mut paces: Paces) {
        paces.add(self.workers.get(&worker).copied().unwrap_or_default());
        self.on_leave(worker);
        let (rate, spread) = terms(paces);
        (self.rate, self.spread) = (self.rate + rate, self.spread + spread);
        self.workers.insert(worker, paces);
    }

    fn on_leave(&mut self, worker: DeviceId) {
        if let Some((rate, spread)) = self.workers.remove(&worker).map(terms) {
            (self.rate, self.spread) = (self.rate - rate, self.spread - spread);
        }
        if self.workers.is_empty() {
            (self.rate, self.spread) = (0.0, 0.0);
        }
    }
}
