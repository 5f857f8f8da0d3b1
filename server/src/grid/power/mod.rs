//! Hands the scheduler the admin's caps, and shows what the grid draws.

mod book;
mod caps;
mod meter;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::spec::SiteName;
use idlegrid_api::{Account, Load, PowerPoint, PowerSettings, PowerStatus};
use idlegrid_common::AccountId;
use idlegrid_common::protocol::WINDOW;
use idlegrid_scheduler::{Event, Steps, least_cap};
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub use self::book::Book;
pub use self::meter::Meter;
use super::fleet::CHART_POINTS;
use super::{Grid, Live, to_the_end};
use crate::api_error::ApiError;
use crate::store::{Joules, PowerStep, THROUGHPUT_STEP_MS, now_ms};

/// Caps by the hour are laid out afresh this often, in case the time of day has been set.
const SCHEDULE_LIFE: Duration = Duration::from_secs(300);

impl Grid {
    pub fn power_settings(&self) -> PowerSettings {
        self.live().power_settings.clone()
    }

    /// Returns once they are durable, and the scheduler has them.
    pub async fn change_power_settings(
        self: &Arc<Self>,
        settings: PowerSettings,
    ) -> Result<(), ApiError> {
        caps::check(&settings).map_err(ApiError::Malformed)?;
        let grid = Arc::clone(self);
        Ok(to_the_end(async move {
            let _turn = grid.changes.lock().await;
            grid.store.set_power_settings(&settings).await?;
            grid.live().power_settings = settings;
            grid.apply_caps().await
        })
        .await?)
    }

    pub(super) async fn apply_caps(self: &Arc<Self>) -> Result<()> {
        let settings = self.power_settings();
        let now = Timestamp::now();
        let clock = self.epoch.elapsed();
        let caps = tokio::task::spawn_blocking(move || {
            caps::schedule(&settings, now, &TimeZone::system(), clock)
        })
        .await?;
        let mut live = self.live();
        self.handle(&mut live, Event::Capped(caps));
        Ok(())
    }

    pub(super) async fn keep_caps(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SCHEDULE_LIFE).await;
            let _turn = self.changes.lock().await;
            if let Err(error) = self.apply_caps().await {
                tracing::warn!("cannot lay out the caps: {error:#}");
            }
        }
    }

    /// With what its energy comes to.
    pub fn with_rates(&self, account: Account) -> Account {
        Account { energy: account.energy.priced(&self.live().power_settings), ..account }
    }

    /// The same, for one that is known to exist.
    pub async fn account(&self, id: AccountId) -> Result<Account> {
        Ok(self.with_rates(self.store.account(id).await?))
    }

    /// The grid's load, and each site's.
    pub(super) fn loads(&self) -> (Load, BTreeMap<SiteName, Load>) {
        let live = self.live();
        let end = self.settled_ms();
        let now = self.epoch.elapsed();
        let window = end.saturating_sub(WINDOW.as_millis() as u64)..end;
        let load = |site: Option<&SiteName>| {
            let mut joules = Joules::default();
            let all =
                live.meter.recent.iter().filter(|(own, _)| site.is_none() || own.as_ref() == site);
            all.flat_map(|(_, steps)| steps.range(window.clone()))
                .for_each(|(_, more)| joules += *more);
            let watts = joules.times(1.0 / WINDOW.as_secs_f64());
            let steps = site.map_or(live.scheduler.caps().grid.as_ref(), |site| {
                live.scheduler.caps().sites.get(&site.id())
            });
            Load { watts: watts.total(), sources: watts.parts().collect(), cap: cap_at(steps, now) }
        };
        let sites = live.meter.recent.keys().flatten().chain(live.power_settings.sites.keys());
        (load(None), sites.map(|site| (site.clone(), load(Some(site)))).collect())
    }

    /// With the history of about the last `span`.
    pub async fn power_status(&self, span: Duration) -> Result<PowerStatus> {
        let ((start_ms, step_ms), (grid, sites)) = (self.chart_steps(span), self.loads());
        let _turn = self.noting.lock().await;
        let stored = self.store.power(start_ms, step_ms).await?;
        let live = self.live();
        let unstored =
            live.meter.steps.range(start_ms..).map(|(at, &step)| ((at - start_ms) / step_ms, step));
        let mut history = vec![PowerPoint::default(); CHART_POINTS as usize];
        let mut all = Joules::default();
        for (at, PowerStep { joules, budget, cap }) in stored.into_iter().chain(unstored) {
            let Some(point) = history.get_mut(at as usize) else { continue };
            let watts = point.watts + joules.total() * 1e3 / step_ms as f64;
            *point = PowerPoint { watts, budget: point.budget.or(budget), cap: point.cap.or(cap) };
            all += joules;
        }
        let budget = live.scheduler.power_budget();
        let energy = all.energy().priced(&live.power_settings);
        Ok(PowerStatus { grid, sites, budget, start_ms, step_ms, history, energy })
    }
}

fn cap_at(steps: Option<&Steps>, now: Duration) -> Option<f64> {
    steps.map(|steps| least_cap(steps, now, now)).filter(|watts| watts.is_finite())
}

impl Live {
    /// Notes the budget and the cap of the step that has just ended and of this one. An idle grid writes nothing.
    pub(super) fn note_budget(&mut self, now: Duration) {
        let Some(budget) = self.scheduler.power_budget().filter(|_| !self.jobs.is_empty()) else {
            return;
        };
        let start = now_ms() / THROUGHPUT_STEP_MS * THROUGHPUT_STEP_MS;
        for start in [start.saturating_sub(THROUGHPUT_STEP_MS), start] {
            let step = self.meter.steps.entry(start).or_default();
            (step.budget, step.cap) =
                (Some(budget), cap_at(self.scheduler.caps().grid.as_ref(), now));
        }
    }
}
