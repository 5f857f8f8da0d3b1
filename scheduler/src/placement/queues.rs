//! The blocks that are meant for each device. A queue is only a preference: its blocks stay free
//! until they are leased.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use idlegrid_common::{BlockRange, DeviceId, RangeSet};

use crate::stats::FloatKey;

/// How far from the back of a queue a thief looks for a range whose slices it has.
const LOOK_BACK: usize = 32;

/// A queue may list blocks that have since been leased or stored. They are skipped when their turn
/// comes.
#[derive(Default)]
pub(crate) struct Queue {
    pub ranges: VecDeque<BlockRange>,
    blocks: u64,
    /// Its device's blocks a second.
    pub rate: f64,
}

impl Queue {
    fn seconds(&self) -> FloatKey {
        (self.blocks as f64 / self.rate).to_bits()
    }

    pub fn push_back(&mut self, range: BlockRange) {
        self.blocks += range.len();
        self.ranges.extend(Some(range).filter(|range| !range.is_empty()));
    }

    pub fn push_front(&mut self, range: BlockRange) {
        self.blocks += range.len();
        if !range.is_empty() {
            self.ranges.push_front(range);
        }
    }

    pub fn take(&mut self, place: usize) -> Option<BlockRange> {
        self.ranges.remove(place).inspect(|range| self.blocks -= range.len())
    }

    /// Takes at most `most` blocks from the back.
    pub fn take_back(&mut self, most: u64) -> Option<BlockRange> {
        let BlockRange { start, end } = self.take(self.ranges.len().checked_sub(1)?)?;
        let cut = start.max(end.saturating_sub(most));
        self.push_back(BlockRange::new(start, cut));
        Some(BlockRange::new(cut, end))
    }
}

#[derive(Default)]
pub(crate) struct Queues {
    queues: BTreeMap<DeviceId, Queue>,
    /// The queues that have any blocks, by how long those would take.
    by_time: BTreeSet<(FloatKey, DeviceId)>,
    /// The blocks that are in no queue.
    pub unqueued: RangeSet,
    /// How many blocks have been moved from one queue to another, or stolen.
    pub migrations: u64,
}

impl Queues {
    pub fn get(&self, id: DeviceId) -> Option<&Queue> {
        self.queues.get(&id)
    }

    /// Each device that has a queue, and how many blocks are in it.
    pub fn loads(&self) -> impl ExactSizeIterator<Item = (DeviceId, u64)> {
        self.queues.iter().map(|(&id, queue)| (id, queue.blocks))
    }

    /// Changes a device's queue, which is created if there is none.
    pub fn change<T>(&mut self, id: DeviceId, change: impl FnOnce(&mut Queue) -> T) -> T {
        let queue = self.queues.entry(id).or_insert(Queue { rate: 1.0, ..Queue::default() });
        self.by_time.remove(&(queue.seconds(), id));
        let outcome = change(queue);
        self.by_time.extend((queue.blocks > 0).then(|| (queue.seconds(), id)));
        outcome
    }

    /// Removes a device's queue, whose blocks become unqueued. Returns whether it had one.
    pub fn dissolve(&mut self, id: DeviceId) -> bool {
        let Some(queue) = self.queues.remove(&id) else { return false };
        self.by_time.remove(&(queue.seconds(), id));
        self.unqueued.extend(queue.ranges);
        true
    }

    /// Steals from the back of the queue that would finish last, and says whose it was. It takes
    /// the last range there that `is_cached`, or else at most `most` blocks.
    pub fn steal(
        &mut self,
        most: u64,
        is_cached: impl Fn(BlockRange) -> bool,
    ) -> Option<(DeviceId, BlockRange)> {
        let &(_, victim) = self.by_time.last()?;
        let range = self.change(victim, |queue| {
            let mut last = (0..queue.ranges.len()).rev().take(LOOK_BACK);
            match last.find(|&at| is_cached(queue.ranges[at])) {
                Some(place) => queue.take(place),
                None => queue.take_back(most),
            }
        });
        Some((victim, range?))
    }

    /// Moves `blocks` blocks from the back of one queue to the back of another.
    pub fn shift(&mut self, from: DeviceId, to: DeviceId, mut blocks: u64) {
        while blocks > 0
            && let Some(range) = self.change(from, |queue| queue.take_back(blocks))
        {
            self.change(to, |queue| queue.push_back(range));
            blocks -= range.len();
            self.migrations += range.len();
        }
    }
}
