//! What a device's call, or its silence, means for its leases.

use idlegrid_common::protocol::{Claim, Kept, LONG_POLL, Lease, SyncRequest};
use idlegrid_common::{Abilities, DeviceId, HostId, RangeSet};

use crate::device::{Device, Held, Waiting};
use crate::round::RoundState;
use crate::work_stealing::{block, first_block};
use crate::{Answer, Effect, MAX_LEASES, Scheduler, Ticket};

impl Scheduler {
    pub(crate) fn on_call(&mut self, ticket: Ticket, host: HostId, request: &SyncRequest) {
        let id = DeviceId { host, index: request.device.index };
        let call = (request.run, request.call);
        let overtook =
            |device: &Device| device.latest_call.0 == call.0 && device.latest_call.1 > call.1;
        let standing = self.standing(host);
        if standing.is_quarantined() {
            return self.effects.push(Effect::Answer(ticket, Answer::default()));
        }
        if self.devices.get(&id).is_some_and(|device| overtook(device))
            || self.departed.get(&id) == Some(&request.run)
        {
            // A later call has overtaken this one, so nobody is listening, and its list is out of date.
            return self.effects.push(Effect::Answer(ticket, Answer::default()));
        }
        let abilities =
            Abilities { trust: standing.volunteer.is_none(), ..request.abilities.clone() };
        let is_new = !self.devices.contains_key(&id);
        let mut device = self.take_device(id).unwrap_or_else(|| {
            let device = Device::new(id, standing.voter(host), abilities.clone());
            self.classes.join(&device);
            self.on_fleet_change(self.online());
            Box::new(device)
        });
        if device.abilities != abilities {
            self.leave_class(&device);
            device.abilities = abilities;
            self.classes.join(&device);
        }
        if let Some(abandoned) = device.waiting.take() {
            self.effects.push(Effect::Answer(abandoned.ticket, Answer::default()));
        }
        if request.leaving {
            self.take_telemetry(&mut device, request);
            self.drop_device(&mut device);
            self.withdraw_reservation(&device);
            self.departed.insert(id, request.run);
            return self.effects.push(Effect::Answer(ticket, Answer::default()));
        }
        self.take_news(&mut device, request);
        self.take_telemetry(&mut device, request);

        let mut granted = self.settle_leases(&mut device, request);
        if self.shed(&mut device) {
            granted.clear();
        }
        let post = device
            .post
            .map(|(job_id, _)| job_id)
            .filter(|&job_id| self.has_power_for(&device, job_id));
        let latest = device.current_round().or(post);
        self.post(&mut device, latest);
        if let Some(&job_id) = self.teams.get(&id) {
            if let Some(lease) = self.lease_tiles(&mut device, job_id) {
                granted = vec![lease];
            }
        } else if granted.is_empty() && device.leases.len() < MAX_LEASES {
            granted.extend(match request.wants_work {
                true => self.grant(&mut device, None),
                false => self.preempt(&mut device),
            });
        }
        self.bill(&mut device);
        if request.wants_work && request.claims.is_empty() && granted.is_empty() {
            let wait = if is_new { self.out_of_step(LONG_POLL) } else { LONG_POLL };
            device.waiting = Some(Waiting { ticket, until: self.now + wait });
            self.reservation(&mut device);
        } else {
            let wait = self.next_call(&device);
            device.next_call = if is_new { self.out_of_step(wait) } else { wait };
            let wants_inventory = self.wants_inventory(&device);
            let duty = self.reservation(&mut device);
            let known = device.leases.iter().filter(|held| held.granted_in.is_none());
            let kept = known.map(|held| Kept {
                lease: held.lease.id,
                ranges: held.open.iter().chain(held.racing.map(block)).collect(),
            });
            let next_call = device.next_call;
            let answer = Answer { kept: kept.collect(), granted, next_call, wants_inventory, duty };
            self.effects.push(Effect::Answer(ticket, answer));
        }
        let job_id = device.current_round();
        self.put_device(device);
        job_id.into_iter().for_each(|job_id| self.revise(job_id));
    }

    /// Brings the device's leases into line with its claims, and returns those to grant again.
    fn settle_leases(&mut self, device: &mut Device, request: &SyncRequest) -> Vec<Lease> {
        let mut granted = Vec::new();
        for held in &mut device.leases {
            let claim = request.claim(held.lease.id);
            let is_running =
                self.rounds.get(&held.lease.job_id).is_some_and(RoundState::is_running);
            if claim.is_none() && held.granted_in == Some(device.latest_call) && is_running {
                // The reply was lost, and this is the same call again.
                granted.push(held.lease.clone());
                continue;
            }
            let claimed =
                claim.filter(|_| is_running).map(|claim| held.open.intersection(&claim.open));
            let claimed = claimed.unwrap_or_default();
            let open = self.change_round(held.lease.job_id, |round| {
                round.release(device.voter, &held.open.difference(&claimed));
                round.still_wanted(device.voter, &claimed)
            });
            (held.open, held.racing, held.granted_in) = (open.unwrap_or_default(), None, None);
        }
        for (place, claim) in
            request.claims.iter().filter(|claim| !claim.open.is_empty()).enumerate()
        {
            self.adopt(device, claim, place);
        }
        if let Some(first) =
            device.leases.first().filter(|held| held.is_empty() && held.granted_in.is_none())
        {
            // Any time since its last result has come to nothing, and its next starts afresh.
            let job_id = first.lease.job_id;
            let stall = device.stall();
            device
                .records
                .iter_mut()
                .filter(|(round, _)| *round == job_id)
                .for_each(|(_, record)| record.waste(stall));
            device.progressed_at = self.now;
        }
        device.leases.retain(|held| !held.is_empty() || held.granted_in.is_some());
        granted
    }

    /// Takes up what is left of a claim, which is at this `place` among those with blocks to compute.
    fn adopt(&mut self, device: &mut Device, claim: &Claim, place: usize) {
        let job_id = claim.lease.job_id;
        // An epoch that has been called off is never taken up again.
        let round = self.rounds.get_mut(&job_id).filter(|it| it.is_running() && it.team.is_none());
        let Some(round) = round.filter(|round| !round.ledger.barred.contains_key(&device.id.host))
        else {
            return;
        };
        let known = device.leases.iter().position(|held| held.lease.id == claim.lease.id);
        let at = match known {
            Some(at) => at,
            None if device.leases.iter().filter(|held| !held.is_empty()).count() >= MAX_LEASES => {
                return;
            }
            None => {
                // It expired, or dates from before a restart, and gets what nobody else has taken.
                let open = round.take_free(&claim.open.intersection(&claim.lease.ranges));
                let record = device.record_mut(job_id);
                record.largest_chunk =
                    record.largest_chunk.max(round.costs.weigh(claim.lease.ranges.iter()));
                let at = place.min(device.leases.len());
                device.leases.insert(at, Held::new(claim.lease.clone(), open, None));
                at
            }
        };
        // The block that it is in the middle of stays its to finish, even if another device has it.
        let held = &mut device.leases[at];
        if let Some(running) =
            first_block(&claim.open).filter(|_| place == 0 && round.has_work_stealing)
            && !held.open.covers(running)
            && !round.still_wanted(device.voter, &running.into()).is_empty()
            && (held.checks.covers(running) || !round.ledger.accepted.covers(running))
            && claim.lease.ranges.covers(running)
        {
            held.open.extend(round.take_free(&RangeSet::from(running)).iter());
            held.racing = (!held.open.covers(running)).then_some(running.start);
        }
        self.relist(job_id);
    }

    pub(crate) fn on_hang_up(&mut self, id: DeviceId, ticket: Ticket) {
        let waiting = self.devices.get(&id).and_then(|device| device.waiting);
        if waiting.is_some_and(|waiting| waiting.ticket == ticket)
            && let Some(mut device) = self.take_device(id)
        {
            self.drop_device(&mut device);
        }
    }

    pub(crate) fn on_dismissal(&mut self, host: HostId) {
        while let Some((&id, _)) = self.devices.range(DeviceId::all_of(host)).next()
            && let Some(mut device) = self.take_device(id)
        {
            let waiting = device.waiting.take();
            self.effects.extend(waiting.map(|call| Effect::Answer(call.ticket, Answer::default())));
            self.drop_device(&mut device);
        }
    }

    pub(crate) fn on_deadline(&mut self, id: DeviceId) {
        if self.devices.get(&id).is_some_and(|device| device.waiting.is_some()) {
            self.wake(id, None);
            return;
        }
        let Some(mut device) = self.take_device(id) else { return };
        if self.now < device.answered_at + self.timing.lease_timeout {
            device.is_late = true;
            return self.put_device(device);
        }
        if !device.leases.is_empty() {
            self.churn.on_vanish();
            self.effects.push(Effect::Expired(id));
        }
        self.drop_device(&mut device);
    }
}
