//! The default rule: factoring weighted by measured rates, within guards.

use super::{Ask, ChunkRule};
use crate::record::Record;

/// The most blocks for a device whose rate is unknown.
pub(crate) const PROBE: u64 = 4;
/// A rate taken from a small chunk may be far off, so a chunk is at most this many times the
/// largest yet,
const GROWTH: f64 = 4.0;
/// unless it should last no more than this many seconds.
const SAFE_SECONDS: f64 = 2.0;
/// A chunk lasts at least this many times its overheads, so that they stay a small part of it.
const MIN_OVERHEADS: f64 = 4.0;
/// Unless those call for more, nothing stays tied to one device for longer than this many seconds.
const MAX_SECONDS: f64 = 30.0;

pub(super) struct Adaptive;

/// The most that the guards let a device take at once.
pub(crate) fn largest_chunk(record: &Record, leap: f64) -> f64 {
    let Some(rate) = record.rate() else { return PROBE as f64 };
    let longest = MAX_SECONDS.max(MIN_OVERHEADS * record.fixed_cost());
    (GROWTH * record.largest_chunk).max((rate * SAFE_SECONDS).min(leap)).min(rate * longest)
}

impl ChunkRule for Adaptive {
    fn size(&mut self, ask: &Ask) -> u64 {
        let Some(rate) = ask.record.rate() else {
            return (ask.remaining / (32 * ask.workers)).min(PROBE);
        };
        if let Some(blocks) = ask.record.too_small_a_chunk() {
            // Its rate then says little of what a larger chunk would take.
            return (GROWTH * blocks) as u64;
        }
        let half_of_the_rest = ask.remaining as f64 / (2.0 * ask.total_rate);
        let shortest = ask.call_spacing.as_secs_f64().max(MIN_OVERHEADS * ask.record.fixed_cost());
        (rate * half_of_the_rest.max(shortest)).min(largest_chunk(ask.record, ask.leap)).round()
            as u64
    }
}
