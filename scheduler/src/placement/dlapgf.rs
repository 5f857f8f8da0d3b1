//! DLAPGF: near hosts migrate or swap queued tasks, where that ends the later of the two much sooner.

use super::shas::{Runner, Task};

const PARTNERS: usize = 4;
/// The bytes that the standard network distance carries.
const STANDARD_BYTES: f64 = (1 << 20) as f64;
/// Only so many tasks at the back of a queue may move.
const MOVABLE: usize = 32;
const LEAST_GAIN: f64 = 0.05;

/// In seconds. Hosts reach each other only through the server.
pub(crate) fn distance(a: &Runner, b: &Runner) -> f64 {
    a.latency + b.latency + STANDARD_BYTES / a.bandwidth.min(b.bandwidth)
}

/// The nearest, to a millisecond; of equals, those that follow its own number.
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
    /// Places in the two queues. A migration takes nothing in return.
    given: usize,
    taken: Option<usize>,
}

/// One visit to each runner, the latest to finish first. Returns the gain of each move that it made.
pub(crate) fn adjust(tasks: &[Task], runners: &mut [Runner]) -> Vec<f64> {
    let ends = |runner: &Runner| runner.finish(runner.queue.iter().map(|&at| &tasks[at])).0;
    let mut order: Vec<_> = runners.iter().map(ends).zip(0..).collect();
    order.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut has_moved = vec![false; tasks.len()];
    let mut gains = Vec::new();
    for (_, own) in order {
        let best = best_move(tasks, runners, own, &has_moved);
        let Some(Move { gain, partner, given, taken }) = best else { continue };
        let task = runners[own].queue[given];
        has_moved[task] = true;
        if let Some(taken) = taken {
            let other = std::mem::replace(&mut runners[partner].queue[taken], task);
            (runners[own].queue[given], has_moved[other]) = (other, true);
        } else {
            runners[own].queue.remove(given);
            runners[partner].queue.push(task);
        }
        gains.push(gain);
    }
    gains
}

fn best_move(tasks: &[Task], runners: &[Runner], own: usize, has_moved: &[bool]) -> Option<Move> {
    // Everything before the movable tasks stays as it is, and is added up once.
    let tail_of = |runner: &Runner| {
        let (fixed, tail) = runner.queue.split_at(runner.queue.len().saturating_sub(MOVABLE));
        let (busy, cached) = runner.finish(fixed.iter().map(|&at| &tasks[at]));
        (fixed.len(), Runner { busy, cached, queue: tail.to_vec(), ..*runner })
    };
    // With the task at a place taken out or replaced, or else one added at the back.
    let ends = |runner: &Runner, place: Option<usize>, new: Option<usize>| {
        let (before, after) = runner.queue.split_at(place.unwrap_or(runner.queue.len()));
        let queue = before.iter().chain(&new).chain(after.iter().skip(1));
        runner.finish(queue.map(|&at| &tasks[at])).0
    };
    let movable = |runner: &Runner| -> Vec<(usize, usize)> {
        runner.queue.iter().copied().enumerate().filter(|&(_, task)| !has_moved[task]).collect()
    };
    let ((skipped, giver), mut best) = (tail_of(&runners[own]), None::<Move>);
    let before = ends(&giver, None, None);
    // No move gains more than its task takes the giver.
    let mut givable = movable(&giver);
    givable.retain(|&(at, _)| (before - ends(&giver, Some(at), None)) / before > LEAST_GAIN);
    for partner in partners(runners, own).into_iter().filter(|_| !givable.is_empty()) {
        let (its_skipped, taker) = tail_of(&runners[partner]);
        if ends(&taker, None, None) >= before {
            continue;
        }
        let returns: Vec<_> =
            [None].into_iter().chain(movable(&taker).into_iter().map(Some)).collect();
        for (&(given, task), &back) in
            givable.iter().flat_map(|a| returns.iter().map(move |b| (a, b)))
        {
            let (taken, other) = back.unzip();
            let after = ends(&giver, Some(given), other).max(ends(&taker, taken, Some(task)));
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
