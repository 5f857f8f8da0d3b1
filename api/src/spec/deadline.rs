//! By when a job is wanted.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use idlegrid_common::parse_duration;
use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::{Offset, TimeZone};
use serde::{Deserialize, Serialize};

use crate::spec::SpecError;

/// No deadline is further off than this.
pub const MAX_DEADLINE: Duration = Duration::from_secs(366 * 24 * 3600);
const MAX_BYTES: usize = 100;

/// A time after submission (`8h`), a time of day (`07:30`, `7:30 AM`, `07:30+01:00`) or an instant
/// (`2027-01-04T07:30:00+01:00`).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Deadline {
    text: String,
    when: When,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum When {
    After(Duration),
    /// The next time that a clock shows this.
    Clock(Time, Option<Offset>),
    At(Timestamp),
}

impl Deadline {
    /// When it falls for a job that is submitted at `now`, both in milliseconds since 1970. A time of day
    /// with no offset is by this machine's clock.
    pub fn due_ms(&self, now: u64) -> u64 {
        self.due_in_zone(now, TimeZone::system)
    }

    /// Refuses an instant that is not after `now`, which is in milliseconds since 1970.
    pub fn require_future(&self, now: u64) -> Result<(), SpecError> {
        if self.due_ms(now) > now {
            return Ok(());
        }
        Err(SpecError(format!("deadline: {self} has already passed")))
    }

    fn due_in_zone(&self, now: u64, zone: impl FnOnce() -> TimeZone) -> u64 {
        let due = match self.when {
            When::After(span) => Some(now + span.as_millis() as u64),
            When::At(instant) => instant.as_millisecond().try_into().ok(),
            When::Clock(time, offset) => next(time, now, offset.map_or_else(zone, TimeZone::fixed)),
        };
        due.unwrap_or(0).min(now + MAX_DEADLINE.as_millis() as u64)
    }

    /// The same deadline by this machine's clock, in words that mean the same in any time zone.
    pub fn pinned(self, now: u64) -> Self {
        let When::Clock(_, None) = self.when else { return self };
        let pin = || {
            let due = Timestamp::from_millisecond(self.due_ms(now).cast_signed()).ok()?;
            due.to_zoned_datetime(TimeZone::system()).strftime("%H:%M%:z").to_string().parse().ok()
        };
        pin().unwrap_or(self)
    }
}

fn next(time: Time, now: u64, zone: TimeZone) -> Option<u64> {
    let today = zone.to_datetime(Timestamp::from_millisecond(now.cast_signed()).ok()?).date();
    let instants =
        [today, today.tomorrow().ok()?].map(|day| zone.to_timestamp(day.to_datetime(time)));
    let instants = instants.into_iter().flatten();
    instants.map(|instant| instant.as_millisecond().cast_unsigned()).find(|&due| due > now)
}

fn clock(text: &str) -> Option<When> {
    let hours_and_minutes = |text: &str| {
        let (hour, minute) = text.trim().split_once(':').filter(|(_, minute)| minute.len() == 2)?;
        Time::new(hour.parse().ok()?, minute.parse().ok()?, 0, 0).ok()
    };
    let (time, zone) = text.split_at(text.find(['+', '-', 'z']).unwrap_or(text.len()));
    let offset = match zone.split_at_checked(1) {
        None => None,
        Some(("z", "")) => Some(Offset::UTC),
        Some(("z", _)) => return None,
        Some((sign, size)) => {
            let size = hours_and_minutes(size)?;
            let seconds = 60 * (60 * i32::from(size.hour()) + i32::from(size.minute()));
            Some(Offset::from_seconds(if sign == "-" { -seconds } else { seconds }).ok()?)
        }
    };
    let twelve_hours = |format| Time::strptime(format, time.replace([' ', '.'], "")).ok();
    let time = match time.contains('m') {
        true => twelve_hours("%I:%M%p").or_else(|| twelve_hours("%I%p")),
        false => hours_and_minutes(time),
    };
    Some(When::Clock(time?, offset))
}

fn span(text: &str) -> Option<When> {
    // "07:30:00" would otherwise pass for a length of time.
    let span = parse_duration(text).filter(|_| !text.contains(':'))?;
    (Duration::from_millis(1)..=MAX_DEADLINE).contains(&span).then_some(When::After(span))
}

impl FromStr for Deadline {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let (text, plain) = (text.trim().to_owned(), text.trim().to_lowercase());
        let when =
            clock(&plain).or_else(|| span(&plain)).or_else(|| text.parse().ok().map(When::At));
        let when = when.filter(|_| text.len() <= MAX_BYTES && !text.contains(char::is_control));
        when.map(|when| Self { text, when }).ok_or_else(|| {
            SpecError(
                "a deadline is a time of up to a year, such as 90m, 8h or 2d; a time of day, such as \
                 07:30 or 7:30 AM; or an instant, such as 2027-01-04T07:30+01:00"
                    .into(),
            )
        })
    }
}

impl TryFrom<String> for Deadline {
    type Error = SpecError;

    fn try_from(text: String) -> Result<Self, SpecError> {
        text.parse()
    }
}

impl From<Deadline> for String {
    fn from(deadline: Deadline) -> Self {
        deadline.text
    }
}

impl fmt::Display for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(text: &str) -> u64 {
        text.parse::<Timestamp>().unwrap().as_millisecond() as u64
    }

    #[test]
    fn a_time_of_day_is_the_next_one_even_as_the_clocks_change() {
        let zone = || TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = ms("2027-03-27T18:00+01:00");
        for (text, due) in [
            ("1H 30M", "2027-03-27T19:30+01:00"),
            ("19:05", "2027-03-27T19:05+01:00"),
            ("7:30", "2027-03-28T07:30+02:00"),
            ("7:30 AM", "2027-03-28T07:30+02:00"),
            ("7pm", "2027-03-27T19:00+01:00"),
            ("12:15 a.m.-05:00", "2027-03-28T05:15Z"),
            ("18:00", "2027-03-28T18:00+02:00"),
            ("13:00-05:00", "2027-03-27T18:00Z"),
            ("06:00Z", "2027-03-28T06:00Z"),
            ("2027-04-01T09:00+02:00", "2027-04-01T07:00Z"),
        ] {
            assert_eq!(text.parse::<Deadline>().unwrap().due_in_zone(now, zone), ms(due), "{text}");
        }
    }

    #[test]
    fn what_could_mean_two_things_or_nothing_is_refused() {
        for text in [
            "",
            "8",
            "0s",
            "-1h",
            "2y",
            "400d",
            "25:00",
            "7:5",
            "13:00 PM",
            "07:30:00",
            "7:30zé",
            "2027-04-01T09:00",
        ] {
            assert!(text.parse::<Deadline>().is_err(), "{text}");
        }
    }
}
