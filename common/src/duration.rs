//! Lengths of time as people write them.

use std::time::Duration;

use jiff::SpanRelativeTo;

/// Reads one such as `90s`, `1h30m` or `2 days`, in either case. `None` if it is negative, or has months or
/// years, whose lengths vary.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let span: jiff::Span = text.trim().to_lowercase().parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}
