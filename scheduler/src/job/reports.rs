//! What a device's reports and failures show about the device, and about a job's blocks.

use std::time::Duration;

use idlegrid_common::BlockRange;
use idlegrid_common::protocol::{Paces, Report, Usage};

use super::JobState;
use super::faults::{FailedLease, FleetSize};
use crate::blocks::block;
use crate::fleet::{Device, Effort};
use crate::stats::{sane_rate, smoothed};

/// The seconds of computing that a report states. It is never 0.
pub(crate) fn busy_seconds(report: &Report) -> f64 {
    Duration::from(report.busy).as_secs_f64().max(1e-7)
}

impl JobState {
    /// Learns from a report, whose blocks arrived `stretch` times more slowly than it states that
    /// they were computed. Returns the effort as stated.
    pub fn on_report(
        &mut self,
        device: &mut Device,
        report: &Report,
        stretch: f64,
        now: Duration,
    ) -> Effort {
        let blocks = self.costs.weigh([report.range]);
        let seconds = busy_seconds(report);
        if let Some(held) = device.leases.iter_mut().find(|held| held.lease.id == report.lease) {
            held.done.blocks += blocks;
            held.done.seconds += seconds;
            // Only blocks that the device was meant to compute count as progress.
            let has_copied = held.copied_block.is_some_and(|at| block(at).overlaps(report.range));
            if has_copied || held.open.within(report.range).next().is_some() {
                device.progressed_at = now;
            }
        }
        if let Some(gang) = &mut self.gang {
            gang.on_report(device.id, report, now);
        }
        if let Some(tasks) = self.tasks.as_mut().filter(|_| blocks > 0.0) {
            tasks.durations.add(device.id, seconds / blocks);
        }
        self.rule.on_launches(device.id, paces(report, blocks));
        if let Some(rate) = device.rate(self.id) {
            self.learn_costs(report.range, seconds * rate);
        }
        let id = device.id;
        let record = device.record_mut(self.id);
        if record.failures > 0 {
            self.faults.on_recovery(id);
        }
        record.measure(Effort { blocks, seconds: seconds * stretch });
        Effort { blocks, seconds }
    }

    /// Updates an animation's cost map: `range` took as long as `work` blocks of the mean cost.
    fn learn_costs(&mut self, range: BlockRange, work: f64) {
        let forecast = self.frames.as_mut().and_then(|frames| frames.forecast.as_mut());
        let Some(forecast) = forecast else { return };
        forecast.measure(range, work);
        if let Some(map) = forecast.next_map(self.workers.count()) {
            self.costs = map.repeated_over(self.costs.blocks());
            self.stored.recount(&self.costs);
            self.free.recount(&self.costs);
        }
    }

    /// A device has reported the whole of a lease.
    pub fn on_chunk_done(&mut self, device: &mut Device, chunk: Effort) {
        self.rule.on_chunk(device.id, chunk.blocks, chunk.seconds);
        device.record_mut(self.id).finish_chunk(chunk);
    }

    /// Learns from a device's running totals for this job. Returns whether they gave its first speed.
    pub fn on_usage(&mut self, device: &mut Device, usage: Usage, now: Duration) -> bool {
        let id = device.id;
        let record = device.record_mut(self.id);
        let new = usage.since(record.usage.replace(usage));
        if let Some(gang) = &mut self.gang {
            gang.on_usage(id, new, now);
        }
        let is_first_speed = new.blocks > 0 && record.speed.is_none();
        if new.blocks > 0 {
            let seconds = Duration::from(new.computing).as_secs_f64();
            record.speed = Some(smoothed(record.speed, sane_rate(new.blocks as f64 / seconds)));
        }
        if let Some((own, mean)) = record.rate().zip(self.workers.mean_rate()) {
            device.telemetry.measure_relative_speed(own / mean);
        }
        is_first_speed
    }

    /// A device has given up a lease. `launch` has the blocks that it failed on, unless it failed
    /// before any. `able` devices are online that can run the job.
    pub fn on_failure(
        &mut self,
        device: &mut Device,
        launch: Option<BlockRange>,
        in_build: bool,
        able: u64,
        now: Duration,
    ) {
        let id = device.id;
        let voter = device.voter;
        let record = device.record_mut(self.id);
        let earlier = launch.and_then(|range| record.failed_on.replace(range));
        let is_same_blocks = earlier.zip(launch).is_some_and(|(a, b)| a.overlaps(b));
        let failed = FailedLease {
            device: id,
            voter,
            launch,
            is_repeat: record.failures > 0,
            was_sound: record.failures == 0 || is_same_blocks,
        };
        record.back_off(now);
        if self.needs.custom && (in_build || launch.is_some()) {
            let size = FleetSize { able, working: self.workers.count() };
            self.faults.on_custom_kernel_failure(&failed, size);
        }
        self.faults.on_failure(failed, &self.free, able);
    }
}

/// A report's paces, scaled to a block of the mean cost. The report weighs `blocks` such blocks.
fn paces(report: &Report, blocks: f64) -> Paces {
    let Paces { launches, sum, squares } = match report.paces.launches {
        0 => Paces::of_launch(report.range.len(), report.busy.into()),
        _ => report.paces,
    };
    let scale = report.range.len() as f64 / blocks;
    Paces { launches, sum: sum * scale, squares: squares * scale * scale }
}
