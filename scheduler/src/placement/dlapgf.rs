//! DLAPGF: nearby hosts migrate or swap queued bundles, where that makes the later of the two
//! finish much sooner.

use super::shas::{Bundle, Runner};

const PARTNERS: usize = 4;
/// The network distance between two hosts is the time to send this many bytes.
const STANDARD_BYTES: f64 = (1 << 20) as f64;
/// Only this many bundles at the back of a queue may move.
const MOVABLE: usize = 32;
const LEAST_GAIN: f64 = 0.05;

/// The network distance in seconds. Hosts reach each other only through the server.
pub(crate) fn distance(a: &Runner, b: &Runner) -> f64 {
    a.latency + b.latency + STANDARD_BYTES / a.bandwidth.min(b.bandwidth)
}

/// The runners nearest to `own`, to the millisecond. Ties go to those whose indices follow its own.
pub(crate) fn partners(runners: &[Runner], own: usize) -> Vec<usize> {
    let mut others: Vec<_> = (own + 1..runners.len()).chain(0..own).collect();
    others.sort_by_key(|&other| (distance(&runners[own], &runners[other]) * 1e3).round() as u64);
    others.truncate(PARTNERS);
    others
}

#[derive(Clone, Copy)]
struct Move {
    gain: f64,
    partner: usize,
    /// Indices in the two queues. A migration takes nothing in return.
    given: usize,
    taken: Option<usize>,
}

/// Gives each runner one move, starting with the one that would finish last. Returns the gain of
/// each move that was made.
pub(crate) fn adjust(bundles: &[Bundle], runners: &mut [Runner]) -> Vec<f64> {
    let ends = |runner: &Runner| runner.finish(runner.queue.iter().map(|&at| &bundles[at])).0;
    let mut order: Vec<_> = runners.iter().map(ends).zip(0..).collect();
    order.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut has_moved = vec![false; bundles.len()];
    let mut gains = Vec::new();
    for (_, own) in order {
        let best = best_move(bundles, runners, own, &has_moved);
        let Some(Move { gain, partner, given, taken }) = best else { continue };
        let bundle = runners[own].queue[given];
        has_moved[bundle] = true;
        if let Some(taken) = taken {
            let other = std::mem::replace(&mut runners[partner].queue[taken], bundle);
            runners[own].queue[given] = other;
            has_moved[other] = true;
        } else {
            runners[own].queue.remove(given);
            runners[partner].queue.push(bundle);
        }
        gains.push(gain);
    }
    gains
}

fn best_move(
    bundles: &[Bundle],
    runners: &[Runner],
    own: usize,
    has_moved: &[bool],
) -> Option<Move> {
    // The bundles before the movable ones never change, so they are added up once.
    let tail_of = |runner: &Runner| {
        let (fixed, tail) = runner.queue.split_at(runner.queue.len().saturating_sub(MOVABLE));
        let (busy, cached) = runner.finish(fixed.iter().map(|&at| &bundles[at]));
        (fixed.len(), Runner { busy, cached, queue: tail.to_vec(), ..*runner })
    };
    // When a runner would finish if the bundle at `place` were removed or replaced by `new`. With
    // no `place`, `new` is added at the back.
    let ends = |runner: &Runner, place: Option<usize>, new: Option<usize>| {
        let (before, after) = runner.queue.split_at(place.unwrap_or(runner.queue.len()));
        let queue = before.iter().chain(&new).chain(after.iter().skip(1));
        runner.finish(queue.map(|&at| &bundles[at])).0
    };
    let movable = |runner: &Runner| -> Vec<(usize, usize)> {
        runner.queue.iter().copied().enumerate().filter(|&(_, bundle)| !has_moved[bundle]).collect()
    };
    let (skipped, giver) = tail_of(&runners[own]);
    let mut best: Option<Move> = None;
    let before = ends(&giver, None, None);
    // No move can gain more than the time that its bundle takes the giver.
    let mut givable = movable(&giver);
    givable.retain(|&(at, _)| (before - ends(&giver, Some(at), None)) / before > LEAST_GAIN);
    for partner in partners(runners, own).into_iter().filter(|_| !givable.is_empty()) {
        let (its_skipped, recipient) = tail_of(&runners[partner]);
        if ends(&recipient, None, None) >= before {
            continue;
        }
        let returns: Vec<_> =
            [None].into_iter().chain(movable(&recipient).into_iter().map(Some)).collect();
        for (&(given, bundle), &back) in
            givable.iter().flat_map(|a| returns.iter().map(move |b| (a, b)))
        {
            let (taken, other) = back.unzip();
            let after = ends(&giver, Some(given), other).max(ends(&recipient, taken, Some(bundle)));
            let gain = (before - after) / before;
            let beats = |best: Move| (gain, taken.is_none()) > (best.gain, best.taken.is_none());
            if gain > LEAST_GAIN && best.is_none_or(beats) {
                let taken = taken.map(|at| its_skipped + at);
                best = Some(Move { gain, partner, given: skipped + given, taken });
            }
        }
    }
    best
}
