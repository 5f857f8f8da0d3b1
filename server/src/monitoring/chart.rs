//! The time axis of the charts of throughput and of power.

use std::time::Duration;

use crate::store::{THROUGHPUT_STEP_MS, now_ms};

pub const CHART_POINTS: u64 = 120;

/// The end of the newest time step for which all devices have reported. They do so within a heartbeat.
pub fn reported_until_ms(heartbeat: Duration) -> u64 {
    let reported = now_ms().saturating_sub(heartbeat.as_millis() as u64);
    reported - reported % THROUGHPUT_STEP_MS
}

/// When a chart of about the last `span` starts, and how long each of its points lasts, in milliseconds.
pub fn axis(span: Duration, heartbeat: Duration) -> (u64, u64) {
    let step_ms =
        (span.as_millis() as u64 / CHART_POINTS).max(1).next_multiple_of(THROUGHPUT_STEP_MS);
    (reported_until_ms(heartbeat).saturating_sub(CHART_POINTS * step_ms), step_ms)
}
