//! What a device's reports and failures tell of it, and of the blocks.

use std::time::Duration;

use idlegrid_common::JobId;
use idlegrid_common::protocol::{Failure, Paces, Report, SyncRequest};

use crate::Scheduler;
use crate::complaints::Jury;
use crate::device::Device;
use crate::faults::Failed;
use crate::record::Effort;
use crate::round::RoundState;
use crate::work_stealing::block;

/// How many rounds a device's record is kept for.
const MAX_RECORDS: usize = 32;
/// No round trip is believed to be longer than this.
const MAX_ROUND_TRIP: Duration = Duration::from_secs(60);

impl Scheduler {
    /// Learns from a call of a device that has been taken out.
    pub(crate) fn take_news(&mut self, device: &mut Device, request: &SyncRequest) {
        let call = (request.run, request.call);
        let seen = if call == device.latest_call { device.reports_seen } else { 0 };
        if device.leases.is_empty() {
            device.progressed_at = self.now;
        } else if request.run == device.latest_call.0 {
            self.churn.on_work(self.now - device.answered_at);
        } else {
            self.churn.on_vanish();
        }
        (device.latest_call, device.reports_seen) = (call, seen.max(request.reports.len()));
        (device.answered_at, device.is_late) = (self.now, false);
        device.round_trip = Duration::from(request.round_trip).min(MAX_ROUND_TRIP);
        device.loaded.clone_from(&request.loaded);
        device.power.take_news(request);

        self.take_reports(device, request, request.reports.get(seen..).unwrap_or_default());
        request.failures.iter().for_each(|failure| self.take_failure(device, failure));
        device.records.retain(|(job_id, _)| self.rounds.contains_key(job_id));
        for (job_id, _) in device.records.drain(..device.records.len().saturating_sub(MAX_RECORDS))
        {
            self.change_round(job_id, |round| round.on_leave(device.id));
        }
    }

    fn take_reports(&mut self, device: &mut Device, request: &SyncRequest, reports: &[Report]) {
        // A device is as fast as its results arrive, whatever it says of its own time.
        let busy = |report: &Report| Duration::from(report.busy).as_secs_f64().max(1e-7);
        let elapsed = self.now.saturating_sub(device.progressed_at).as_secs_f64();
        let stretch = (elapsed / reports.iter().map(busy).sum::<f64>()).max(1.0);
        let had_rate = |job_id| device.rate(job_id).is_some();
        let was_loading =
            !reports.iter().filter_map(|report| round_of(request, report)).all(had_rate);
        let stretch = if was_loading { 1.0 } else { stretch };

        for report in reports {
            let Some(job_id) = round_of(request, report) else { continue };
            let Some(round) = self.rounds.get_mut(&job_id) else { continue };
            let blocks = round.costs.weigh([report.range]);
            let seconds = busy(report);
            let held = device.leases.iter_mut().find(|held| held.lease.id == report.lease);
            if let Some(held) = held {
                held.done = Effort {
                    blocks: held.done.blocks + blocks,
                    seconds: held.done.seconds + seconds,
                };
                let is_racing = held.racing.is_some_and(|at| block(at).overlaps(report.range));
                // Blocks that were not its to compute are no progress.
                if is_racing || held.open.within(report.range).next().is_some() {
                    device.progressed_at = self.now;
                }
            }
            round.team.iter_mut().for_each(|team| team.on_report(device.id, report, self.now));
            round.rule.on_launches(device.id, paces(report, blocks));
            if let Some(rate) = device.rate(job_id) {
                round.learn(report.range, seconds * rate);
            }
            let id = device.id;
            let voter = device.voter;
            let record = device.record_mut(job_id);
            if record.failures > 0 {
                round.faults.on_recovery(id);
            }
            record.measure(Effort { blocks, seconds: seconds * stretch });
            if let Some(range) = record.accused.take() {
                self.change_round(job_id, |round| round.faults.confirm(range, voter));
            }
            self.take_yield(device, job_id, Effort { blocks, seconds }, stretch);
        }
        for at in 0..device.leases.len() {
            let held = &mut device.leases[at];
            let job_id = held.lease.job_id;
            let claim = request.claim(held.lease.id);
            if claim.is_some_and(|claim| claim.open.is_empty())
                && let Some(round) = self.rounds.get_mut(&job_id)
                && held.done.blocks > 0.0
            {
                let chunk = std::mem::take(&mut held.done);
                round.rule.on_chunk(device.id, chunk.blocks, chunk.seconds);
                device.record_mut(job_id).finish_chunk(chunk);
            }
        }
    }

    fn take_failure(&mut self, device: &mut Device, failure: &Failure) {
        // When a call is repeated the lease is gone, so a failure counts once.
        let Some(held) = device.leases.iter().find(|held| held.lease.id == failure.lease) else {
            return;
        };
        let id = device.id;
        let voter = device.voter;
        let job_id = held.lease.job_id;
        let Some(round) = self.rounds.get_mut(&job_id) else { return };
        // It may be the CPU's driver that cannot run the job, so GPUs get it from now on.
        if std::mem::take(&mut round.needs.cpu_first) {
            self.to_offer.insert(job_id);
        }
        let jury = Jury { able: self.classes.able(&round.needs), crew: round.crew.devices };
        let launch =
            failure.range.filter(|&range| !range.is_empty() && held.lease.ranges.covers(range));
        let record = device.record_mut(job_id);
        let earlier = launch.and_then(|range| record.accused.replace(range));
        let failed = Failed {
            device: id,
            voter,
            launch,
            is_repeat: record.failures > 0,
            was_sound: record.failures == 0
                || earlier.zip(launch).is_some_and(|(a, b)| a.overlaps(b)),
        };
        record.bench(self.now);
        self.change_round(job_id, |RoundState { faults, free, needs, .. }| {
            if needs.custom && (failure.in_build || launch.is_some()) {
                faults.verdict =
                    faults.verdict.or(faults.complaints.hear((voter, id), launch, jury));
            }
            faults.on_failure(failed, free, jury.able);
        });
    }
}

fn round_of(request: &SyncRequest, report: &Report) -> Option<JobId> {
    request.claim(report.lease).map(|claim| claim.lease.job_id)
}

/// A report's paces for a block of the mean cost, given that it weighs `blocks` of those.
fn paces(report: &Report, blocks: f64) -> Paces {
    let Paces { launches, sum, squares } = match report.paces.launches {
        0 => Paces::of_launch(report.range.len(), report.busy.into()),
        _ => report.paces,
    };
    let scale = report.range.len() as f64 / blocks;
    Paces { launches, sum: sum * scale, squares: squares * scale * scale }
}
