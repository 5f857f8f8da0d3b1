//! The default rule: factoring, weighted by measured rates, with limits on a chunk's size.

use super::{Ask, ChunkRule};
use crate::fleet::Record;

/// The most blocks for a device whose rate is unknown.
pub(crate) const PROBE: u64 = 4;
/// A chunk is at most this many times the largest yet, since a rate that was measured on a small
/// chunk may be far off.
const GROWTH: f64 = 4.0;
/// A chunk that should last no more than this many seconds is exempt from `GROWTH`.
const SAFE_SECONDS: f64 = 2.0;
/// A chunk lasts at least this many times its overheads, so that they stay a small part of it.
const MIN_OVERHEADS: f64 = 4.0;
/// A chunk lasts at most this many seconds, unless `MIN_OVERHEADS` calls for more.
const MAX_SECONDS: f64 = 30.0;

pub(super) struct Adaptive;

/// The most blocks that a device may take at once.
pub(crate) fn largest_chunk(record: &Record, max_jump: f64) -> f64 {
    let Some(rate) = record.rate() else { return PROBE as f64 };
    let longest = MAX_SECONDS.max(MIN_OVERHEADS * record.fixed_cost());
    (GROWTH * record.largest_chunk).max((rate * SAFE_SECONDS).min(max_jump)).min(rate * longest)
}

impl ChunkRule for Adaptive {
    fn size(&mut self, ask: &Ask) -> u64 {
        let Some(rate) = ask.record.rate() else {
            return (ask.remaining / (32 * ask.workers)).min(PROBE);
        };
        if let Some(blocks) = ask.record.too_small_a_chunk() {
            // The device's rate is mostly overhead, and says little about a larger chunk.
            return (GROWTH * blocks) as u64;
        }
        let half_of_the_rest = ask.remaining as f64 / (2.0 * ask.total_rate);
        let shortest = ask.call_spacing.as_secs_f64().max(MIN_OVERHEADS * ask.record.fixed_cost());
        (rate * half_of_the_rest.max(shortest)).min(largest_chunk(ask.record, ask.max_jump)).round()
            as u64
    }
}
