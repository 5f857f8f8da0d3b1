//! Whether a device works at all: the power budget. It is off unless there is a cap or a deadline.
//!
//! A `plan` posts each device an allowance under the caps, and perhaps a deadline to work for. `duties` carries
//! that out as devices call, within the `reservations` that others still hold.

mod caps;
mod deadlines;
mod duties;
mod grants;
mod load_forecast;
mod model;
mod plan;
mod reservations;
mod selection;
mod survey;
mod yields;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlegrid_api::Prospect;
use idlegrid_common::{DeviceId, HostId, JobId, SiteId};

pub use self::caps::{Caps, Room, Steps, least as least_cap};
pub use self::deadlines::Due;
pub(crate) use self::duties::Supply;
use self::grants::Allowance;
use self::load_forecast::LoadForecast;
pub use self::model::{Unit, least_energy};
use self::reservations::Reservations;
use self::selection::Verdict;
pub(crate) use self::yields::Yields;
use crate::Scheduler;

/// A plan is made this often, and this soon after news;
const PLAN_EVERY: Duration = Duration::from_secs(1);
const PLAN_SOONEST: Duration = Duration::from_millis(50);
/// but on a large fleet only once in this time for each device.
const PLAN_SPACING: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(crate) struct Power {
    caps: Caps,
    sites: BTreeMap<HostId, SiteId>,
    /// The deadlines of open rounds, the earliest first.
    dues: BTreeSet<(Due, JobId)>,
    verdicts: BTreeMap<JobId, Verdict>,
    reservations: Reservations,
    load_forecast: LoadForecast,
    /// Each device's joules for a block of its latest job, over the median's. It is where the next job starts.
    relative_costs: BTreeMap<DeviceId, f64>,
    /// Until then, devices may be drawing on the word of the server's last run.
    quiet_until: Duration,
    /// The watts that the plan comes to.
    budget: f64,
    planned_at: Option<Duration>,
    pub plan_at: Option<Duration>,
}

impl Power {
    fn is_on(&self) -> bool {
        !self.caps.is_empty() || !self.dues.is_empty()
    }

    fn site(&self, host: HostId) -> Option<SiteId> {
        self.sites.get(&host).copied()
    }
}

/// A device's part in the plan.
#[derive(Clone, Copy, Default)]
pub(crate) struct Posting {
    /// `None` if no job wanted it, or it was silent, or it has come since.
    allowance: Option<Allowance>,
    /// The job with a deadline that it works for.
    round: Option<JobId>,
    /// The share of its time that jobs want, and whether one of them runs flat out.
    duty: f64,
    is_hurried: bool,
    stands_by: bool,
    /// If there is work for it, the seconds that a block should take it; 0 if nobody can tell.
    block_time: Option<f64>,
}

/// Why the budget leaves a device idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spared {
    /// More efficient devices take up a cap.
    ByCap,
    /// More efficient devices are enough for the deadlines.
    ToSaveEnergy,
}

impl Posting {
    pub fn spared(&self) -> Option<Spared> {
        match self.allowance?.duty {
            0.0 => Some(Spared::ByCap),
            _ => (self.duty == 0.0).then_some(Spared::ToSaveEnergy),
        }
    }
}

impl Scheduler {
    /// The watts that devices are planned to draw, while there is a cap or a deadline.
    pub fn power_budget(&self) -> Option<f64> {
        self.power.is_on().then_some(self.power.budget)
    }

    /// The site that a host was last said to be in.
    pub fn site(&self, host: HostId) -> Option<SiteId> {
        self.power.site(host)
    }

    /// How an open round stands to its deadline.
    pub fn prospect(&self, job_id: JobId) -> Prospect {
        self.power.verdicts.get(&job_id).map(|verdict| verdict.prospect).unwrap_or_default()
    }

    /// Whether some job wants devices, and the caps leave room for none.
    pub fn is_capped_out(&self) -> bool {
        let mut wanted =
            self.devices.values().filter_map(|it| it.power.posting.allowance).peekable();
        !self.power.caps.is_empty()
            && self.power.budget == 0.0
            && wanted.peek().is_some()
            && wanted.all(|it| it.duty == 0.0)
    }

    /// Whether a round keeps to the devices that are posted to it. A new one does until it has been planned.
    pub(crate) fn is_paced(&self, job_id: JobId) -> bool {
        self.power.verdicts.get(&job_id).is_some_and(|verdict| verdict.is_paced)
    }

    /// How long before a cap falls devices are told.
    fn notice(&self) -> Duration {
        2 * self.timing.heartbeat
    }

    /// Those of the latest [`Event::Capped`](crate::Event::Capped).
    pub fn caps(&self) -> &Caps {
        &self.power.caps
    }

    pub(crate) fn on_caps(&mut self, caps: Caps) {
        if self.power.caps != caps {
            self.power.caps = caps;
            self.power.plan_at = Some(self.now);
        }
    }

    pub(crate) fn on_site(&mut self, host: HostId, site: Option<SiteId>) {
        match site {
            Some(site) => self.power.sites.insert(host, site),
            None => self.power.sites.remove(&host),
        };
        self.replan_soon();
    }

    pub(crate) fn on_resumed(&mut self) {
        self.power.quiet_until = self.now + self.notice();
    }

    pub(crate) fn set_due(&mut self, job_id: JobId, due: Option<Due>) {
        let Some(round) = self.rounds.get_mut(&job_id) else { return };
        if let Some(old) = std::mem::replace(&mut round.due, due) {
            self.power.dues.remove(&(old, job_id));
            self.power.verdicts.remove(&job_id);
            self.power.plan_at = Some(self.now);
        }
        if let Some(due) = due {
            self.power.dues.insert((due, job_id));
            self.power
                .verdicts
                .insert(job_id, Verdict { prospect: Prospect::Unknown, is_paced: true });
        }
        self.replan_soon();
    }

    /// Keeps what a round that is about to be closed has shown.
    pub(crate) fn retire(&mut self, job_id: JobId) {
        self.set_due(job_id, None);
        let Some(round) = self.rounds.get(&job_id) else { return };
        let yields = &round.yields;
        self.power.load_forecast.on_job(self.now, yields.seconds(self.now - round.opened_at));
        if let Some(usual) = yields.usual_cost() {
            self.power.relative_costs.extend(yields.costs().map(|(id, cost)| (id, cost / usual)));
        }
    }

    /// A device has come or gone.
    pub(crate) fn on_fleet_change(&mut self, online: u64) {
        self.power.load_forecast.count(self.now, online);
        self.replan_soon();
    }

    pub(crate) fn replan_soon(&mut self) {
        self.replan_by(self.now);
    }

    fn replan_by(&mut self, time: Duration) {
        if self.power.is_on() {
            let soonest = self
                .power
                .planned_at
                .map_or(self.now, |last| last + self.plan_spacing(PLAN_SOONEST))
                .max(time);
            self.power.plan_at = Some(self.power.plan_at.map_or(soonest, |due| due.min(soonest)));
        }
    }

    /// Makes a plan if one is due, and returns whether it did.
    pub(crate) fn plan_power_if_due(&mut self) -> bool {
        if self.power.plan_at.take_if(|due| *due <= self.now).is_none() {
            return false;
        }
        self.power.planned_at = Some(self.now);
        self.power.load_forecast.count(self.now, self.devices.len() as u64);
        if self.power.is_on() && !self.rounds.is_empty() && !self.devices.is_empty() {
            self.power.plan_at = Some(self.now + self.plan_spacing(PLAN_EVERY));
        }
        self.plan_power();
        true
    }

    fn plan_spacing(&self, least: Duration) -> Duration {
        least.max(PLAN_SPACING.saturating_mul(self.devices.len().try_into().unwrap_or(u32::MAX)))
    }
}
