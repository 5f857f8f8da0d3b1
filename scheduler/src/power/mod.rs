//! The power budget, which decides whether a device works at all. It is off unless there is a cap or
//! a deadline.
//!
//! From time to time [`Power::plan`] gives each device an allowance under the caps, and perhaps a job
//! with a deadline to work for. It learns about the jobs through [`Demand`]. `duties` carries the plan
//! out as devices call, within the `reservations` that other devices still hold.
//!
//! A *duty* is the share of its time that a device works. A job is *paced* while it keeps to the
//! devices that the plan has chosen for its deadline. Otherwise it runs *flat out*.

mod allowances;
mod caps;
mod deadlines;
mod device_state;
mod duties;
mod efficiency;
mod load_forecast;
mod model;
mod plan;
mod planner;
mod reservations;
mod selection;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlegrid_api::Prospect;
use idlegrid_common::{DeviceId, HostId, JobId, SiteId};

pub use self::caps::{Caps, Room, Steps, least_cap};
pub use self::deadlines::Due;
use self::device_state::DeviceState;
use self::efficiency::Efficiency;
use self::load_forecast::LoadForecast;
pub use self::model::{Unit, least_energy};
pub(crate) use self::plan::Demand;
use self::reservations::Reservations;
use self::selection::Pacing;

/// A plan is made this often.
const PLAN_EVERY: Duration = Duration::from_secs(1);
/// After a change, a plan is made at once, but no sooner than this after the last.
const PLAN_SOONEST: Duration = Duration::from_millis(50);
/// On a large fleet, plans are at least this far apart for each device.
const PLAN_SPACING: Duration = Duration::from_micros(200);

/// The time and the size of the fleet, which together decide when the next plan may be made.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub now: Duration,
    /// The devices online, not counting one that is joining, calling or leaving.
    pub devices: u64,
}

impl Moment {
    fn plan_spacing(self, least: Duration) -> Duration {
        least.max(PLAN_SPACING.saturating_mul(self.devices.try_into().unwrap_or(u32::MAX)))
    }
}

#[derive(Default)]
pub(crate) struct Power {
    /// How long before a cap falls devices are told of it.
    notice: Duration,
    caps: Caps,
    sites: BTreeMap<HostId, SiteId>,
    jobs: BTreeMap<JobId, JobPower>,
    /// The deadlines of open jobs, earliest first.
    deadlines: BTreeSet<(Due, JobId)>,
    /// What the latest plan made of each deadline.
    pacings: BTreeMap<JobId, Pacing>,
    /// The online devices that have been planned for. It empties while the budget is off.
    devices: BTreeMap<DeviceId, DeviceState>,
    reservations: Reservations,
    load_forecast: LoadForecast,
    /// Each device's joules for a block of its latest job, over the median device's. It is the first
    /// guess for the next job.
    relative_costs: BTreeMap<DeviceId, f64>,
    /// After a restart, devices may draw power until this time on the permits of the last run.
    old_permits_end: Duration,
    /// The watts that the plan adds up to.
    budget: f64,
    planned_at: Option<Duration>,
    next_plan: Option<Duration>,
}

/// What is kept for each open job, whether or not the budget is on.
struct JobPower {
    opened_at: Duration,
    due: Option<Due>,
    efficiency: Efficiency,
}

impl Power {
    pub fn new(heartbeat: Duration) -> Self {
        Self { notice: 2 * heartbeat, ..Self::default() }
    }

    fn is_on(&self) -> bool {
        !self.caps.is_empty() || !self.deadlines.is_empty()
    }

    fn device(&self, id: DeviceId) -> &DeviceState {
        self.devices.get(&id).unwrap_or(&DeviceState::UNPLANNED)
    }

    pub fn caps(&self) -> &Caps {
        &self.caps
    }

    pub fn site(&self, host: HostId) -> Option<SiteId> {
        self.sites.get(&host).copied()
    }

    /// The watts that devices are planned to draw, while the budget is on.
    pub fn budget(&self) -> Option<f64> {
        self.is_on().then_some(self.budget)
    }

    pub fn prospect(&self, job_id: JobId) -> Prospect {
        self.pacings.get(&job_id).map(|pacing| pacing.prospect).unwrap_or_default()
    }

    /// Whether a job keeps to the devices that are chosen for it. A job with a new deadline does so
    /// until it has been planned.
    pub fn is_paced(&self, job_id: JobId) -> bool {
        self.pacings.get(&job_id).is_some_and(|pacing| pacing.is_paced)
    }

    /// When a job's last block should be in, if it keeps to a plan for its deadline.
    pub fn planned_end(&self, job_id: JobId) -> Option<Duration> {
        let due = self.jobs.get(&job_id)?.due?;
        (self.prospect(job_id) == Prospect::OnTime).then(|| due.aim())
    }

    pub fn set_caps(&mut self, caps: Caps, now: Duration) {
        if self.caps != caps {
            self.caps = caps;
            self.next_plan = Some(now);
        }
    }

    pub fn set_site(&mut self, host: HostId, site: Option<SiteId>, moment: Moment) {
        match site {
            Some(site) => self.sites.insert(host, site),
            None => self.sites.remove(&host),
        };
        self.replan_soon(moment);
    }

    /// The server has restarted, and devices may still hold permits that it knows nothing of.
    pub fn on_restart(&mut self, now: Duration) {
        self.old_permits_end = now + self.notice;
    }

    pub fn open_job(&mut self, job_id: JobId, now: Duration) {
        let job = JobPower { opened_at: now, due: None, efficiency: Efficiency::default() };
        self.jobs.insert(job_id, job);
    }

    pub fn set_deadline(&mut self, job_id: JobId, due: Option<Due>, moment: Moment) {
        let Some(job) = self.jobs.get_mut(&job_id) else { return };
        if let Some(old) = std::mem::replace(&mut job.due, due) {
            self.deadlines.remove(&(old, job_id));
            self.pacings.remove(&job_id);
            self.next_plan = Some(moment.now);
        }
        if let Some(due) = due {
            self.deadlines.insert((due, job_id));
            self.pacings.insert(job_id, Pacing { prospect: Prospect::Unknown, is_paced: true });
        }
        self.replan_soon(moment);
    }

    /// Forgets a job, but keeps what it has shown about the grid's load and the devices' efficiency.
    pub fn close_job(&mut self, job_id: JobId, moment: Moment) {
        self.set_deadline(job_id, None, moment);
        let Some(JobPower { opened_at, efficiency, .. }) = self.jobs.remove(&job_id) else {
            return;
        };
        self.load_forecast.on_job(moment.now, efficiency.seconds(moment.now - opened_at));
        if let Some(usual) = efficiency.usual_cost() {
            self.relative_costs.extend(efficiency.costs().map(|(id, cost)| (id, cost / usual)));
        }
    }

    pub fn on_join(&mut self, moment: Moment) {
        self.load_forecast.count(moment.now, moment.devices + 1);
        self.replan_soon(moment);
    }

    /// Forgets a device. Its reservation stays until that runs out.
    pub fn on_leave(&mut self, id: DeviceId, moment: Moment) {
        self.devices.remove(&id);
        self.load_forecast.count(moment.now, moment.devices);
        self.replan_soon(moment);
    }

    pub fn next_plan(&self) -> Option<Duration> {
        self.next_plan
    }

    pub fn is_plan_due(&self, now: Duration) -> bool {
        self.next_plan.is_some_and(|due| due <= now)
    }

    /// Asks for a plan as soon as the spacing of plans allows.
    pub fn replan_soon(&mut self, moment: Moment) {
        self.replan_at(moment.now, moment);
    }

    /// Asks for a plan at `time`, or as soon after that as the spacing of plans allows.
    fn replan_at(&mut self, time: Duration, moment: Moment) {
        if self.is_on() {
            let after_last = self.planned_at.map(|last| last + moment.plan_spacing(PLAN_SOONEST));
            let time = after_last.unwrap_or(moment.now).max(time);
            self.next_plan = Some(self.next_plan.map_or(time, |due| due.min(time)));
        }
    }
}
