//! When a job could at best have ended, from what its devices were seen to do.

use idlegrid_api::{Finish, Lane, Stretch};

/// The steps of the binary search for the ideal end.
const HALVINGS: u32 = 24;

/// Finds the earliest time by which the devices could together have computed `blocks`.
///
/// A device counts at its mean rate for as long as it held a chunk. If its lane is paired with `true`, it was free
/// afterwards, and also counts from its last chunk to the job's end.
pub fn finish<'a>(
    total: Stretch,
    blocks: u64,
    lanes: impl Iterator<Item = (&'a Lane, bool)>,
) -> Finish {
    let mut spans: Vec<(f64, f64, f64)> = Vec::new();
    for (lane, is_free) in lanes.filter(|(lane, _)| lane.busy_seconds > 0.0) {
        let rate =
            lane.stretches.iter().map(Stretch::computed).sum::<u64>() as f64 / lane.busy_seconds;
        let held = lane.stretches.iter().filter(|stretch| stretch.chunks > 0);
        spans.extend(held.map(|stretch| (stretch.start, stretch.end, rate)));
        spans.extend(
            lane.stretches.last().filter(|_| is_free).map(|last| (last.end, total.end, rate)),
        );
    }
    let capacity = |by: f64| {
        spans.iter().map(|&(start, end, rate)| rate * (end.min(by) - start).max(0.0)).sum::<f64>()
    };
    let mut early = total.start;
    let mut late = total.end;
    for _ in 0..HALVINGS {
        let middle = early.midpoint(late);
        if capacity(middle) < blocks as f64 { early = middle } else { late = middle }
    }
    Finish { seconds: total.end - total.start, ideal_seconds: late - total.start }
}
