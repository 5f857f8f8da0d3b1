//! What the grid draws, against its caps and its budget, and what the energy costs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::spec::SiteName;
use idlegrid_api::{Account, Load, PowerPoint, PowerStatus, RecentPower};
use idlegrid_common::AccountId;
use idlegrid_common::protocol::WINDOW;

use super::chart::{self, CHART_POINTS};
use crate::dispatch::{Dispatcher, PowerCaps};
use crate::store::{Joules, PowerStep, Store};
use crate::telemetry::{RECENT_SPAN, Recorder, cap_at};

/// The most sites whose recent power is given.
const SITES_CHARTED: usize = 12;

pub struct PowerView {
    pub store: Arc<Store>,
    pub dispatcher: Arc<Dispatcher>,
    pub power_caps: Arc<PowerCaps>,
    pub recorder: Arc<Recorder>,
}

impl PowerView {
    /// Adds the cost and the CO2 of an account's energy.
    pub fn with_rates(&self, account: Account) -> Account {
        Account { energy: account.energy.priced(&self.power_caps.settings()), ..account }
    }

    /// Reads an account that is known to exist, and adds the cost and the CO2 of its energy.
    pub async fn account_with_rates(&self, id: AccountId) -> Result<Account> {
        Ok(self.with_rates(self.store.account(id).await?))
    }

    /// The present loads, with the history of about the last `span`.
    pub async fn status(&self, span: Duration) -> Result<PowerStatus> {
        let (start_ms, step_ms) = chart::axis(span, self.dispatcher.timing().heartbeat);
        let (grid, mut sites) = self.loads();
        for site in self.store.sites().await? {
            sites.entry(site).or_default();
        }
        let _paused = self.recorder.pause().await;
        let stored = self.store.power(start_ms, step_ms).await?;
        let rates = self.power_caps.settings();
        let state = self.dispatcher.state();
        let unstored = state.telemetry.meter.unstored_steps.range(start_ms..);
        let unstored = unstored.map(|(at, &step)| ((at - start_ms) / step_ms, step));
        let mut history = vec![PowerPoint::default(); CHART_POINTS as usize];
        let mut total = Joules::default();
        for (at, PowerStep { joules, budget, cap }) in stored.into_iter().chain(unstored) {
            let Some(point) = history.get_mut(at as usize) else { continue };
            let watts = point.watts + joules.total() * 1e3 / step_ms as f64;
            *point = PowerPoint { watts, budget: point.budget.or(budget), cap: point.cap.or(cap) };
            total += joules;
        }
        let capped = sites.iter_mut().filter(|(_, load)| load.cap.is_some());
        let charted = capped.filter_map(|(site, load)| {
            Some((load, self.recent_power(state.telemetry.meter.recent.get(&Some(site.clone()))?)?))
        });
        for (load, recent) in charted.take(SITES_CHARTED) {
            load.recent = Some(recent);
        }
        let budget = state.scheduler.power_budget();
        let energy = total.energy().priced(&rates);
        Ok(PowerStatus { grid, sites, budget, start_ms, step_ms, history, energy })
    }

    /// A site's latest time steps as a chart's points; `None` if it has drawn nothing in them.
    fn recent_power(&self, steps: &BTreeMap<u64, Joules>) -> Option<RecentPower> {
        let (start_ms, step_ms) = chart::axis(RECENT_SPAN, self.dispatcher.timing().heartbeat);
        let mean = |point| {
            let start = start_ms + point * step_ms;
            let joules = steps.range(start..start + step_ms).map(|(_, joules)| joules.total());
            joules.fold(0.0, |sum, more| sum + more) * 1e3 / step_ms as f64
        };
        let watts: Vec<_> = (0..CHART_POINTS).map(mean).collect();
        watts.iter().any(|&watts| watts > 0.0).then_some(RecentPower { start_ms, step_ms, watts })
    }

    /// The mean load over the latest window: of the whole grid, and of each site.
    pub(super) fn loads(&self) -> (Load, BTreeMap<SiteName, Load>) {
        let settings = self.power_caps.settings();
        let state = self.dispatcher.state();
        let recent = &state.telemetry.meter.recent;
        let caps = state.scheduler.caps();
        let now = self.dispatcher.now();
        let end = chart::reported_until_ms(self.dispatcher.timing().heartbeat);
        let window = end.saturating_sub(WINDOW.as_millis() as u64)..end;
        let load = |site: Option<&SiteName>| {
            let mut joules = Joules::default();
            let counted = recent.iter().filter(|(own, _)| site.is_none() || own.as_ref() == site);
            for (_, more) in counted.flat_map(|(_, steps)| steps.range(window.clone())) {
                joules += *more;
            }
            let watts = joules.times(1.0 / WINDOW.as_secs_f64());
            let steps = site.map_or(caps.grid.as_ref(), |site| caps.sites.get(&site.id()));
            Load {
                watts: watts.total(),
                sources: watts.parts().collect(),
                cap: cap_at(steps, now),
                recent: None,
            }
        };
        let sites = recent.keys().flatten().chain(settings.sites.keys());
        (load(None), sites.map(|site| (site.clone(), load(Some(site)))).collect())
    }
}
