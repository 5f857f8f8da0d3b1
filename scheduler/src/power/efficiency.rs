//! How much of one job each device does for a joule.

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_common::DeviceId;

use crate::fleet::Effort;
use crate::stats::median;

/// The half-life of a measurement. It is far longer than for a rate, since devices that differ by a
/// few percent must be told apart.
const HALF_LIFE: Effort = Effort { blocks: 4096.0, seconds: 120.0 };
/// The uncertainty of a device's cost after `n` blocks is `NOISE / sqrt(n) + SKEW / n`. Times vary,
/// and a few blocks may all be heavy.
const NOISE: f64 = 0.5;
const SKEW: f64 = 12.0;
/// The uncertainty is scaled down if the job has fewer blocks than this for each device, which is
/// too few to try them all.
const BLOCKS_TO_TRY: f64 = 200.0;
/// A device that is being tried goes on until it has done this many times the blocks that it had.
const TRIAL_GROWTH: f64 = 2.5;
/// After this many blocks a device is well measured: a report no longer triggers a plan, and its
/// longest launch is taken to have been seen.
pub(super) const WELL_MEASURED: f64 = 32.0;

#[derive(Default)]
pub(super) struct Efficiency {
    /// Each device's effort, and the watts that it drew.
    efforts: BTreeMap<DeviceId, (Effort, f64)>,
    /// The seconds that all devices together have given.
    seconds: f64,
}

/// What is believed of a device on a job.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    /// Blocks a second, at full duty.
    pub rate: f64,
    /// How many times as fast it might yet prove. Ranking by the optimistic rate has each device
    /// tried until it is known whether it is among the best.
    pub optimism: f64,
    /// The optimism while it is working. It is higher, so that a trial is not broken into many
    /// short ones.
    pub optimism_at_work: f64,
}

impl Efficiency {
    /// Records an effort. Returns whether the device was not yet well measured.
    pub fn measure(&mut self, id: DeviceId, effort: Effort, watts: f64) -> bool {
        let known = self.efforts.entry(id).or_default();
        let was_little_known = known.0.blocks < WELL_MEASURED;
        known.0.fade_into(effort, HALF_LIFE);
        known.1 = watts;
        self.seconds += effort.seconds;
        was_little_known
    }

    /// The seconds that devices have given, up to what is possible in a job of this age.
    pub(super) fn seconds(&self, age: Duration) -> f64 {
        self.seconds.min(age.as_secs_f64() * self.efforts.len() as f64)
    }

    /// The joules that a block takes on each device.
    pub(super) fn costs(&self) -> impl Iterator<Item = (DeviceId, f64)> {
        self.efforts.iter().filter_map(|(&id, (effort, watts))| Some((id, watts / effort.rate()?)))
    }

    pub(super) fn usual_cost(&self) -> Option<f64> {
        median(self.costs().map(|(_, cost)| cost))
    }

    /// `guess` is the rate to believe until it has reported.
    pub(super) fn estimate(&self, id: DeviceId, guess: f64, blocks_for_each: f64) -> Estimate {
        let effort = self.efforts.get(&id).map(|known| known.0).unwrap_or_default();
        let uncertainty = |blocks: f64| NOISE / blocks.sqrt() + SKEW / blocks;
        let optimism = |blocks: f64| {
            1.0 + uncertainty(blocks + 1.0) * (blocks_for_each / BLOCKS_TO_TRY).min(1.0)
        };
        Estimate {
            rate: effort.rate().unwrap_or(guess),
            optimism: optimism(effort.blocks),
            optimism_at_work: optimism(effort.blocks / TRIAL_GROWTH),
        }
    }
}
