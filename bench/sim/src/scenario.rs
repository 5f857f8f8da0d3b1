//! One job on one fleet, as a scenario file describes it.

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_api::spec::SiteName;
use idlegrid_common::{BlockId, MAX_BLOCKS};
use serde::Deserialize;

use crate::power::CapSpec;
use crate::workload::{Plate, SlicedInput, Tree};

const MAX_ITERATIONS: u64 = 1_000_000_000_000_000;
const MAX_HOSTS: usize = 1_000_000;
const MAX_ROUND_TRIP: f64 = 10.0;
/// On a slower link, a single call could outlast its leases.
const MIN_BANDWIDTH: f64 = 1e5;
/// No time in a scenario, and no run of one, is longer than this many seconds.
pub(crate) const HORIZON: f64 = 1e9;
const SPEEDS: (f64, f64) = (1e-9, 1e12);

/// What is wrong with a scenario, or why it cannot be run to its end.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ScenarioError(pub(crate) String);

/// A job that is submitted at time 0, and the fleet that it meets.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Scenario {
    /// The length of the loop.
    #[serde(deserialize_with = "idlegrid_api::spec::whole_number")]
    pub iterations: u64,
    /// At speed 1, iteration `i` takes `cost[i * cost.len() / iterations]` seconds.
    pub cost: Vec<f64>,
    /// The hosts. Each has one device.
    pub hosts: Vec<HostSpec>,
    /// Whether each iteration is a task, which a host that yields suspends.
    #[serde(default)]
    pub tasks: bool,
    /// The speed at which the server computes blocks itself. Without it, the server cannot.
    #[serde(default)]
    pub server_speed: Option<f64>,
    /// The inputs of which an iteration needs one slice.
    #[serde(default)]
    pub slices: Vec<SlicedInput>,
    /// Present if the job is stepped.
    pub plate: Option<Plate>,
    /// Present if the job is spawning.
    pub tree: Option<Tree>,
    /// The same job was also submitted this many seconds before, to the hosts whose first window
    /// starts at 0.
    pub earlier: Option<f64>,
    /// By when the job is wanted, with the least energy.
    pub deadline: Option<f64>,
    /// The most power that all hosts together may draw.
    pub cap: Option<CapSpec>,
    /// The most power that each site's hosts may draw, by the site's name.
    #[serde(default)]
    pub sites: BTreeMap<SiteName, CapSpec>,
}

/// One host of a scenario.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct HostSpec {
    /// Its relative speed.
    pub speed: f64,
    /// The seconds that a call's round trip takes, half each way.
    pub rtt: f64,
    /// The bytes a second that its link carries each way. Without it, transfers take no time.
    pub bandwidth: Option<f64>,
    /// The bytes of slices that it caches. Without it, the cache has no limit.
    pub cache: Option<f64>,
    /// When it can work, in order.
    pub online: Vec<Window>,
    /// From each time on, it runs at that share of its speed. At 0 it still calls, but makes no
    /// progress.
    #[serde(default)]
    pub slowdowns: Vec<(f64, f64)>,
    /// The number of the volunteer who lends it. Without it, the host is trusted.
    #[serde(default)]
    pub volunteer: Option<u64>,
    /// How many of its blocks earlier jobs have confirmed.
    #[serde(default)]
    pub passed: u64,
    /// The share of its blocks that it gets wrong.
    #[serde(default)]
    pub spoils: f64,
    /// The time from which it gets blocks wrong.
    #[serde(default)]
    pub spoils_from: f64,
    /// The watts that it draws while it computes, as its agent declares them.
    pub watts: Option<f64>,
    /// The site whose cap it counts towards.
    pub site: Option<SiteName>,
}

/// A time during which a host is online: when it comes, when it goes if ever, and how it goes.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Window(pub f64, pub Option<f64>, pub Option<Departure>);

/// How a host goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Departure {
    /// Its user is back, and the agent can still report.
    Yield,
    /// Its power or network has gone, and with it all that was not reported.
    Vanish,
}

impl Scenario {
    /// Reads and checks a scenario file.
    pub fn read(json: &[u8]) -> Result<Self, ScenarioError> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let mut reader = serde_json::Deserializer::from_slice(json);
        let scenario: Self = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
            let is_at_top = error.path().iter().all(|step| step.to_string() == "?");
            ScenarioError(if is_at_top { error.inner().to_string() } else { error.to_string() })
        })?;
        reader.end().map_err(|error| ScenarioError(error.to_string()))?;
        scenario.check().map_err(ScenarioError)?;
        Ok(scenario)
    }

    fn check(&self) -> Result<(), String> {
        require((1..=MAX_ITERATIONS).contains(&self.iterations), || {
            format!("iterations: must be from 1 to {MAX_ITERATIONS:e}")
        })?;
        require((1..=MAX_HOSTS).contains(&self.hosts.len()), || {
            format!("hosts: there must be from 1 to {MAX_HOSTS}")
        })?;
        self.check_workload()?;
        self.check_power()?;
        let is_sound = !self.cost.is_empty() && self.cost.iter().all(|&cost| cost >= 0.0);
        require(is_sound && self.work() > 0.0, || {
            "cost: must list seconds that are not negative, and not all 0".into()
        })?;
        require(
            self.server_speed.is_none_or(|speed| (SPEEDS.0..=SPEEDS.1).contains(&speed)),
            || format!("server_speed: must be from {:e} to {:e}", SPEEDS.0, SPEEDS.1),
        )?;
        for (index, host) in self.hosts.iter().enumerate() {
            host.check().map_err(|problem| format!("hosts[{index}].{problem}"))?;
        }
        require(self.offered(HORIZON) >= self.work(), || {
            format!("the hosts are not online for long enough to finish within {HORIZON:e} s")
        })
    }

    /// The seconds that the whole loop takes at speed 1.
    pub fn work(&self) -> f64 {
        Profile::new(self).before(self.iterations) * self.passes()
    }

    /// When the fleet's summed capacity first equals the loop's cost. No schedule beats it.
    pub fn ideal(&self) -> f64 {
        let work = self.work();
        let mut low = 0.0;
        let mut high = HORIZON;
        for _ in 0..80 {
            let middle = f64::midpoint(low, high);
            (low, high) = if self.offered(middle) < work { (middle, high) } else { (low, middle) };
        }
        high
    }

    fn offered(&self, until: f64) -> f64 {
        let windows = self.hosts.iter().flat_map(|host| host.online.iter().map(move |w| (host, w)));
        windows.map(|(host, w)| host.capacity(w.0, w.1.unwrap_or(until).min(until))).sum()
    }
}

pub(crate) fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem()) }
}

impl HostSpec {
    fn check(&self) -> Result<(), String> {
        let (slowest, fastest) = SPEEDS;
        require((slowest..=fastest).contains(&self.speed), || {
            format!("speed: must be from {slowest:e} to {fastest:e}")
        })?;
        require((0.0..=MAX_ROUND_TRIP).contains(&self.rtt), || {
            format!("rtt: must be from 0 to {MAX_ROUND_TRIP} s")
        })?;
        require(self.bandwidth.is_none_or(|bandwidth| bandwidth >= MIN_BANDWIDTH), || {
            format!("bandwidth: must be at least {MIN_BANDWIDTH} bytes a second")
        })?;
        require(self.cache.is_none_or(|bytes| bytes >= 0.0), || "cache: must be from 0".into())?;
        require((0.0..=1.0).contains(&self.spoils), || "spoils: must be from 0 to 1".into())?;
        let in_order = |times: Vec<f64>| times.is_sorted() && times.iter().all(|&time| time >= 0.0);
        let edges = self.online.iter().flat_map(|w| [w.0, w.1.unwrap_or(f64::INFINITY)]);
        require(in_order(edges.collect()), || {
            "online: times must start at 0 or later, and windows must be in order".into()
        })?;
        require(self.online.iter().all(|w| w.1.is_none() || w.2.is_some()), || {
            "online: a window that ends must say how, \"yield\" or \"vanish\"".into()
        })?;
        let (times, shares): (Vec<f64>, Vec<f64>) = self.slowdowns.iter().copied().unzip();
        require(in_order(times) && shares.iter().all(|share| (0.0..=1.0).contains(share)), || {
            "slowdowns: times must be in order, and shares from 0 to 1".into()
        })
    }

    /// The host's periods of constant speed from `start` on, each as its beginning, end and speed.
    fn speeds(&self, start: f64) -> impl Iterator<Item = (f64, f64, f64)> {
        let changes = || self.slowdowns.iter().copied();
        let ends = changes().map(|(time, _)| time).chain([f64::INFINITY]);
        let stretches = [(0.0, 1.0)].into_iter().chain(changes()).zip(ends);
        stretches
            .filter(move |&(_, end)| end > start)
            .map(move |((from, share), end)| (from.max(start), end, share * self.speed))
    }

    /// The work that it can do between two times.
    pub(crate) fn capacity(&self, start: f64, end: f64) -> f64 {
        self.speeds(start).map(|(from, to, speed)| speed * (to.min(end) - from).max(0.0)).sum()
    }

    /// How long `work` takes from `start`. The result is at most twice the horizon.
    pub(crate) fn time_for(&self, start: f64, mut work: f64) -> Duration {
        let ending = self.speeds(start).find_map(|(from, to, speed)| {
            let taken = work / speed;
            work -= speed * (to - from);
            (from + taken <= to).then_some(from - start + taken)
        });
        Duration::from_nanos((ending.unwrap_or(f64::MAX).min(2.0 * HORIZON) * 1e9).ceil() as u64)
    }
}

/// The true costs of a scenario's blocks.
pub(crate) struct Profile<'a> {
    scenario: &'a Scenario,
    /// The cost of the iterations before each entry of `cost` begins.
    sums: Vec<f64>,
    /// As in any job, a very long loop has several iterations in a block.
    iterations_per_block: u64,
}

impl<'a> Profile<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let iterations_per_block = scenario.iterations.div_ceil(MAX_BLOCKS);
        let mut profile = Self { scenario, sums: vec![0.0], iterations_per_block };
        for (entry, cost) in scenario.cost.iter().enumerate() {
            let count = profile.first_of(entry + 1) - profile.first_of(entry);
            profile.sums.push(profile.sums[entry] + cost * count as f64);
        }
        profile
    }

    pub fn blocks(&self) -> u64 {
        self.scenario.iterations.div_ceil(self.iterations_per_block)
    }

    pub fn cost(&self, BlockId(block): BlockId) -> f64 {
        if self.iterations_per_block == 1 {
            return self.scenario.cost[self.entry_of(block)];
        }
        let [start, end] = [block, block + 1].map(|block| block * self.iterations_per_block);
        self.before(end.min(self.scenario.iterations)) - self.before(start)
    }

    fn before(&self, iteration: u64) -> f64 {
        let entry = self.entry_of(iteration);
        let each = self.scenario.cost.get(entry).unwrap_or(&0.0);
        self.sums[entry] + each * (iteration - self.first_of(entry)) as f64
    }

    fn entry_of(&self, iteration: u64) -> usize {
        let Scenario { iterations, cost, .. } = self.scenario;
        (u128::from(iteration) * cost.len() as u128 / u128::from(*iterations)) as usize
    }

    fn first_of(&self, entry: usize) -> u64 {
        let Scenario { iterations, cost, .. } = self.scenario;
        (entry as u128 * u128::from(*iterations)).div_ceil(cost.len() as u128) as u64
    }
}
