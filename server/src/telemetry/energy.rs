//! What each device has drawn for one job, and how near that comes to the least possible.

use std::collections::BTreeMap;

use idlegrid_common::DeviceId;
use idlegrid_common::protocol::Draw;
use idlegrid_scheduler::{Unit, least_energy};

/// It is kept only in memory, so it covers the time since the server started.
#[derive(Default)]
pub struct EnergyLedger {
    entries: BTreeMap<DeviceId, Entry>,
    /// All the job's energy, useful or not.
    pub joules: f64,
    /// How many blocks were accepted.
    pub accepted: u64,
}

/// The totals of one device's launches that gave results.
#[derive(Default)]
struct Entry {
    blocks: f64,
    seconds: f64,
    joules: f64,
    awake_watts: f64,
    /// The seconds for which it had been online when the job began.
    online_before: f64,
}

impl EnergyLedger {
    pub fn add(&mut self, id: DeviceId, blocks: u64, seconds: f64, draw: Draw, online_before: f64) {
        let entry = self.entries.entry(id).or_insert(Entry { online_before, ..Entry::default() });
        entry.blocks += blocks as f64;
        entry.seconds += seconds;
        entry.joules += draw.watts * seconds;
        entry.awake_watts = draw.awake_watts;
    }

    /// The least energy with which these devices could have done the job in time, as a fraction of what they drew.
    ///
    /// `online` gives the seconds for which a device will have been online by the job's end or deadline. A stepped
    /// job's devices count each superstep of a tile as a block, and all of those are taken to be useful.
    pub fn oead(&self, is_stepped: bool, online: impl Fn(DeviceId) -> f64) -> Option<f64> {
        let measured = || self.entries.iter().filter(|(_, it)| it.blocks > 0.0 && it.seconds > 0.0);
        let unit = |(&id, it): (&DeviceId, &Entry)| {
            let unit = Unit {
                id,
                rate: it.blocks / it.seconds,
                watts: it.joules / it.seconds,
                awake_watts: it.awake_watts,
            };
            (unit, (online(id) - it.online_before).max(it.seconds))
        };
        let (units, seconds): (Vec<_>, Vec<_>) = measured().map(unit).unzip();
        let computed: f64 = measured().map(|(_, it)| it.blocks).sum();
        let work = if is_stepped { computed } else { computed.min(self.accepted as f64) };
        (work > 0.0 && self.joules > 0.0)
            .then(|| (least_energy(&units, &seconds, work) / self.joules).min(1.0))
    }
}
