//! Which round a device works on next, and which waiting device gets new work.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::time::Duration;

use idlegrid_common::protocol::Lease;
use idlegrid_common::{DeviceId, LeaseId, RoundId};

use crate::device::{Device, Held};
use crate::rules::Ask;
use crate::{Answer, Effect, Scheduler};

/// A device stays with a job whose inputs it has, until that job is this far ahead of the least
/// served one, in time for each device that is online.
const WARM_LEAD: Duration = Duration::from_secs(5);
/// What a chunk is taken to cost while the device's rate is unknown.
const UNMEASURED_COST: Duration = Duration::from_secs(1);

impl Scheduler {
    /// Leases a chunk to a device that has been taken out, if there is any that it may have.
    pub(crate) fn grant(&mut self, device: &mut Device) -> Option<Lease> {
        let workers = self.devices.len() as u64 + 1;
        let of = self.choose_round(device, workers)?;
        self.post(device, Some(of));
        let (rate, level) = (device.rate(of), self.level);
        let record = device.records.entry(of).or_default();
        let ranges = self.change_round(of, |round| {
            let chunk = round.take_chunk(&Ask {
                remaining: round.free.len(),
                workers,
                rate,
                total_rate: round.crew.total_rate().max(rate.unwrap_or(0.0)),
                largest_chunk: record.largest_chunk,
                round_trip: device.round_trip,
            });
            let cost =
                rate.and_then(|rate| Duration::try_from_secs_f64(chunk.len() as f64 / rate).ok());
            round.service =
                round.service.max(level).saturating_add(cost.unwrap_or(UNMEASURED_COST));
            chunk
        })?;
        record.largest_chunk = record.largest_chunk.max(ranges.len());
        let lease = Lease { id: LeaseId(self.random.next_u64()), of, ranges };
        device.leases.push(Held {
            lease: lease.clone(),
            open: lease.ranges.clone(),
            granted_in: Some(device.latest_call),
        });
        Some(lease)
    }

    /// Jobs share the grid's time equally, give or take a preference for inputs that are in place.
    fn choose_round(&mut self, device: &Device, workers: u64) -> Option<RoundId> {
        let &(least, neediest) =
            self.queue.iter().find(|&&(_, of)| !device.is_benched(of, self.now))?;
        self.level = self.level.max(least);
        if !self.rounds[&neediest].was_leased {
            return Some(neediest);
        }
        let limit = self
            .level
            .saturating_add(WARM_LEAD.saturating_mul(workers.try_into().unwrap_or(u32::MAX)));
        let warm = (device.loaded.iter().flat_map(|&job| self.rounds.range(RoundId::all_of(job))))
            .filter(|&(&of, round)| {
                !round.free.is_empty() && round.service <= limit && !device.is_benched(of, self.now)
            })
            .min_by_key(|(_, round)| round.service);
        Some(warm.map_or(neediest, |(&of, _)| of))
    }

    /// Wakes waiting devices while a round has free blocks; first those that have its inputs.
    pub(crate) fn offer(&mut self, of: RoundId) {
        for warm_only in [true, false] {
            let mut last = None;
            while let Some(round) = self.rounds.get(&of).filter(|round| !round.free.is_empty())
                && let Some(id) =
                    next_after(if warm_only { &round.waiting_warm } else { &self.waiting }, last)
            {
                self.wake(id);
                last = Some(id);
            }
        }
    }

    /// Answers a device's waiting call, if there is work for it or its time is up.
    pub(crate) fn wake(&mut self, id: DeviceId) {
        let Some(mut device) = self.take_device(id) else { return };
        if let Some(waiting) = device.waiting {
            let answer = match self.grant(&mut device) {
                Some(lease) => Some(Answer {
                    kept: Vec::new(),
                    granted: vec![lease],
                    next_call: self.timing.heartbeat,
                }),
                None => (waiting.until <= self.now).then(Answer::default),
            };
            if let Some(answer) = answer {
                device.waiting = None;
                self.effects.push(Effect::Answer(waiting.ticket, answer));
            }
        }
        self.put_device(id, device);
    }
}

fn next_after(devices: &BTreeSet<DeviceId>, last: Option<DeviceId>) -> Option<DeviceId> {
    devices
        .range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
        .next()
        .copied()
}
