//! Which of a job's blocks go into a lease, and what happens to those that come back.

use std::time::Duration;

use idlegrid_api::spec::Rule;
use idlegrid_common::protocol::Claim;
use idlegrid_common::{BlockRange, RangeSet};

use super::{JobState, UNMEASURED_LINK_BYTES};
use crate::MAX_LEASES;
use crate::blocks::{block, first_block};
use crate::fleet::{Device, HeldLease, Voter};
use crate::placement::{CacheInventories, Recipient};
use crate::rules::{self, Ask};

/// The most separate ranges in a chunk of the default rule. A textbook rule's chunk is one range.
const MAX_RANGES: usize = 8;
/// Downloading the slices that a placed chunk lacks may take at most this many times as long as the
/// chunk is meant to last. A rate that was measured on cached slices says nothing about downloads.
const DOWNLOAD_SLACK: f64 = 1.5;

impl JobState {
    /// A device as the job's placement sees it, if the job is placed.
    pub fn recipient(&self, device: &Device, inventories: &CacheInventories) -> Option<Recipient> {
        self.placer.as_ref().map(|placer| placer.recipient(device, inventories))
    }

    /// Takes the next chunk. Checks go first. If they fill at most half of it, free blocks are added.
    /// The free blocks in `last` are taken only if there are no others.
    pub fn take_chunk(
        &mut self,
        voter: Voter,
        ask: &Ask,
        recipient: Option<Recipient>,
        last: &RangeSet,
    ) -> RangeSet {
        let mut chunk = RangeSet::default();
        let mut room = 1;
        if self.ledger.unleased() > 0 {
            let ask = Ask { remaining: ask.remaining + self.ledger.unleased(), ..*ask };
            room = rules::new(Rule::Adaptive, &Default::default()).size(&ask).max(1);
            chunk = self.ledger.pick_checks(voter, room.min(self.most_blocks / 2 + 1));
        }
        if !self.free.is_empty() && 2 * chunk.len() <= room {
            chunk.extend(self.pick_free(voter, ask, recipient, last).iter());
        }
        let mut taken = self.take_free(&chunk);
        taken.extend(self.ledger.take_checks(voter, &chunk).iter());
        taken
    }

    /// Picks suspect blocks if the asker is the one to try them, or else what the rule gives it.
    fn pick_free(
        &mut self,
        voter: Voter,
        ask: &Ask,
        recipient: Option<Recipient>,
        last: &RangeSet,
    ) -> RangeSet {
        let suspect = self.faults.suspect_blocks(&self.free);
        let to_try = if suspect.len() == self.free.len() {
            self.faults.to_try(&self.free, None)
        } else {
            self.faults.to_try(&self.free, Some(voter)).filter(|_| ask.record.is_proven())
        };
        to_try.map(RangeSet::from).unwrap_or_else(|| {
            // Hide the suspect blocks from the rule, and the last ones too while there are others.
            let mut hidden = suspect;
            let last = last.difference(&hidden);
            if hidden.len() + last.len() < self.free.len() {
                hidden.extend(last.iter());
            }
            hidden.iter().for_each(|range| self.free.remove(range));
            let chunk = self.pick_by_rule(ask, recipient);
            hidden.iter().for_each(|range| self.free.insert(range));
            chunk
        })
    }

    fn pick_by_rule(&mut self, ask: &Ask, recipient: Option<Recipient>) -> RangeSet {
        if self.costs.is_mapped()
            && recipient.is_none()
            && let Some(first) = self.free.iter().next()
            && let Some(end) = self.rule.cut(ask, &self.costs, first.start)
        {
            return BlockRange::new(first.start, end.min(first.end)).into();
        }
        let frames = self.frames.as_ref().filter(|_| self.has_work_stealing);
        let remaining = frames.map_or(ask.remaining, |frames| frames.horizon(ask));
        let size = self.rule.size(&Ask { remaining, ..*ask }).clamp(1, ask.remaining);
        let is_long = self.tasks.as_ref().is_some_and(|tasks| tasks.is_long_on(ask.worker));
        let size = if is_long { 1 } else { size.min(self.most_blocks) };
        if let Some((placer, recipient)) = self.placer.as_mut().zip(recipient) {
            let seconds = recipient.rate.map(|rate| size as f64 / rate);
            let bytes = (seconds.zip(recipient.bandwidth))
                .map(|(seconds, bandwidth)| DOWNLOAD_SLACK * seconds * bandwidth);
            let most_bytes = match self.has_work_stealing {
                true => bytes.unwrap_or(UNMEASURED_LINK_BYTES),
                false => f64::MAX,
            };
            let chunk = placer.choose(recipient, &self.free, &self.costs, size, most_bytes);
            if !chunk.is_empty() {
                return chunk;
            }
        }
        if let Some(forecast) = self.frames.as_mut().and_then(|frames| frames.forecast.as_mut())
            && let leaves = forecast.leaves(&self.free, &self.costs, size, ask.workers)
            && !leaves.is_empty()
        {
            // The default rule's limit holds even if a single leaf is larger.
            let size = if self.has_work_stealing { size } else { self.costs.blocks() };
            return self.costs.front(&leaves, size, usize::MAX);
        }
        if !self.has_work_stealing {
            return self.costs.front(&self.free, size, 1);
        }
        let mut chunk = self.costs.front(&self.free, size, MAX_RANGES);
        // End on a whole group, since two hosts that share a group both download its slices.
        let last = chunk.iter().next_back();
        if let Some(BlockRange { start, end }) = last
            && let whole = end - end % self.group_size
            && whole > start
            && self.free.covers(block(end))
        {
            chunk.remove(BlockRange::new(whole, end));
        }
        chunk
    }

    /// Takes those of `wanted` that are free. It never takes checks, so a host cannot choose whom it
    /// checks by what it claims.
    fn take_free(&mut self, wanted: &RangeSet) -> RangeSet {
        let taken = wanted.intersection(&self.free);
        taken.iter().for_each(|range| self.free.remove(range));
        self.was_leased |= !taken.is_empty();
        taken
    }

    /// Gives a device what is still available of a lease that it claims. `place` is the claim's index
    /// among the device's unfinished claims. Returns false if the claim is refused outright.
    pub fn adopt(&mut self, device: &mut Device, claim: &Claim, place: usize) -> bool {
        // An epoch that has been aborted is never taken up again.
        let host = device.id.host;
        let is_excluded = self.tasks.as_ref().is_some_and(|tasks| tasks.exclusion(host).is_some());
        if !self.is_running() || self.gang.is_some() || self.ledger.is_barred(host) || is_excluded {
            return false;
        }
        let at = match device.leases.iter().position(|held| held.lease.id == claim.lease.id) {
            Some(at) => at,
            None if device.leases.iter().filter(|held| !held.is_empty()).count() >= MAX_LEASES => {
                return false;
            }
            None => {
                // The lease expired, or dates from before a restart. It gets what is still free.
                let open = self.take_free(&claim.open.intersection(&claim.lease.ranges));
                let size = self.costs.weigh(claim.lease.ranges.iter());
                let record = device.record_mut(self.id);
                record.largest_chunk = record.largest_chunk.max(size);
                if let Some((tasks, task)) = self.tasks.as_mut().zip(first_block(&claim.open))
                    && let Some(ran_for) = tasks.suspensions.resume(task.start, device.id)
                {
                    device.progressed_at = device.progressed_at.saturating_sub(ran_for);
                }
                let at = place.min(device.leases.len());
                device.leases.insert(at, HeldLease::new(claim.lease.clone(), open, None));
                at
            }
        };
        // The device may finish the block that it is computing, even if another device has it too.
        let held = &mut device.leases[at];
        if let Some(running) =
            first_block(&claim.open).filter(|_| place == 0 && self.has_work_stealing)
            && !held.open.covers(running)
            && !self.still_wanted(device.voter, &running.into()).is_empty()
            && (held.checks.covers(running) || !self.ledger.accepted().covers(running))
            && claim.lease.ranges.covers(running)
        {
            held.open.extend(self.take_free(&RangeSet::from(running)).iter());
            held.copied_block = (!held.open.covers(running)).then_some(running.start);
        }
        true
    }

    /// A device is leaving, and still claims some blocks. If they are tasks, it has suspended the first.
    pub fn on_suspension(&mut self, device: &Device, claim: &Claim, now: Duration) {
        let is_held = |task: &BlockRange| {
            device
                .leases
                .iter()
                .any(|held| held.lease.id == claim.lease.id && held.open.covers(*task))
        };
        if let Some((tasks, task)) =
            self.tasks.as_mut().zip(first_block(&claim.open).filter(is_held))
        {
            tasks.suspensions.add(
                task.start,
                device.id,
                now.saturating_sub(device.progressed_at),
                now,
            );
        }
    }

    /// Those of a voter's leased blocks that it should still compute.
    pub fn still_wanted(&self, voter: Voter, blocks: &RangeSet) -> RangeSet {
        if self.gang.is_some() {
            // Even a tile that is stored must take its steps, since its neighbours need its halos.
            return blocks.clone();
        }
        let open = blocks.difference(&self.stored);
        open.difference(&self.ledger.closed_to(voter, &open))
    }

    /// Takes back blocks that were leased to a voter.
    pub fn release(&mut self, voter: Voter, blocks: &RangeSet) {
        if let Some(gang) = &mut self.gang {
            return gang.on_release(blocks);
        }
        self.ledger.return_checks(voter, blocks);
        for range in blocks.difference(self.ledger.accepted()).iter() {
            self.free.insert(range);
            if let Some(placer) = &mut self.placer {
                placer.on_release(range);
            }
        }
    }
}
