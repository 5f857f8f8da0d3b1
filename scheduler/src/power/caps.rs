//! The most that the grid and its sites may draw, over time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use idlegrid_common::SiteId;

use crate::CapScope;

/// A cap over time: the watts from each time on, in order, by the scheduler's clock. There is no
/// cap before the first step, or during an infinite one.
pub type Steps = Vec<(Duration, f64)>;

/// All the caps on power.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Caps {
    /// The cap on all hosts together.
    pub grid: Option<Steps>,
    /// The cap on each site's hosts.
    pub sites: BTreeMap<SiteId, Steps>,
}

impl Caps {
    pub(crate) fn is_empty(&self) -> bool {
        self.grid.is_none() && self.sites.is_empty()
    }

    /// Whether a host of this site is under any cap, at any time.
    pub(crate) fn cover(&self, site: Option<SiteId>) -> bool {
        self.grid.is_some() || site.is_some_and(|site| self.sites.contains_key(&site))
    }

    /// The caps that may leave no room for a host of this site during `span`.
    pub(crate) fn scope(&self, site: Option<SiteId>, span: Range<Duration>) -> CapScope {
        let least = |steps: Option<&Steps>| {
            steps.map_or(f64::INFINITY, |steps| least_cap(steps, span.start, span.end))
        };
        let grid = least(self.grid.as_ref());
        let site = least(site.and_then(|site| self.sites.get(&site)));
        if site.is_infinite() || grid == 0.0 {
            CapScope::Grid
        } else if grid.is_infinite() || site == 0.0 {
            CapScope::Site
        } else {
            CapScope::Both
        }
    }

    /// The watts that may be drawn throughout the time from `from` to `to`.
    pub fn room(&self, from: Duration, to: Duration) -> Room {
        Room {
            grid: self.grid.as_ref().map_or(f64::INFINITY, |steps| least_cap(steps, from, to)),
            sites: self
                .sites
                .iter()
                .map(|(&site, steps)| (site, least_cap(steps, from, to)))
                .collect(),
        }
    }
}

/// The lowest value of a cap between two times.
pub fn least_cap(steps: &Steps, from: Duration, to: Duration) -> f64 {
    let [begun, ended] = [from, to].map(|time| steps.partition_point(|step| step.0 <= time));
    let during = &steps[begun.saturating_sub(1)..ended];
    during.iter().fold(f64::INFINITY, |least, step| least.min(step.1))
}

/// The watts that are left under the grid's cap, and under each site's.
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
    /// The watts that are left for a host of this site.
    pub fn left(&self, site: Option<SiteId>) -> f64 {
        site.and_then(|site| self.sites.get(&site)).map_or(self.grid, |left| left.min(self.grid))
    }

    /// Takes watts for a host of this site. A negative amount is given back.
    pub fn take(&mut self, site: Option<SiteId>, watts: f64) {
        self.grid -= watts;
        if let Some(left) = site.and_then(|site| self.sites.get_mut(&site)) {
            *left -= watts;
        }
    }
}
