//! Numbers and times as people write them.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use idlegrid_common::{ByteSize, parse_duration};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

const MAX_SPAN: Duration = Duration::from_secs(366 * 24 * 3600);
/// At a lower rate, the smallest call would take longer than a lease lasts.
const MIN_RATE: u64 = 32_000;

/// A whole number within bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounded<const LEAST: u32, const MOST: u32>(pub u32);

impl<const LEAST: u32, const MOST: u32> FromStr for Bounded<LEAST, MOST> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().parse().ok().filter(|number| (LEAST..=MOST).contains(number));
        number.map(Self).ok_or_else(|| format!("expected a whole number from {LEAST} to {MOST}"))
    }
}

/// A whole percentage, from 0 to 100.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Percent(pub u32);

impl Percent {
    /// The percentage as a fraction, from 0 to 1.
    pub fn share(self) -> f32 {
        self.0 as f32 / 100.0
    }
}

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.trim().trim_end_matches('%').parse::<Bounded<0, 100>>()?.0))
    }
}

impl<'de> Deserialize<'de> for Percent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer)
    }
}

/// Bytes a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate(pub u64);

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Refuse `Mb`, which means bits and would be taken as eight times too much.
        let size = Some(text.trim().trim_end_matches("/s")).filter(|size| !size.ends_with('b'));
        let bytes = size.and_then(|size| size.parse::<ByteSize>().ok()).map(|size| size.0);
        let rate = bytes.filter(|&bytes| bytes >= MIN_RATE).map(Self);
        rate.ok_or("expected bytes a second, such as \"2MB\", and at least \"32KB\"")
    }
}

/// A length of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let span = parse_duration(text).filter(|&span| span <= MAX_SPAN).map(Self);
        span.ok_or("expected a time such as 90s, 5m, 1h30m or 2d, of at most a year")
    }
}

impl Span {
    /// Text that parses to exactly this span, which `Display` may round.
    pub fn exactly(self) -> String {
        format!("{}s", self.0.as_secs_f64())
    }
}

/// Rounds to the second, or to the minute from ten minutes up.
impl Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs_f64().ceil() as i64;
        let seconds = if seconds < 600 { seconds } else { (seconds + 30) / 60 * 60 };
        write!(f, "{:#}", jiff::SignedDuration::from_secs(seconds))
    }
}

fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => Ok(text),
        toml::Value::Integer(number) => Ok(number.to_string()),
        other => Err(Error::custom(format!(
            "expected a whole number or text, not this {}",
            other.type_str()
        ))),
    }
}

pub(super) fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<T, D::Error> {
    text(deserializer)?.parse().map_err(Error::custom)
}

pub(super) fn optional<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = text(deserializer)?;
    match &*text.trim().to_lowercase() {
        "" | "none" | "auto" | "unlimited" => Ok(None),
        _ => text.parse().map(Some).map_err(Error::custom),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_and_print() {
        for (text, seconds, shown) in [
            ("90s", 90, "1m 30s"),
            ("1H30M", 5400, "1h 30m"),
            ("2 days", 172_800, "48h"),
            ("5 min", 300, "5m"),
        ] {
            let span: Span = text.parse().unwrap();
            assert_eq!((span.0.as_secs(), &*span.to_string()), (seconds, shown));
        }
        assert!(
            ["", "5", "-1h", "soon", "400d", "1 month"]
                .iter()
                .all(|text| text.parse::<Span>().is_err())
        );
    }

    #[test]
    fn a_rate_in_bits_is_not_taken_for_bytes() {
        assert_eq!("2MB/s".parse(), Ok(Rate(2_000_000)));
        assert!(["2Mb", "2Mbit", "1KB"].iter().all(|text| text.parse::<Rate>().is_err()));
    }
}
