//! Which slices are in a device's memory.

use std::collections::{BTreeMap, HashMap, HashSet};

use idlegrid_common::{BlockRange, SliceId, Work};

/// Tracks the slots of a job's sliced inputs. A new slice evicts the least recently used one.
pub struct Slots {
    /// Each slice's slot, and when it was last used.
    held: HashMap<SliceId, (u32, u64)>,
    /// For each input, its number of slots, and its resident slices by the time of their last use.
    inputs: Vec<(u32, BTreeMap<u64, SliceId>)>,
    clock: u64,
}

impl Slots {
    /// Starts with every slot empty.
    pub fn new(work: &Work) -> Self {
        let inputs = work.sliced.iter().map(|slices| (slices.slots, BTreeMap::new())).collect();
        Self { held: HashMap::new(), inputs, clock: 0 }
    }

    /// Whether a slice is in a slot.
    pub fn holds(&self, slice: SliceId) -> bool {
        self.held.contains_key(&slice)
    }

    /// How many blocks from the start of `range` can go into one launch. Their slices must fit the
    /// slots together, and each must be in a slot already or satisfy `is_available`.
    pub fn launchable_blocks(
        &self,
        work: &Work,
        range: BlockRange,
        is_available: impl Fn(SliceId) -> bool,
    ) -> u64 {
        if self.inputs.is_empty() {
            return range.len();
        }
        let mut seen = HashSet::new();
        let mut used = vec![0; self.inputs.len()];
        let mut fits = |slice: SliceId| {
            !seen.insert(slice) || {
                used[slice.input] += 1;
                used[slice.input] <= self.inputs[slice.input].0
                    && (self.holds(slice) || is_available(slice))
            }
        };
        (range.start..range.end).take_while(|&at| work.slices_at(at).all(&mut fits)).count() as u64
    }

    /// Assigns slots to the slices of a launch, which must be no longer than [`Self::launchable_blocks`]
    /// allows. Returns the slices that have to be loaded, each with its slot.
    pub fn assign(&mut self, work: &Work, range: BlockRange) -> Vec<(SliceId, u32)> {
        let needed = || (range.start..range.end).flat_map(|position| work.slices_at(position));
        // Mark the resident slices as used first, so that none of them is evicted.
        for slice in needed() {
            if let Some(&(slot, used)) = self.held.get(&slice) {
                self.inputs[slice.input].1.remove(&used);
                self.mark(slice, slot);
            }
        }
        let mut placed = Vec::new();
        for slice in needed() {
            if !self.holds(slice) {
                let (slots, by_use) = &mut self.inputs[slice.input];
                let free = by_use.len() as u32;
                let oldest = if free < *slots { None } else { by_use.pop_first() };
                let slot =
                    oldest.and_then(|(_, old)| self.held.remove(&old)).map_or(free, |old| old.0);
                self.mark(slice, slot);
                placed.push((slice, slot));
            }
        }
        placed
    }

    fn mark(&mut self, slice: SliceId, slot: u32) {
        self.clock += 1;
        self.held.insert(slice, (slot, self.clock));
        self.inputs[slice.input].1.insert(self.clock, slice);
    }
}
