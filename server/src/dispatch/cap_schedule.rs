//! Turns the admin's caps, which go by the hour of the week, into steps on the scheduler's clock.

use std::time::Duration;

use idlegrid_api::{Cap, PowerSettings};
use idlegrid_common::Hours;
use idlegrid_scheduler::{Caps, Steps};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

const MINUTE: Duration = Duration::from_secs(60);
const WEEK_MINUTES: u32 = 7 * 24 * 60;
const MAX_SITES: usize = 1000;
const MAX_WINDOWS: usize = 48;
const MAX_WHEN_BYTES: usize = 100;
const MAX_CURRENCY_CHARACTERS: usize = 10;
const MAX_FIGURE: f64 = 1e12;

/// Checks an admin's settings. The error names the first thing that is wrong.
pub fn check(settings: &PowerSettings) -> Result<(), String> {
    let require = |holds: bool, problem: String| if holds { Ok(()) } else { Err(problem) };
    let figure = |key: &str, figure: Option<f64>| {
        require(
            figure.is_none_or(|it| (0.0..=MAX_FIGURE).contains(&it)),
            format!("{key}: it must be from 0 to {MAX_FIGURE:e}"),
        )
    };
    figure("price", settings.price)?;
    figure("co2", settings.co2)?;
    let is_plain = settings.currency.chars().count() <= MAX_CURRENCY_CHARACTERS
        && !settings.currency.contains(char::is_control);
    require(
        is_plain,
        format!("currency: it has at most {MAX_CURRENCY_CHARACTERS} characters of plain text"),
    )?;
    require(settings.sites.len() <= MAX_SITES, format!("sites: at most {MAX_SITES} have a cap"))?;
    let sites = settings.sites.iter().map(|(site, cap)| (format!("sites.{site}"), cap));
    for (key, cap) in sites.chain([("cap".into(), &settings.cap)]) {
        figure(&format!("{key}.watts"), cap.watts)?;
        require(
            cap.hours.len() <= MAX_WINDOWS,
            format!("{key}.hours: there are at most {MAX_WINDOWS}"),
        )?;
        for timed in &cap.hours {
            figure(&format!("{key}.hours"), Some(timed.watts))?;
            require(
                timed.when.len() <= MAX_WHEN_BYTES,
                format!("{key}.hours: each has at most {MAX_WHEN_BYTES} bytes"),
            )?;
            timed.when.parse::<Hours>().map_err(|problem| format!("{key}.hours: {problem}"))?;
        }
    }
    Ok(())
}

/// The caps for the week from `now`. `clock` is that same moment on the scheduler's clock. Beyond the week, each
/// cap stays at its mean.
pub fn schedule(
    settings: &PowerSettings,
    now: Timestamp,
    zone: &TimeZone,
    clock: Duration,
) -> Caps {
    let into_minute = Duration::from_millis(now.as_millisecond().rem_euclid(60_000) as u64);
    let minute = |number: u32| {
        let ahead = (MINUTE * number).saturating_sub(into_minute);
        let start = if number == 0 { Duration::ZERO } else { clock + ahead };
        (start, zone.to_datetime(now.checked_add(ahead).unwrap_or(now)))
    };
    let has_hours = settings.sites.values().chain([&settings.cap]).any(|cap| !cap.hours.is_empty());
    let minutes: Vec<_> = (0..=WEEK_MINUTES).take_while(|_| has_hours).map(minute).collect();
    let sites =
        settings.sites.iter().filter_map(|(site, cap)| Some((site.id(), steps(cap, &minutes)?)));
    Caps { grid: steps(&settings.cap, &minutes), sites: sites.collect() }
}

/// One cap's steps, given the start of each minute on the scheduler's clock and in local time.
fn steps(cap: &Cap, minutes: &[(Duration, DateTime)]) -> Option<Steps> {
    if cap.hours.is_empty() {
        return cap.watts.map(|watts| vec![(Duration::ZERO, watts)]);
    }
    let windows: Vec<(Hours, f64)> =
        cap.hours.iter().filter_map(|it| Some((it.when.parse().ok()?, it.watts))).collect();
    let at = |time| {
        let holding = windows.iter().filter(|window| window.0.contains(time));
        holding.map(|window| window.1).reduce(f64::min).or(cap.watts).unwrap_or(f64::INFINITY)
    };
    let mut steps: Steps = minutes.iter().map(|&(start, time)| (start, at(time))).collect();
    steps.last_mut()?.1 = steps.iter().map(|step| step.1).sum::<f64>() / steps.len() as f64;
    steps.dedup_by_key(|step| step.1);
    steps.shrink_to_fit();
    Some(steps)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn hours_take_the_place_of_the_usual_cap_and_the_lowest_of_them_holds() {
        let hours = json!([{"when": "mon-fri 8-18", "watts": 500}, {"when": "fri 12-13", "watts": 0}, {"when": "sat", "watts": 9000}]);
        let settings =
            from_value(json!({"cap": {"watts": 2000, "hours": hours}, "sites": {"Open": {}}}))
                .unwrap();
        assert_eq!(check(&settings), Ok(()));
        let friday = "2027-01-08T07:59:30+01:00".parse().unwrap();
        let zone = TimeZone::posix("CET-1").unwrap();
        let caps = schedule(&settings, friday, &zone, Duration::from_secs(70));
        let steps: Vec<_> =
            caps.grid.unwrap().iter().map(|(time, watts)| (time.as_secs(), *watts)).collect();
        let at = |hour: u64| 100 + (hour - 8) * 3600;
        assert_eq!(
            steps[..6],
            [
                (0, 2e3),
                (at(8), 500.0),
                (at(12), 0.0),
                (at(13), 500.0),
                (at(18), 2e3),
                (at(24), 9e3)
            ]
        );
        assert!(caps.sites.is_empty());
    }
}
