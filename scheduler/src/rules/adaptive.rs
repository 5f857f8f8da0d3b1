//! The default rule: factoring weighted by measured rates, within guards.

use std::time::Duration;

use super::{Ask, ChunkRule};

/// The most blocks for a device whose rate is unknown.
const PROBE: u64 = 4;
/// A rate taken from a small chunk may be far off, so a chunk is at most this many times the largest yet.
const GROWTH: u64 = 4;
/// A chunk lasts at least this many round trips, so that the next can be fetched meanwhile,
const MIN_ROUND_TRIPS: u32 = 4;
/// and at least one launch.
const MIN_TIME: Duration = Duration::from_millis(40);
/// Nothing stays tied to one device for longer than this.
const MAX_TIME: Duration = Duration::from_secs(30);

pub(super) struct Adaptive;

impl ChunkRule for Adaptive {
    fn size(&mut self, ask: &Ask) -> u64 {
        let Some(rate) = ask.rate else {
            return (ask.remaining / (32 * ask.workers)).min(PROBE);
        };
        let half_of_the_rest = ask.remaining as f64 / (2.0 * ask.total_rate);
        let shortest = ask.round_trip.saturating_mul(MIN_ROUND_TRIPS).max(MIN_TIME);
        let seconds = half_of_the_rest.max(shortest.as_secs_f64()).min(MAX_TIME.as_secs_f64());
        ((rate * seconds).round() as u64).min(ask.largest_chunk.max(PROBE).saturating_mul(GROWTH))
    }

    fn max_ranges(&self) -> usize {
        8
    }
}
