//! The Prometheus metrics.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use idlegrid_api::Load;
use idlegrid_api::spec::SiteName;
use idlegrid_common::protocol::Source;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::store::Joules;

type Labels<const N: usize> = [(&'static str, String); N];
type Watts = Gauge<f64, AtomicU64>;

const SYNC_CALL: (&str, &str, u16) = ("POST", "/api/v1/agent/sync", 200);

/// Counters are increased as things happen. Gauges are set just before they are read.
pub struct Metrics {
    registry: Registry,
    calls: Family<Labels<3>, Counter>,
    call_seconds: Family<Labels<2>, Histogram>,
    /// The series of an agent's successful `sync`, which nearly all calls are. It saves looking them up.
    sync_series: (Counter, Histogram),
    pub leases_granted: Counter,
    pub devices_expired: Counter,
    pub blocks_accepted: Counter,
    pub blocks_repeated: Counter,
    pub jobs: Family<Labels<1>, Gauge>,
    pub hosts: Family<Labels<1>, Gauge>,
    pub storage: Family<Labels<1>, Gauge>,
    pub devices: Gauge,
    pub commit_queue: Gauge,
    power: Family<Labels<2>, Watts>,
    caps: Family<Labels<1>, Watts>,
    budget: Family<Labels<0>, Watts>,
    energy: Family<Labels<1>, Counter<f64, AtomicU64>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("idlegrid");
        macro_rules! registered {
            ($name:literal, $help:literal, $metric:expr) => {{
                let metric = $metric;
                registry.register($name, $help, metric.clone());
                metric
            }};
        }
        let seconds = Family::<Labels<2>, Histogram>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.001, 4.0, 9))
        });
        let gauges = Family::<Labels<1>, Gauge>::default;
        let calls = Family::default();
        Self {
            sync_series: series(&calls, &seconds, SYNC_CALL),
            calls: registered!("http_requests", "Calls that were answered", calls),
            call_seconds: registered!(
                "http_request_duration_seconds",
                "The time until a reply began, with any wait for work",
                seconds
            ),
            leases_granted: registered!(
                "leases_granted",
                "Chunks that were lent to devices",
                <Counter>::default()
            ),
            devices_expired: registered!(
                "devices_expired",
                "Devices that fell silent with a lease",
                <Counter>::default()
            ),
            blocks_accepted: registered!(
                "blocks_accepted",
                "Blocks whose first result was stored",
                <Counter>::default()
            ),
            blocks_repeated: registered!(
                "blocks_repeated",
                "Further results of blocks: checks and copies",
                <Counter>::default()
            ),
            jobs: registered!("jobs", "Jobs by state", gauges()),
            hosts: registered!("hosts", "Hosts by state", gauges()),
            storage: registered!("storage_bytes", "What is stored, and what is free", gauges()),
            devices: registered!(
                "devices",
                "Devices that are working or waiting",
                <Gauge>::default()
            ),
            commit_queue: registered!(
                "commit_queue",
                "Calls whose results wait to be stored",
                <Gauge>::default()
            ),
            power: registered!(
                "power_watts",
                "What each site draws, by how that is known",
                Family::<Labels<2>, Watts>::default()
            ),
            caps: registered!(
                "power_cap_watts",
                "The cap of each site, and with no site of the grid",
                Family::<Labels<1>, Watts>::default()
            ),
            budget: registered!(
                "power_budget_watts",
                "What the scheduler plans for",
                Family::<Labels<0>, Watts>::default()
            ),
            energy: registered!(
                "energy_joules",
                "What has been drawn, by how that is known",
                Family::<Labels<1>, Counter<f64, AtomicU64>>::default()
            ),
            registry,
        }
    }
}

/// The series that count and time the calls with this method, route and status.
fn series(
    calls: &Family<Labels<3>, Counter>,
    seconds: &Family<Labels<2>, Histogram>,
    (method, route, status): (&str, &str, u16),
) -> (Counter, Histogram) {
    let [method, route] = [("method", method.to_owned()), ("route", route.to_owned())];
    let labels = [method.clone(), route.clone(), ("status", status.to_string())];
    (calls.get_or_create_owned(&labels), seconds.get_or_create_owned(&[method, route]))
}

impl Metrics {
    pub fn on_call(&self, method: &str, route: &str, status: u16, time: Duration) {
        let record = |(count, seconds): &(Counter, Histogram)| {
            count.inc();
            seconds.observe(time.as_secs_f64());
        };
        match (method, route, status) {
            SYNC_CALL => record(&self.sync_series),
            call => record(&series(&self.calls, &self.call_seconds, call)),
        }
    }

    /// Sets the metrics of power and energy. The empty site stands for the hosts that have no site, and among the
    /// caps for the whole grid.
    pub fn set_power(
        &self,
        mut grid: Load,
        sites: BTreeMap<SiteName, Load>,
        budget: Option<f64>,
        total: Joules,
    ) {
        self.power.clear();
        self.caps.clear();
        self.budget.clear();
        let set = |site: String, load: &Load| {
            // The library does not escape a label's value.
            let site = ("site", site.replace('\\', "\\\\").replace('"', "\\\""));
            for source in Source::ALL {
                let watts = load.sources.get(&source).map_or(0.0, |watts| watts.max(0.0));
                self.power
                    .get_or_create(&[site.clone(), ("source", source.to_string())])
                    .set(watts);
            }
            if let Some(watts) = load.cap {
                self.caps.get_or_create(&[site]).set(watts);
            }
        };
        for (site, load) in sites {
            set(site.into(), &load);
            for (&source, watts) in &load.sources {
                *grid.sources.entry(source).or_default() -= watts;
            }
        }
        set(String::new(), &grid);
        if let Some(watts) = budget {
            self.budget.get_or_create(&[]).set(watts);
        }
        for (source, joules) in Source::ALL.into_iter().zip(total.0) {
            let counter = self.energy.get_or_create(&[("source", source.to_string())]);
            counter.inc_by((joules - counter.get()).max(0.0));
        }
    }

    /// All metrics, in the OpenMetrics format.
    pub fn text(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        encode(&mut text, &self.registry).map(|()| text)
    }
}
