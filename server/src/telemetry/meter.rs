//! Counts the energy that devices report. The figures are their own, but time is limited to what has passed.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use idlegrid_api::spec::SiteName;
use idlegrid_common::protocol::{SyncRequest, Usage};
use idlegrid_common::{DeviceId, HostId, JobId};
use idlegrid_scheduler::{Steps, least_cap};
use tokio::time::Instant;

use super::job::TrackedJob;
use crate::store::{Host, Joules, PowerStep, THROUGHPUT_STEP_MS, now_ms};

/// A device reports a launch only when it ends, so it may carry this much unreported time over to a later call.
const LONGEST_LAUNCH: Duration = Duration::from_secs(30);
/// A device that has not called for this long counts as having been offline. It is more than any heartbeat.
const OFFLINE_AFTER: Duration = Duration::from_secs(75);
/// How much of each site's past is charted. Twice this is kept in memory, since the chart ends a little while ago.
pub const RECENT_SPAN: Duration = Duration::from_secs(600);
/// The most time steps over which one report is spread.
const MAX_SPREAD_STEPS: u64 = 12;

#[derive(Default)]
pub struct Meter {
    /// The grid's energy, budget and cap, by the start of their time step.
    pub unstored_steps: BTreeMap<u64, PowerStep>,
    pub unstored_hosts: BTreeMap<HostId, Joules>,
    /// The latest time steps of each site, and under `None` of the hosts that have no site.
    pub recent: BTreeMap<Option<SiteName>, BTreeMap<u64, Joules>>,
    /// All energy since the server started.
    pub total: Joules,
}

/// How long one device has been online.
pub struct Uptime {
    run: u64,
    /// When it last called, or was given work after a wait.
    heard_at: Instant,
    /// The seconds for which it has been online since the server started.
    total_seconds: f64,
    /// The seconds since it last came online.
    unbroken_seconds: f64,
    /// Whether it was told to keep its PC awake for a deadline.
    stands_by: bool,
    /// Time that has passed, and for which it has reported no launch yet.
    unreported: Duration,
}

/// The time between a device's present call and its last.
pub struct Interval<'a> {
    uptime: &'a mut Uptime,
    length: Duration,
    /// The most launch time that the present call may report.
    reportable: Duration,
}

impl Uptime {
    /// The seconds for which the device has been online. If it is online now, pass how many more seconds to
    /// assume.
    pub fn seconds(&self, ahead: Option<f64>) -> f64 {
        self.total_seconds + ahead.map_or(0.0, |more| self.heard_at.elapsed().as_secs_f64() + more)
    }

    pub fn on_answer(&mut self, stands_by: bool, woke_up: bool) {
        self.stands_by = stands_by;
        if woke_up {
            self.advance(true);
        }
    }

    /// Moves on to now, and returns the time that has passed.
    fn advance(&mut self, is_same_run: bool) -> Duration {
        let passed = std::mem::replace(&mut self.heard_at, Instant::now()).elapsed();
        let seconds =
            if is_same_run && passed < OFFLINE_AFTER { passed.as_secs_f64() } else { 0.0 };
        self.total_seconds += seconds;
        self.unbroken_seconds = if seconds > 0.0 { self.unbroken_seconds + seconds } else { 0.0 };
        passed
    }
}

impl<'a> Interval<'a> {
    /// Advances a device's uptime to now, or starts it if this is the device's first call.
    pub fn since_last_call(uptime: &'a mut Option<Uptime>, run: u64, heartbeat: Duration) -> Self {
        let is_known = uptime.is_some();
        let uptime = uptime.get_or_insert_with(|| Uptime {
            run,
            heard_at: Instant::now(),
            total_seconds: 0.0,
            unbroken_seconds: 0.0,
            stands_by: false,
            unreported: Duration::ZERO,
        });
        let length = uptime.advance(uptime.run == run);
        uptime.run = run;
        // After a restart of the server, a device's totals go back to the start of its run. All but the last
        // heartbeat of that has been counted already.
        let reportable = if is_known { length + uptime.unreported } else { heartbeat };
        Self { uptime, length, reportable }
    }
}

impl Meter {
    /// Counts the energy of a call's launches, which `usage` lists, and of keeping its PC awake. The latter is
    /// counted once for all of a host's devices, up to `awake_until`.
    pub(super) fn count_call(
        &mut self,
        jobs: &mut HashMap<JobId, impl TrackedJob>,
        host: &Host,
        request: &SyncRequest,
        usage: Vec<Usage>,
        Interval { uptime, length, mut reportable }: Interval,
        awake_until: &mut Option<Instant>,
    ) {
        let id = DeviceId { host: host.id, index: request.device.index };
        let draw = request.draw.believed();
        for Usage { job_id, blocks, computing, drawing, .. } in usage {
            let Some(job) = jobs.get_mut(&job_id).map(TrackedJob::telemetry) else { continue };
            let time = Duration::from(drawing).min(reportable);
            reportable -= time;
            let online_for_job = uptime.unbroken_seconds.min(job.opened_at.elapsed().as_secs_f64());
            let online_before = uptime.total_seconds - online_for_job;
            job.energy.add(
                id,
                blocks,
                Duration::from(computing).as_secs_f64(),
                draw,
                online_before,
            );
            let joules = Joules::of(draw.source, draw.watts * time.as_secs_f64());
            job.add_joules(joules);
            self.add(host, joules, length.max(time));
        }
        uptime.unreported = reportable.min(LONGEST_LAUNCH);

        let job_id = request.claims.first().map(|claim| claim.lease.job_id);
        let is_kept_awake = job_id.is_some() || uptime.stands_by;
        if is_kept_awake && draw.awake_watts > 0.0 && uptime.unbroken_seconds > 0.0 {
            let counted_until = awake_until.replace(Instant::now());
            let time = counted_until.map_or(length, |until| until.elapsed().min(length));
            let joules = Joules::of(draw.awake_source, draw.awake_watts * time.as_secs_f64());
            if let Some(job) = job_id.and_then(|id| jobs.get_mut(&id)) {
                job.telemetry().add_joules(joules);
            }
            self.add(host, joules, time);
        }
    }

    /// Sets the budget and the cap of the present time step, and of the one that has just ended.
    pub fn set_budget(&mut self, budget: f64, cap: Option<f64>) {
        let start = now_ms() / THROUGHPUT_STEP_MS * THROUGHPUT_STEP_MS;
        for start in [start.saturating_sub(THROUGHPUT_STEP_MS), start] {
            let step = self.unstored_steps.entry(start).or_default();
            step.budget = Some(budget);
            step.cap = cap;
        }
    }

    /// Takes the unstored energy of up to `limit` hosts. The largest go first, so that in a large fleet each
    /// host gets its turn.
    pub(super) fn take_hosts(&mut self, limit: usize) -> Vec<(HostId, Joules)> {
        let mut hosts: Vec<_> =
            self.unstored_hosts.iter().map(|(&host, &joules)| (host, joules)).collect();
        if limit < hosts.len() {
            hosts.select_nth_unstable_by(limit, |a, b| b.1.total().total_cmp(&a.1.total()));
        }
        hosts.truncate(limit);
        for (host, _) in &hosts {
            self.unstored_hosts.remove(host);
        }
        hosts
    }

    /// Adds energy that a host drew over the `span` up to now.
    fn add(&mut self, host: &Host, joules: Joules, span: Duration) {
        self.total += joules;
        *self.unstored_hosts.entry(host.id).or_default() += joules;
        let recent = self.recent.entry(host.site.clone()).or_default();
        for (start, share) in spread_over_steps(span.as_secs_f64()) {
            self.unstored_steps.entry(start).or_default().joules += joules.times(share);
            *recent.entry(start).or_default() += joules.times(share);
        }
        let oldest = now_ms().saturating_sub(2 * RECENT_SPAN.as_millis() as u64);
        while let Some(step) = recent.first_entry().filter(|step| *step.key() < oldest) {
            step.remove();
        }
    }
}

/// The start of each time step that overlaps the last `seconds`, with the fraction of them that falls in it.
pub fn spread_over_steps(seconds: f64) -> impl Iterator<Item = (u64, f64)> {
    let now = now_ms();
    let step = THROUGHPUT_STEP_MS;
    let began = now.saturating_sub(((seconds * 1e3) as u64).clamp(1, MAX_SPREAD_STEPS * step));
    (began - began % step..now).step_by(step as usize).map(move |start| {
        let overlap = now.min(start + step) - began.max(start);
        (start, overlap as f64 / (now - began) as f64)
    })
}

/// The watts of a cap at `now` on the scheduler's clock; `None` if there is no cap then.
pub fn cap_at(steps: Option<&Steps>, now: Duration) -> Option<f64> {
    steps.map(|steps| least_cap(steps, now, now)).filter(|watts| watts.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_shared_out_whole_over_a_bounded_number_of_steps() {
        for seconds in [0.0, 0.3, 17.0, 1e9] {
            let steps: Vec<_> = spread_over_steps(seconds).collect();
            assert!(steps.len() as u64 <= MAX_SPREAD_STEPS + 1);
            assert!((steps.iter().map(|step| step.1).sum::<f64>() - 1.0).abs() < 1e-9);
        }
    }

    #[test]
    fn a_first_call_may_report_a_heartbeat_and_a_new_run_breaks_the_uptime() {
        let heartbeat = Duration::from_secs(2);
        let mut uptime = None;
        assert_eq!(Interval::since_last_call(&mut uptime, 1, heartbeat).reportable, heartbeat);
        std::thread::sleep(Duration::from_millis(2));
        let same_run = Interval::since_last_call(&mut uptime, 1, heartbeat);
        assert!(same_run.reportable == same_run.length && same_run.uptime.unbroken_seconds > 0.0);
        let new_run = Interval::since_last_call(&mut uptime, 2, heartbeat);
        assert!(new_run.uptime.unbroken_seconds == 0.0 && new_run.uptime.total_seconds > 0.0);
    }
}
