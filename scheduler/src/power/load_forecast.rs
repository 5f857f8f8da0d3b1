//! How busy the grid has been and how many devices it has had, by the hour, as a guide to the hours to come.

use std::collections::BTreeMap;
use std::time::Duration;

const HOUR: u64 = 3600;
const DAY_HOURS: u64 = 24;
const DAYS: u64 = 7;

#[derive(Default)]
pub(super) struct LoadForecast {
    /// By the hours since the scheduler's start.
    hours: BTreeMap<u64, Hour>,
    /// The time up to which devices have been counted, and how many have been online since.
    counted: (Duration, u64),
}

#[derive(Clone, Copy, Default)]
struct Hour {
    /// The mean number of devices online.
    devices: f64,
    /// The work of the jobs that ended, as a share of what the fleet can do in an hour.
    load: f64,
}

fn hour_of(time: Duration) -> u64 {
    time.as_secs() / HOUR
}

impl LoadForecast {
    /// Notes that `devices` are online from now on.
    pub fn count(&mut self, now: Duration, devices: u64) {
        let (since, before) = std::mem::replace(&mut self.counted, (now, devices));
        let oldest = hour_of(now).saturating_sub(DAYS * DAY_HOURS);
        for hour in hour_of(since).max(oldest)..=hour_of(now) {
            let [start, end] = [hour, hour + 1].map(|hour| Duration::from_secs(hour * HOUR));
            let overlap = end.min(now).saturating_sub(start.max(since)).as_secs_f64();
            self.hours.entry(hour).or_default().devices += before as f64 * overlap / HOUR as f64;
        }
        while self.hours.first_key_value().is_some_and(|(&first, _)| first < oldest) {
            self.hours.pop_first();
        }
    }

    /// Notes the end of a job that took `seconds` of device time.
    pub fn on_job(&mut self, now: Duration, seconds: f64) {
        let devices = self.counted.1.max(1) as f64;
        self.hours.entry(hour_of(now)).or_default().load += seconds / devices / HOUR as f64;
    }

    /// The mean of the same hour on the earlier days that are known.
    fn usual(&self, time: Duration, of: impl Fn(&Hour) -> f64) -> Option<f64> {
        let is_same = |hour: u64| hour % DAY_HOURS == hour_of(time) % DAY_HOURS;
        let days = self.hours.range(..hour_of(self.counted.0)).filter(|(hour, _)| is_same(**hour));
        let (sum, count) =
            days.fold((0.0, 0.0), |(sum, count), day| (sum + of(day.1), count + 1.0));
        (count > 0.0).then(|| sum / count)
    }

    /// The share of the fleet to use now, for a job that needs the share `current`. It is more if
    /// the grid has been busy, or usually is in the coming hour, so that the job is out of the way
    /// by then.
    pub fn load(&self, now: Duration, current: f64) -> f64 {
        let load_of = |hour| self.hours.get(&hour).map_or(0.0, |hour| hour.load);
        let gone = (now.as_secs() % HOUR) as f64 / HOUR as f64;
        let before = hour_of(now).checked_sub(1).map_or(0.0, load_of);
        let past = (load_of(hour_of(now)) + (1.0 - gone) * before).min(1.0);
        let coming = self.usual(now + Duration::from_secs(HOUR), |hour| hour.load.min(1.0));
        current.max(0.5 * current + 0.3 * past + 0.2 * coming.unwrap_or(past))
    }

    /// The share of the present devices that can be counted on at a later time.
    pub fn availability(&self, time: Duration) -> f64 {
        let usual = self.usual(time, |hour| hour.devices);
        let is_now = hour_of(time) == hour_of(self.counted.0);
        usual
            .filter(|_| !is_now)
            .map_or(1.0, |usual| (usual / self.counted.1.max(1) as f64).min(1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(day: u64, hour: u64) -> Duration {
        Duration::from_secs((day * DAY_HOURS + hour) * HOUR)
    }

    #[test]
    fn earlier_days_foretell_the_office_hours_until_they_are_a_week_old() {
        let mut load_forecast = LoadForecast::default();
        for (day, by_day) in [(0, 10), (1, 30)] {
            load_forecast.count(at(day, 0), 100);
            load_forecast.count(at(day, 9), by_day);
            load_forecast.on_job(at(day, 9), (by_day * HOUR / 2) as f64);
        }
        load_forecast.count(at(2, 0), 100);
        load_forecast.count(at(2, 8), 100);
        assert_eq!(
            [8, 12, 27].map(|hour| load_forecast.availability(at(2, hour))),
            [1.0, 0.2, 1.0]
        );
        assert_eq!([0.0, 0.5].map(|current| load_forecast.load(at(2, 8), current)), [0.1, 0.5]);
        load_forecast.count(at(9, 8), 100);
        assert_eq!(
            (load_forecast.availability(at(9, 12)), load_forecast.load(at(9, 8), 0.0)),
            (1.0, 0.0)
        );
    }
}
