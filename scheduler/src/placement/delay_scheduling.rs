//! Delay scheduling: the one case in which a device waits although blocks are free.
//!
//! Near the end of a job, the hosts that have the last blocks' slices are about to compute them.
//! Downloading those slices to another host would save a moment, at a high cost in traffic.

use std::time::Duration;

use idlegrid_common::DeviceId;

use super::Placer;
use crate::fleet::Record;
use crate::rules::PROBE;

/// The delay begins once no queue has more than this much work left.
const BACKLOG: Duration = Duration::from_secs(1);
/// How long the delay lasts.
const DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Delay {
    /// The job did not find its slices in caches.
    Never,
    /// It will begin when the queues are nearly empty.
    Pending,
    Until(Duration),
}

impl Placer {
    /// Starts the delay if its time has come, and returns when it ends. `record_of` gives a device's
    /// record for this job.
    pub fn start_delay<'a>(
        &mut self,
        record_of: impl Fn(DeviceId) -> Option<&'a Record>,
        now: Duration,
    ) -> Option<Duration> {
        if self.delay != Delay::Pending {
            return None;
        }
        // The rate of a first small chunk is mostly overhead, and is ignored.
        let rate = |id| record_of(id).filter(|it| it.largest_chunk > PROBE as f64)?.rate();
        let is_soon = |blocks: u64, rate: f64| blocks as f64 <= rate * BACKLOG.as_secs_f64();
        let loads = || self.queues.loads();
        if loads().any(|(id, blocks)| rate(id).is_some_and(|rate| !is_soon(blocks, rate))) {
            return None;
        }
        let fastest = loads().filter_map(|(id, _)| rate(id)).reduce(f64::max)?;
        if !loads().all(|(_, blocks)| is_soon(blocks, fastest)) || !self.queues.unqueued.is_empty()
        {
            return None;
        }
        self.delay = Delay::Until(now + DELAY);
        Some(now + DELAY)
    }

    /// Whether no device may download slices that another host has, for now.
    pub fn is_delaying(&self, now: Duration) -> bool {
        matches!(self.delay, Delay::Until(end) if now < end)
    }

    /// Whether the delay leaves a device none of the free blocks.
    pub fn withholds_from(&self, id: DeviceId, now: Duration) -> bool {
        self.is_delaying(now)
            && self.queues.get(id).is_none_or(|own| own.ranges.is_empty())
            && self.queues.unqueued.is_empty()
    }
}
