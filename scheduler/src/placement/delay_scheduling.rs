//! The one time that a device waits beside free blocks: when the hosts that have their slices are about to
//! be through with them. Fetching those again would save the job a moment, and cost the line most.

use std::time::Duration;

use idlegrid_common::JobId;

use crate::Scheduler;
use crate::device::Device;
use crate::rules::PROBE;

/// The wait begins once no queue has more than this left, and lasts at most that.
const BACKLOG: Duration = Duration::from_secs(1);
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DelayScheduling {
    /// The job did not find its slices in caches.
    Never,
    Due,
    Until(Duration),
}

impl Scheduler {
    pub(super) fn consider_delay(&mut self, job_id: JobId) {
        let Some(placer) = self.rounds.get(&job_id).and_then(|round| round.placer.as_ref()) else {
            return;
        };
        if placer.delay_scheduling != DelayScheduling::Due {
            return;
        }
        // A probe's rate is mostly its overheads.
        let rate = |id| {
            self.devices
                .get(&id)?
                .record(job_id)
                .filter(|it| it.largest_chunk > PROBE as f64)?
                .rate()
        };
        let is_soon = |blocks: u64, rate: f64| blocks as f64 <= rate * BACKLOG.as_secs_f64();
        let loads = || placer.queues.loads();
        if loads().any(|(id, blocks)| rate(id).is_some_and(|rate| !is_soon(blocks, rate))) {
            return;
        }
        let fastest = loads().filter_map(|(id, _)| rate(id)).reduce(f64::max);
        if fastest.is_some_and(|fastest| loads().all(|(_, blocks)| is_soon(blocks, fastest)))
            && placer.queues.loose.is_empty()
            && let Some(placer) =
                self.rounds.get_mut(&job_id).and_then(|round| round.placer.as_mut())
        {
            placer.delay_scheduling = DelayScheduling::Until(self.now + GRACE);
            self.round_timers.insert((self.now + GRACE, job_id));
        }
    }

    /// Whether nobody is to fetch slices that another host has, for now.
    pub(crate) fn is_delaying(&self, job_id: JobId) -> bool {
        let placer = self.rounds.get(&job_id).and_then(|round| round.placer.as_ref());
        placer.is_some_and(|placer| matches!(placer.delay_scheduling, DelayScheduling::Until(end) if self.now < end))
    }

    /// Whether that leaves a device nothing of a round's free blocks.
    pub(crate) fn must_spare(&self, device: &Device, job_id: JobId) -> bool {
        let round = self.rounds.get(&job_id).filter(|round| round.ledger.unleased() == 0);
        round.and_then(|round| round.placer.as_ref()).is_some_and(|placer| {
            let has_own = placer.queues.get(device.id).is_some_and(|own| !own.ranges.is_empty());
            self.is_delaying(job_id) && !has_own && placer.queues.loose.is_empty()
        })
    }
}
