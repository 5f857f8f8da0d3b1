//! How much of one round each device does for a joule.

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_common::DeviceId;

use crate::record::Effort;
use crate::telemetry::median;

/// Far longer than a rate's, since devices that differ by a few percent are to be told apart.
const HALF_LIFE: Effort = Effort { blocks: 4096.0, seconds: 120.0 };
/// A device's cost is in doubt by the first of these over the root of its blocks, as times vary, and by the second
/// over their number, as a few blocks may all be heavy;
const DOUBTS: (f64, f64) = (0.5, 12.0);
/// unless the round has fewer blocks than this for each device, and so too few to try them all.
const BLOCKS_TO_TRY: f64 = 200.0;
/// A device that is being tried goes on until it has done this many times the blocks that it had.
const TRIAL_GROWTH: f64 = 2.5;
/// After so many blocks, little that it reports is news, and its longest launch is taken to have been seen.
pub(super) const SURE: f64 = 32.0;

#[derive(Default)]
pub(crate) struct Yields {
    /// Each with the watts that it drew.
    efforts: BTreeMap<DeviceId, (Effort, f64)>,
    /// The time that all of them have given.
    seconds: f64,
}

/// What is believed of a device on a round.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    /// Blocks a second, without rests.
    pub rate: f64,
    /// How many times as fast it might yet prove. Ranking by that has each device tried until it is known to be
    /// among the best, or not.
    pub hope: f64,
    /// The same while it works, so that its trial is not broken into many short ones.
    pub hope_at_work: f64,
}

impl Yields {
    /// Returns whether little was known of the device.
    pub fn measure(&mut self, id: DeviceId, effort: Effort, watts: f64) -> bool {
        let known = self.efforts.entry(id).or_default();
        let is_news = known.0.blocks < SURE;
        known.0.fade_into(effort, HALF_LIFE);
        (known.1, self.seconds) = (watts, self.seconds + effort.seconds);
        is_news
    }

    /// The time that devices have given, as far as that is possible in a round of this age.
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
        let doubt = |blocks: f64| DOUBTS.0 / blocks.sqrt() + DOUBTS.1 / blocks;
        let hope =
            |blocks: f64| 1.0 + doubt(blocks + 1.0) * (blocks_for_each / BLOCKS_TO_TRY).min(1.0);
        Estimate {
            rate: effort.rate().unwrap_or(guess),
            hope: hope(effort.blocks),
            hope_at_work: hope(effort.blocks / TRIAL_GROWTH),
        }
    }
}
