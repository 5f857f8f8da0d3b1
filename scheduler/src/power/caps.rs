//! The most that the grid and its sites may draw, over time.

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_common::SiteId;

/// Watts from each time on, by the scheduler's clock and in order. Before the first there is no cap, and an
/// infinite one is none.
pub type Steps = Vec<(Duration, f64)>;

/// Every cap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Caps {
    /// For all hosts together.
    pub grid: Option<Steps>,
    /// For those of each site.
    pub sites: BTreeMap<SiteId, Steps>,
}

impl Caps {
    pub(crate) fn is_empty(&self) -> bool {
        self.grid.is_none() && self.sites.is_empty()
    }

    /// Whether a host of this site is under any, at any time.
    pub(crate) fn cover(&self, site: Option<SiteId>) -> bool {
        self.grid.is_some() || site.is_some_and(|site| self.sites.contains_key(&site))
    }

    /// What may be drawn all the way from one time to another.
    pub fn room(&self, from: Duration, to: Duration) -> Room {
        Room {
            grid: self.grid.as_ref().map_or(f64::INFINITY, |steps| least(steps, from, to)),
            sites: self.sites.iter().map(|(&site, steps)| (site, least(steps, from, to))).collect(),
        }
    }
}

/// The lowest of the steps between two times.
pub fn least(steps: &Steps, from: Duration, to: Duration) -> f64 {
    let [begun, ended] = [from, to].map(|time| steps.partition_point(|step| step.0 <= time));
    let during = &steps[begun.saturating_sub(1)..ended];
    during.iter().fold(f64::INFINITY, |least, step| least.min(step.1))
}

/// The watts that are left at each level.
#[derive(Clone, PartialEq)]
pub struct Room {
    grid: f64,
    sites: BTreeMap<SiteId, f64>,
}

impl Default for Room {
    fn default() -> Self {
        Self { grid: f64::INFINITY, sites: BTreeMap::new() }
    }
}

impl Room {
    /// For a host of this site.
    pub fn left(&self, site: Option<SiteId>) -> f64 {
        site.and_then(|site| self.sites.get(&site)).map_or(self.grid, |left| left.min(self.grid))
    }

    /// A negative amount is given back.
    pub fn take(&mut self, site: Option<SiteId>, watts: f64) {
        self.grid -= watts;
        site.and_then(|site| self.sites.get_mut(&site)).into_iter().for_each(|left| *left -= watts);
    }
}
