//! Which of a round's blocks go into the next chunk.

use idlegrid_api::spec::Rule;
use idlegrid_common::{BlockRange, RangeSet};

use super::{RoundState, UNTRIED_LINE_BYTES};
use crate::placement::Taker;
use crate::rules::{self, Ask};
use crate::verification::Voter;

/// How many separate free ranges a chunk of the default rule may gather. The textbook rules take one.
const MAX_RANGES: usize = 8;
/// A rate that was measured on cached slices says nothing of others. So the slices that a placed chunk lacks
/// may take its device's line at most this many times as long as the chunk is meant to last.
const LINE_SLACK: f64 = 1.5;

impl RoundState {
    /// Takes the next chunk. Checks go first, and ride with other blocks if they are few.
    pub fn take_chunk(&mut self, voter: Voter, ask: &Ask, taker: Option<Taker>) -> RangeSet {
        let mut chunk = RangeSet::default();
        let mut room = 1;
        if self.ledger.unleased() > 0 {
            let ask = Ask { remaining: ask.remaining + self.ledger.unleased(), ..*ask };
            room = rules::new(Rule::Adaptive, &Default::default()).size(&ask).max(1);
            chunk = self.ledger.pick(voter, room);
        }
        if !self.free.is_empty() && 2 * chunk.len() <= room {
            chunk.extend(self.first_results(voter, ask, taker).iter());
        }
        let mut taken = self.take_free(&chunk);
        taken.extend(self.ledger.take(voter, &chunk).iter());
        taken
    }

    /// Suspect blocks if the asker is the one to try them, or else what the rule gives it.
    fn first_results(&mut self, voter: Voter, ask: &Ask, taker: Option<Taker>) -> RangeSet {
        let aside = self.faults.set_aside(&self.free);
        let suspect = if aside.len() == self.free.len() {
            self.faults.to_try(&self.free, None)
        } else {
            self.faults.to_try(&self.free, Some(voter)).filter(|_| ask.record.is_proven())
        };
        suspect.map(RangeSet::from).unwrap_or_else(|| {
            aside.iter().for_each(|range| self.free.remove(range));
            let chunk = self.by_rule(ask, taker);
            aside.iter().for_each(|range| self.free.insert(range));
            chunk
        })
    }

    fn by_rule(&mut self, ask: &Ask, taker: Option<Taker>) -> RangeSet {
        if self.costs.is_mapped()
            && taker.is_none()
            && let Some(first) = self.free.iter().next()
            && let Some(end) = self.rule.cut(ask, &self.costs, first.start)
        {
            return BlockRange::new(first.start, end.min(first.end)).into();
        }
        let frames = self.frames.as_ref().filter(|_| self.has_work_stealing);
        let remaining = frames.map_or(ask.remaining, |frames| frames.horizon(ask));
        let size = self.rule.size(&Ask { remaining, ..*ask }).clamp(1, ask.remaining);
        let size = size.min(self.most_blocks);
        if let Some((placer, taker)) = self.placer.as_mut().zip(taker) {
            let seconds = taker.rate.map(|rate| size as f64 / rate);
            let bytes = seconds.zip(taker.bandwidth).map(|(time, line)| LINE_SLACK * time * line);
            let bytes =
                if self.has_work_stealing { bytes.unwrap_or(UNTRIED_LINE_BYTES) } else { f64::MAX };
            let chunk = placer.choose(taker, (&self.free, &self.costs), size, bytes);
            if !chunk.is_empty() {
                return chunk;
            }
        }
        if let Some(forecast) = self.frames.as_mut().and_then(|frames| frames.forecast.as_mut())
            && let leaves = forecast.leaves(&self.free, &self.costs, size, ask.workers)
            && !leaves.is_empty()
        {
            // The default rule's guards hold even against a single leaf.
            let size = if self.has_work_stealing { size } else { self.costs.blocks() };
            return self.costs.front(&leaves, size, usize::MAX);
        }
        if !self.has_work_stealing {
            return self.costs.front(&self.free, size, 1);
        }
        let mut chunk = self.costs.front(&self.free, size, MAX_RANGES);
        // A group that is shared between two hosts is downloaded by both.
        let last = chunk.iter().next_back();
        if let Some(BlockRange { start, end }) = last
            && let whole = end - end % self.group_size
            && whole > start
            && self.free.covers(BlockRange::new(end, end + 1))
        {
            chunk.remove(BlockRange::new(whole, end));
        }
        chunk
    }
}
