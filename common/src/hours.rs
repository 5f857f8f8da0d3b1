//! Hours of the week: those in which a PC is lent, or a cap holds.

use std::str::FromStr;

use jiff::civil::DateTime;
use serde::Deserialize;

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY_MINUTES: u32 = 24 * 60;

/// Windows of time within the week. Having no window means always.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Hours(Vec<Window>);

/// A span of time on some weekdays. One that runs past midnight belongs to the day on which it starts.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct Window {
    /// The weekdays that it applies to, from Monday.
    days: [bool; 7],
    /// Minutes since midnight.
    start: u32,
    length: u32,
}

impl Hours {
    /// Whether every time is within them.
    pub fn is_always(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a local time is within them.
    pub fn contains(&self, time: DateTime) -> bool {
        let day = time.weekday().to_monday_zero_offset() as usize;
        let minute = time.hour() as u32 * 60 + time.minute() as u32;
        let contains = |window: &Window| {
            let minutes = window.start..window.start + window.length;
            (window.days[day] && minutes.contains(&minute))
                || (window.days[(day + 6) % 7] && minutes.contains(&(minute + DAY_MINUTES)))
        };
        self.is_always() || self.0.iter().any(contains)
    }
}

/// Parses a single window.
impl FromStr for Hours {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(vec![text.to_owned().try_into()?]))
    }
}

impl TryFrom<String> for Window {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let plain = text.to_lowercase().replace(['–', '—'], "-").replace(char::is_whitespace, "");
        let (days, times) =
            plain.split_at(plain.find(|c: char| c.is_ascii_digit()).unwrap_or(plain.len()));
        let read = || {
            let (start, end) =
                if times.is_empty() { ("0", "24") } else { times.split_once('-')? };
            let start = minute(start).filter(|&start| start < DAY_MINUTES)?;
            let end = minute(end)?;
            let length = if end > start { end - start } else { end + DAY_MINUTES - start };
            let days = if days.is_empty() { [true; 7] } else { weekdays(days)? };
            (!plain.is_empty()).then_some(Self { days, start, length })
        };
        read().ok_or_else(|| {
            format!("{text:?} is not like \"mon-fri 19:00-07:00\", \"sat,sun\" or \"22-6\"")
        })
    }
}

fn minute(time: &str) -> Option<u32> {
    let (hour, minute) = time.split_once(':').unwrap_or((time, "0"));
    let (hour, minute): (u8, u8) = (hour.parse().ok()?, minute.parse().ok()?);
    Some(u32::from(hour) * 60 + u32::from(minute)).filter(|&all| minute < 60 && all <= DAY_MINUTES)
}

fn weekdays(list: &str) -> Option<[bool; 7]> {
    let day = |name: &str| DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(name));
    let mut days = [false; 7];
    for range in list.trim_end_matches(',').split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first = day(first)?;
        let last = day(last)?;
        (first..=first + (last + 7 - first) % 7).for_each(|day| days[day % 7] = true);
    }
    Some(days)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_night_belongs_to_the_day_on_which_it_starts() {
        let windows =
            ["Mon–Fri 19:00 - 07:30", "sun"].map(|text| text.to_owned().try_into().unwrap());
        let hours = Hours(windows.to_vec());
        // The first of this month is a Monday.
        let at = |day, hour, minute| {
            hours.contains(jiff::civil::datetime(2024, 1, day, hour, minute, 0, 0))
        };
        assert_eq!(
            [at(1, 3, 0), at(1, 18, 59), at(1, 19, 0), at(2, 7, 29), at(2, 7, 30)],
            [false, false, true, true, false]
        );
        assert_eq!(
            [at(6, 7, 0), at(6, 20, 0), at(7, 0, 0), at(7, 23, 59)],
            [true, false, true, true]
        );
    }

    #[test]
    fn days_wrap_round_the_week_and_nonsense_is_refused() {
        assert_eq!(weekdays("fri-mon,wed"), Some([true, false, true, false, true, true, true]));
        for text in ["", "mo", "mon 9", "25-3", "9:60-10", "24-1", "9am-5pm", "mon-"] {
            assert!(Window::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
