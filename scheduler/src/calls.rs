//! What a device's call, or its silence, means for its leases.

use idlegrid_common::protocol::{Claim, Kept, LONG_POLL, SyncRequest};
use idlegrid_common::{DeviceId, HostId, RangeSet};

use crate::device::{Device, Held, Waiting};
use crate::{Answer, Effect, MAX_LEASES, Scheduler, Ticket};

impl Scheduler {
    pub(crate) fn on_call(&mut self, ticket: Ticket, host: HostId, request: &SyncRequest) {
        let id = DeviceId { host, index: request.device.index };
        let call = (request.run, request.call);
        let overtook =
            |device: &Device| device.latest_call.0 == call.0 && device.latest_call.1 > call.1;
        if self.devices.get(&id).is_some_and(overtook)
            || self.departed.get(&id) == Some(&request.run)
        {
            // A later call has overtaken this one, so nobody is listening, and its list is out of date.
            return self.effects.push(Effect::Answer(ticket, Answer::default()));
        }
        let mut device = self.take_device(id).unwrap_or_default();
        if let Some(abandoned) = device.waiting.take() {
            self.effects.push(Effect::Answer(abandoned.ticket, Answer::default()));
        }
        if request.leaving {
            self.drop_device(device);
            self.departed.insert(id, request.run);
            return self.effects.push(Effect::Answer(ticket, Answer::default()));
        }
        device.latest_call = call;
        device.round_trip = request.round_trip.into();
        device.loaded.clone_from(&request.loaded);
        self.take_news(&mut device, request);

        let mut answer = self.settle_leases(&mut device, request);
        let latest =
            device.leases.last().map(|held| held.lease.of).or(device.post.map(|(of, _)| of));
        self.post(&mut device, latest);
        if request.wants_work && answer.granted.is_empty() && device.leases.len() < MAX_LEASES {
            answer.granted.extend(self.grant(&mut device));
        }
        if request.wants_work && request.claims.is_empty() && answer.granted.is_empty() {
            device.waiting = Some(Waiting { ticket, until: self.now + LONG_POLL });
        } else {
            self.effects.push(Effect::Answer(ticket, answer));
        }
        self.put_device(id, device);
    }

    /// Learns from the reports and failures.
    fn take_news(&mut self, device: &mut Device, request: &SyncRequest) {
        device.records.retain(|of, _| self.rounds.contains_key(of));
        for report in &request.reports {
            if let Some(claim) = request.claim(report.lease) {
                device
                    .records
                    .entry(claim.lease.of)
                    .or_default()
                    .measure(report.range.len(), report.busy.into());
            }
        }
        for failure in &request.failures {
            // When a call is repeated the lease is gone, so a failure counts once.
            if let Some(held) = device.leases.iter().find(|held| held.lease.id == failure.lease) {
                device.records.entry(held.lease.of).or_default().bench(self.now);
            }
        }
    }

    /// Brings the device's leases into line with its claims.
    fn settle_leases(&mut self, device: &mut Device, request: &SyncRequest) -> Answer {
        let mut answer = Answer { next_call: self.timing.heartbeat, ..Answer::default() };
        let mut known = Vec::new();
        for mut held in std::mem::take(&mut device.leases) {
            known.push(held.lease.id);
            let claim = request.claim(held.lease.id);
            if claim.is_none()
                && held.granted_in == Some(device.latest_call)
                && self.rounds.contains_key(&held.lease.of)
            {
                // The reply was lost, and this is the same call again.
                answer.granted.push(held.lease.clone());
                device.leases.push(held);
                continue;
            }
            let claimed =
                claim.map(|claim| held.open.intersection(&claim.open)).unwrap_or_default();
            let settled = self.change_round(held.lease.of, |round| {
                round.release(&held.open.difference(&claimed));
                claimed.difference(&round.stored)
            });
            (held.open, held.granted_in) = (settled.unwrap_or_default(), None);
            keep(device, held, &mut answer);
        }
        for claim in &request.claims {
            if !known.contains(&claim.lease.id) && device.leases.len() < MAX_LEASES {
                known.push(claim.lease.id);
                let open = self.adopt(claim);
                let record = device.records.entry(claim.lease.of).or_default();
                record.largest_chunk = record.largest_chunk.max(claim.lease.ranges.len());
                keep(
                    device,
                    Held { lease: claim.lease.clone(), open, granted_in: None },
                    &mut answer,
                );
            }
        }
        answer
    }

    /// A lease that expired, or dates from before a restart, gets back what nobody else has taken.
    fn adopt(&mut self, claim: &Claim) -> RangeSet {
        let wanted = claim.open.intersection(&claim.lease.ranges);
        self.change_round(claim.lease.of, |round| round.take_these(&wanted)).unwrap_or_default()
    }

    pub(crate) fn on_hang_up(&mut self, id: DeviceId, ticket: Ticket) {
        let waiting = self.devices.get(&id).and_then(|device| device.waiting);
        if waiting.is_some_and(|waiting| waiting.ticket == ticket)
            && let Some(device) = self.take_device(id)
        {
            self.drop_device(device);
        }
    }

    pub(crate) fn on_deadline(&mut self, id: DeviceId) {
        if self.devices.get(&id).is_some_and(|device| device.waiting.is_some()) {
            return self.wake(id);
        }
        let Some(device) = self.take_device(id) else { return };
        if !device.leases.is_empty() {
            self.effects.push(Effect::Expired(id));
        }
        self.drop_device(device);
    }
}

fn keep(device: &mut Device, held: Held, answer: &mut Answer) {
    if !held.open.is_empty() {
        answer.kept.push(Kept { lease: held.lease.id, ranges: held.open.clone() });
        device.leases.push(held);
    }
}
