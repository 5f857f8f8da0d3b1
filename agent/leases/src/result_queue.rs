//! The queue of finished blocks that the server has not yet acknowledged.

use std::collections::VecDeque;
use std::time::Duration;

use idlegrid_common::protocol::{MAX_ENTRIES, Paces, Report};
use idlegrid_common::{BlockRange, LeaseId};

/// The smallest payload budget of a call. It is also the largest size of an entry, since an entry
/// cannot be split once it has been sent.
const MIN_BUDGET: usize = 128 << 10;
/// The largest payload budget of a call. The server holds one call in memory for each device that
/// is making one.
const MAX_BUDGET: usize = 2 << 20;
/// A device asks for no more work when its unsent results would fill this many calls, since the
/// network is then the bottleneck.
const BACKLOG_CALLS: usize = 16;
/// The most memory that waiting results take, give or take the launches under way.
const MAX_WAITING: usize = 128 << 20;
/// A call that takes much longer than this would hold up heartbeats and new leases.
const CALL_TIME: Duration = Duration::from_secs(1);

struct Entry {
    lease: LeaseId,
    range: BlockRange,
    busy: Duration,
    paces: Paces,
    results: Vec<u8>,
    /// No more results may join it. An entry that has been sent must not grow, or its retry would
    /// look like another attempt.
    sealed: bool,
}

pub(super) struct ResultQueue {
    entries: VecDeque<Entry>,
    /// How many entries the call under way carries.
    in_call: usize,
    /// How many bytes a call should carry. It adapts to the speed of the network.
    budget: usize,
    /// The bytes of all entries.
    waiting: usize,
}

impl Default for ResultQueue {
    fn default() -> Self {
        Self { entries: VecDeque::new(), in_call: 0, budget: MIN_BUDGET, waiting: 0 }
    }
}

impl ResultQueue {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether a whole call's worth is waiting.
    pub fn is_full(&self) -> bool {
        self.entries.len() >= MAX_ENTRIES || self.waiting >= self.budget
    }

    pub fn is_backed_up(&self) -> bool {
        self.waiting >= BACKLOG_CALLS * self.budget
    }

    pub fn is_overflowing(&self) -> bool {
        self.waiting >= MAX_WAITING
    }

    pub fn push(&mut self, lease: LeaseId, range: BlockRange, busy: Duration, results: &[u8]) {
        self.waiting += results.len();
        let block_bytes = (results.len() / range.len() as usize).max(1);
        let mut start = range.start;
        let mut launch = Paces::of_launch(range.len(), busy);
        for piece in results.chunks((MIN_BUDGET / block_bytes).max(1) * block_bytes) {
            let end = start + (piece.len() / block_bytes) as u64;
            let busy = busy.mul_f64(piece.len() as f64 / results.len() as f64);
            let paces = std::mem::take(&mut launch);
            match self.entries.back_mut() {
                Some(last)
                    if !last.sealed
                        && (last.lease, last.range.end) == (lease, start)
                        && last.results.len() + piece.len() <= MIN_BUDGET =>
                {
                    last.range.end = end;
                    last.busy += busy;
                    last.paces.add(paces);
                    last.results.extend_from_slice(piece);
                }
                _ => {
                    let range = BlockRange::new(start, end);
                    let results = piece.to_vec();
                    self.entries.push_back(Entry {
                        lease,
                        range,
                        busy,
                        paces,
                        results,
                        sealed: false,
                    });
                }
            }
            start = end;
        }
    }

    /// Makes the next results start a new entry.
    pub fn seal(&mut self) {
        if let Some(last) = self.entries.back_mut() {
            last.sealed = true;
        }
    }

    /// The oldest entries, up to the one that fills the budget, as reports and their payload.
    pub fn send(&mut self) -> (Vec<Report>, Vec<u8>) {
        let mut reports = Vec::new();
        let mut payload = Vec::new();
        for entry in self.entries.iter_mut().take(MAX_ENTRIES) {
            if payload.len() >= self.budget {
                break;
            }
            entry.sealed = true;
            let bytes = entry.results.len() as u32;
            reports.push(Report {
                lease: entry.lease,
                range: entry.range,
                busy: entry.busy.into(),
                bytes,
                paces: entry.paces,
            });
            payload.extend_from_slice(&entry.results);
        }
        self.in_call = reports.len();
        (reports, payload)
    }

    /// The blocks of `lease` that wait for a later call.
    pub fn unsent(&self, lease: LeaseId) -> impl Iterator<Item = BlockRange> + '_ {
        let later = self.entries.iter().skip(self.in_call);
        later.filter(move |entry| entry.lease == lease).map(|entry| entry.range)
    }

    /// Removes the entries of the call under way, which was answered after `took`, and adapts the
    /// budget.
    pub fn delivered(&mut self, took: Duration) {
        let sent = self.forget_sent();
        if took > 2 * CALL_TIME {
            self.budget = (self.budget / 2).max(MIN_BUDGET);
        } else if took < CALL_TIME && sent >= self.budget {
            self.budget = (self.budget * 2).min(MAX_BUDGET);
        }
    }

    /// Removes the entries of the call under way, and returns their size.
    pub fn forget_sent(&mut self) -> usize {
        let sent: usize = self.entries.drain(..self.in_call).map(|entry| entry.results.len()).sum();
        self.in_call = 0;
        self.waiting -= sent;
        sent
    }

    /// Makes calls as small as possible. That suits stored calls, which cannot be split later if a
    /// proxy refuses their size.
    pub fn use_least_budget(&mut self) {
        self.budget = MIN_BUDGET;
    }

    /// Notes that the call under way failed. The budget is halved, in case the call was too large
    /// for the network.
    pub fn undelivered(&mut self) {
        self.in_call = 0;
        self.budget = (self.budget / 2).max(MIN_BUDGET);
    }
}
