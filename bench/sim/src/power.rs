//! A scenario's watts, deadline and caps, and how well a run kept to them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use idlegrid_api::spec::SiteName;
use idlegrid_common::protocol::{Draw, Source, WATTS, WINDOW};
use idlegrid_common::{DeviceId, DeviceIndex, HostId};
use idlegrid_scheduler::{Caps, Steps, Unit, least_cap, least_energy};
use serde::{Deserialize, Serialize};

use crate::scenario::{HORIZON, HostSpec, Scenario, require};
use crate::trace::{Piece, Trace};

/// The flatness of the power curve is measured over this many equal bins of time.
const BINS: usize = 20;

/// A cap in a scenario.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "watts, or rows of [time, watts]")]
pub enum CapSpec {
    /// Watts, at all times.
    Steady(f64),
    /// Watts from each time on. Before the first there is no cap.
    Steps(Vec<(f64, f64)>),
}

impl CapSpec {
    fn rows(&self) -> Vec<(f64, f64)> {
        match self {
            Self::Steady(watts) => vec![(0.0, *watts)],
            Self::Steps(rows) => rows.clone(),
        }
    }

    /// The cap's steps, on a clock that shows `zero` at the scenario's time 0.
    fn steps(&self, zero: Duration) -> Steps {
        let at = |time: f64| {
            if time == 0.0 { Duration::ZERO } else { zero + Duration::from_secs_f64(time) }
        };
        self.rows().into_iter().map(|(time, watts)| (at(time), watts)).collect()
    }

    fn is_sound(&self) -> bool {
        let rows = self.rows();
        rows.is_sorted_by_key(|row| row.0)
            && rows.iter().all(|(time, watts)| (0.0..=HORIZON).contains(time) && *watts >= 0.0)
            && rows.last().is_some_and(|row| row.1 > 0.0)
    }
}

impl HostSpec {
    pub(crate) fn draw(&self) -> Draw {
        self.watts.map_or(Draw::ASSUMED, |watts| Draw::new(watts, Source::Declared))
    }

    /// The work that the host can do between two times, in seconds at its full speed.
    fn available(&self, from: f64, until: f64) -> f64 {
        let windows =
            self.online.iter().map(|it| (it.0.max(from), it.1.unwrap_or(until).min(until)));
        windows.map(|(start, end)| self.capacity(start, end)).sum::<f64>() / self.speed
    }
}

impl Scenario {
    pub(crate) fn check_power(&self) -> Result<(), String> {
        if let Some(deadline) = self.deadline {
            require(deadline > 0.0 && deadline <= HORIZON, || {
                format!("deadline: must be above 0, and at most {HORIZON:e} s")
            })?;
            self.flow().check_deadline().map_err(|error| error.to_string())?;
        }
        for (index, host) in self.hosts.iter().enumerate() {
            require(host.watts.is_none_or(|watts| (0.0..=WATTS.1).contains(&watts)), || {
                format!("hosts[{index}].watts: must be from 0 to {}", WATTS.1)
            })?;
        }
        self.levels().try_for_each(|(site, cap)| {
            require(cap.is_sound(), || {
                let key = site.map_or("cap".into(), |site| format!("sites.{site}"));
                format!("{key}: times must be in order, watts from 0, and the last above 0")
            })
        })
    }

    /// Each cap, with its site unless it is the grid's.
    fn levels(&self) -> impl Iterator<Item = (Option<&SiteName>, &CapSpec)> {
        let sites = self.sites.iter().map(|(site, cap)| (Some(site), cap));
        self.cap.iter().map(|cap| (None, cap)).chain(sites)
    }

    /// Whether the scenario has any power cap.
    pub fn has_caps(&self) -> bool {
        self.levels().next().is_some()
    }

    pub(crate) fn has_power(&self) -> bool {
        self.deadline.is_some() || self.has_caps() || self.hosts.iter().any(|it| it.watts.is_some())
    }

    pub(crate) fn caps(&self, zero: Duration) -> Caps {
        let sites = self.sites.iter().map(|(site, cap)| (site.id(), cap.steps(zero))).collect();
        Caps { grid: self.cap.as_ref().map(|cap| cap.steps(zero)), sites }
    }

    /// The most work that the hosts can do under the caps up to a time.
    fn most_work(&self, until: f64) -> f64 {
        let mut hosts: Vec<_> = self.hosts.iter().collect();
        hosts.sort_by(|a, b| (a.draw().watts / a.speed).total_cmp(&(b.draw().watts / b.speed)));
        let changes = |host: &HostSpec| {
            let edges = host.online.iter().flat_map(|it| [it.0, it.1.unwrap_or(until)]);
            edges.chain(host.slowdowns.iter().map(|it| it.0)).collect::<Vec<_>>()
        };
        let steps = self.levels().flat_map(|(_, cap)| cap.rows()).map(|row| row.0);
        let times = self.hosts.iter().flat_map(changes).chain(steps).filter(|&time| time < until);
        let mut times: Vec<_> = times.chain([0.0, until]).collect();
        times.sort_by(f64::total_cmp);
        times.dedup();
        let caps = self.caps(Duration::ZERO);
        let within = |&[start, end]: &[f64; 2]| {
            let middle = Duration::from_secs_f64(f64::midpoint(start, end));
            let mut room = caps.room(middle, middle);
            let work = |host: &&HostSpec| {
                let seconds = host.available(start, end);
                let site = host.site.as_ref().map(SiteName::id);
                let watts = host.draw().believed().watts * f64::from(seconds > 0.0);
                let granted = room.left(site).clamp(0.0, watts);
                room.take(site, granted);
                if watts > 0.0 { granted / watts * seconds * host.speed } else { 0.0 }
            };
            hosts.iter().map(work).sum::<f64>()
        };
        times.array_windows().map(within).sum()
    }
}

/// The energy and power figures of a run.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct PowerScore {
    /// Its energy, lost and repeated work included.
    pub kwh: f64,
    /// The least energy that would finish the job by its end or its deadline, whichever is later,
    /// over the energy that it used.
    pub oead: f64,
    /// The standard deviation of its power over the mean power, in 20 equal bins of time.
    pub power_variation: f64,
    /// The run's time as a share of the time to its deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub over_deadline: Option<f64>,
    /// The highest share of any cap that was drawn in any ten seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub over_cap: Option<f64>,
    /// The job's work as a share of the most that the caps allowed in its time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub of_capped_best: Option<f64>,
}

impl PowerScore {
    pub(crate) fn new(scenario: &Scenario, trace: &Trace) -> Self {
        let makespan = trace.makespan.as_secs_f64();
        let curve = Curve::of(scenario, &trace.pieces, None);
        let joules = curve.before(trace.makespan);
        let edge = |bin| curve.before(trace.makespan.mul_f64(bin as f64 / BINS as f64));
        let mean = joules / BINS as f64;
        let squares = (0..BINS).map(|bin| (edge(bin + 1) - edge(bin) - mean).powi(2));

        let window = scenario.deadline.map_or(makespan, |deadline| deadline.max(makespan));
        let unit = |(number, host): (u64, &HostSpec)| {
            let id = DeviceId { host: HostId(number), index: DeviceIndex(0) };
            Unit { id, rate: host.speed, watts: host.draw().watts, awake_watts: 0.0 }
        };
        let units: Vec<_> = (0..).zip(&scenario.hosts).map(unit).collect();
        let seconds: Vec<_> =
            scenario.hosts.iter().map(|host| host.available(0.0, window)).collect();
        let peak = |(site, cap): (_, &CapSpec)| {
            Curve::of(scenario, &trace.pieces, site).peak(&cap.steps(Duration::ZERO))
        };
        Self {
            kwh: joules / 3.6e6,
            oead: least_energy(&units, &seconds, scenario.work()) / joules,
            power_variation: (squares.sum::<f64>() / BINS as f64).sqrt() / mean,
            over_deadline: scenario.deadline.map(|deadline| makespan / deadline),
            over_cap: scenario.levels().map(peak).reduce(f64::max),
            of_capped_best: scenario
                .has_caps()
                .then(|| scenario.work() / scenario.most_work(makespan)),
        }
    }
}

impl fmt::Display for PowerScore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kwh, oead, power_variation, .. } = self;
        write!(
            f,
            "{kwh:.3} kWh, an OEAD of {oead:.3}, and a power variation of {power_variation:.3}"
        )?;
        if let Some(share) = self.over_deadline {
            write!(f, "\nit takes {share:.3} of the time to its deadline")?;
        }
        if let Some((peak, best)) = self.over_cap.zip(self.of_capped_best) {
            write!(
                f,
                "\nat most {peak:.4} of a cap in any 10 s, and {best:.4} of the work that the caps allow"
            )?;
        }
        Ok(())
    }
}

/// A power curve. At each time when the power changes, it has the joules drawn so far and the new
/// watts.
struct Curve(BTreeMap<Duration, (f64, f64)>);

impl Curve {
    /// The curve of one site's hosts, or of all hosts.
    fn of(scenario: &Scenario, pieces: &[Piece], site: Option<&SiteName>) -> Self {
        let mut points = BTreeMap::<Duration, (f64, f64)>::new();
        for piece in pieces {
            let host = &scenario.hosts[piece.host as usize];
            if site.is_none() || site == host.site.as_ref() {
                points.entry(piece.start).or_default().1 += host.draw().watts;
                points.entry(piece.end).or_default().1 -= host.draw().watts;
            }
        }
        let mut since = Duration::ZERO;
        let mut joules = 0.0;
        let mut watts = 0.0;
        for (&time, point) in &mut points {
            joules += watts * (time - since).as_secs_f64();
            since = time;
            watts += point.1;
            *point = (joules, watts);
        }
        Self(points)
    }

    fn before(&self, time: Duration) -> f64 {
        let point = self.0.range(..=time).next_back();
        point.map_or(0.0, |(&since, (joules, watts))| joules + watts * (time - since).as_secs_f64())
    }

    /// The highest share of a cap that was drawn in any window. The worst window begins or ends at
    /// a change of power. A window that spans a step of the cap is held to the higher value.
    fn peak(&self, cap: &Steps) -> f64 {
        let starts = self.0.keys().flat_map(|&time| [time, time.saturating_sub(WINDOW)]);
        let share = |start: Duration| {
            let end = start + WINDOW;
            let at = |time| least_cap(cap, time, time);
            let watts = (self.before(end) - self.before(start)) / WINDOW.as_secs_f64();
            watts / at(start).max(at(end)).max(WATTS.0)
        };
        starts.map(share).fold(0.0, f64::max)
    }
}
