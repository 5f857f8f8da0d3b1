//! Counts the energy that devices' calls tell of. It is their own word.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use idlegrid_api::spec::SiteName;
use idlegrid_common::protocol::{Draw, LONG_POLL, SyncRequest, Usage};
use idlegrid_common::{DeviceId, HostId, JobId};
use idlegrid_scheduler::Answer;
use tokio::time::Instant;

use crate::grid::Live;
use crate::grid::fleet::spread;
use crate::store::{Host, JobEnergy, Joules, PowerStep, THROUGHPUT_STEP_MS, now_ms};

/// Calls tell of no more time than has passed, and may catch up on this much.
const LONGEST_LAUNCH: Duration = Duration::from_secs(30);
/// A device that has not called for this long was away.
const ABSENCE: Duration = LONG_POLL.saturating_mul(2);
/// How many steps of each site are kept.
const RECENT_STEPS: u64 = 16;

#[derive(Default)]
pub struct Meter {
    /// What is not yet stored, by the start of its step and by host.
    pub steps: BTreeMap<u64, PowerStep>,
    pub hosts: BTreeMap<HostId, Joules>,
    /// The latest steps of each site, and of the hosts that have none.
    pub recent: BTreeMap<Option<SiteName>, BTreeMap<u64, Joules>>,
    /// Since the server started.
    pub total: Joules,
    visits: HashMap<DeviceId, Visit>,
    /// Up to when each host's staying awake has been counted.
    awake_until: HashMap<HostId, Instant>,
}

struct Visit {
    run: u64,
    /// When it last called, or was answered after a wait.
    heard_at: Instant,
    /// The seconds for which it has been online in all, and of those in this stay.
    online: f64,
    stay: f64,
    stands_by: bool,
    /// The time that it has yet to tell of.
    untold: Duration,
}

impl Visit {
    /// Returns the time since it was last heard of.
    fn go_on(&mut self, is_same_stay: bool) -> Duration {
        let span = std::mem::replace(&mut self.heard_at, Instant::now()).elapsed();
        let seconds = if is_same_stay && span < ABSENCE { span.as_secs_f64() } else { 0.0 };
        (self.online, self.stay) =
            (self.online + seconds, if seconds > 0.0 { self.stay + seconds } else { 0.0 });
        span
    }
}

impl Live {
    /// For a call whose results have yet to be stored. `news` is what it has done for open jobs since its last.
    pub(in crate::grid) fn meter(&mut self, host: &Host, request: &SyncRequest, news: Vec<Usage>) {
        let id = DeviceId { host: host.id, index: request.device.index };
        let fresh = Visit {
            run: request.run,
            heard_at: Instant::now(),
            online: 0.0,
            stay: 0.0,
            stands_by: false,
            untold: Duration::ZERO,
        };
        let is_known = self.meter.visits.contains_key(&id);
        let visit = self.meter.visits.entry(id).or_insert(fresh);
        let is_same_run = std::mem::replace(&mut visit.run, request.run) == request.run;
        let span = visit.go_on(is_same_run);
        let online = visit.online;
        let stay = visit.stay;
        // After a restart its figures go back to the start of its run, most of which has been counted.
        let mut room =
            if is_known { span + visit.untold } else { self.scheduler.timing().heartbeat };
        let draw = request.believed_draw();
        let news = if request.draw.is_some() { news } else { reported(request).collect() };
        for Usage { job_id, blocks, computing, drawing, .. } in news {
            let Some(job) = self.jobs.get_mut(&job_id) else { continue };
            let time = Duration::from(drawing).min(room);
            room -= time;
            let before = online - stay.min(job.opened.0.elapsed().as_secs_f64());
            job.book.add(id, blocks, Duration::from(computing).as_secs_f64(), draw, before);
            self.spend(
                host,
                Some(job_id),
                Joules::of(draw.source, draw.watts * time.as_secs_f64()),
                span.max(time),
            );
        }
        self.meter.visits.entry(id).and_modify(|visit| visit.untold = room.min(LONGEST_LAUNCH));
        if draw.awake_watts > 0.0 && stay > 0.0 {
            self.meter_awake(host, request, draw, span);
        }
    }

    fn meter_awake(&mut self, host: &Host, request: &SyncRequest, draw: Draw, span: Duration) {
        let job = request.claims.first().map(|claim| claim.lease.job_id);
        let visit = self.meter.visits.get(&DeviceId { host: host.id, index: request.device.index });
        if job.is_some() || visit.is_some_and(|visit| visit.stands_by) {
            let counted = self.meter.awake_until.insert(host.id, Instant::now());
            let time = counted.map_or(span, |until| until.elapsed().min(span));
            self.spend(
                host,
                job,
                Joules::of(draw.awake_source, draw.awake_watts * time.as_secs_f64()),
                time,
            );
        }
    }

    pub(in crate::grid) fn meter_answer(
        &mut self,
        id: DeviceId,
        answer: &Answer,
        has_waited: bool,
    ) {
        let Some(visit) = self.meter.visits.get_mut(&id) else { return };
        visit.stands_by = answer.duty.is_some_and(|duty| duty.stands_by);
        if has_waited && !answer.granted.is_empty() {
            visit.go_on(true);
        }
    }

    /// They were drawn over the `span` up to now.
    fn spend(&mut self, host: &Host, job: Option<JobId>, joules: Joules, span: Duration) {
        if let Some(job) = job.and_then(|job| self.jobs.get_mut(&job)) {
            job.history.joules += joules;
            job.book.joules += joules.total();
        }
        self.meter.total += joules;
        *self.meter.hosts.entry(host.id).or_default() += joules;
        let recent = self.meter.recent.entry(host.site.clone()).or_default();
        for (start, share) in spread(span.as_secs_f64()) {
            self.meter.steps.entry(start).or_default().joules += joules.times(share);
            *recent.entry(start).or_default() += joules.times(share);
        }
        let oldest = now_ms().saturating_sub(RECENT_STEPS * THROUGHPUT_STEP_MS);
        recent.retain(|&start, _| start >= oldest);
    }

    /// Its window ends now, or at its deadline if that is later. Devices that are online are taken to stay.
    pub(in crate::grid) fn spent(&self, id: JobId, is_done: bool) -> Option<JobEnergy> {
        let job = self.jobs.get(&id)?;
        let ahead = job.stored.due_ms.map_or(0, |due| due.saturating_sub(now_ms())) as f64 / 1e3;
        let online = |device| {
            let Some(visit) = self.meter.visits.get(&device) else { return 0.0 };
            let is_online = self.scheduler.doing(device).is_some();
            visit.online + f64::from(is_online) * (visit.heard_at.elapsed().as_secs_f64() + ahead)
        };
        let oead = if is_done { job.book.oead(job.epochs.is_some(), online) } else { None };
        Some(JobEnergy { joules: job.history.joules, oead })
    }
}

/// All that is known of an agent of an earlier release.
fn reported(request: &SyncRequest) -> impl Iterator<Item = Usage> {
    request.reports.iter().filter_map(|report| {
        let none = Usage::none(request.claim(report.lease)?.lease.job_id);
        Some(Usage {
            blocks: report.range.len(),
            computing: report.busy,
            drawing: report.busy,
            ..none
        })
    })
}
