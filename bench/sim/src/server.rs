//! The simulated server. Its store and its plans take no time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use idlegrid_common::protocol::{Grant, Lease, Report, SyncReply, SyncRequest};
use idlegrid_common::stencil::Halo;
use idlegrid_common::{DeviceId, Digest, HostId, LeaseId, Packed};
use idlegrid_scheduler::{Answer, Effect, Event, Offer, Ticket};

use crate::workload::ITEM_BYTES;
use crate::world::{HostWindow, SimEvent, World};

impl World<'_> {
    pub fn serve(&mut self, host_window: HostWindow, request: Box<SyncRequest>) {
        self.trace.calls += 1;
        self.tickets += 1;
        self.fruitless_calls =
            if request.reports.is_empty() { self.fruitless_calls + 1 } else { 0 };
        let ticket = Ticket(self.tickets);
        let host = HostId(u64::from(host_window.host) + 1);
        let job_id = self.job_id;
        let device = DeviceId { host, index: request.device.index };
        let time = self.now.saturating_sub(self.truth.zero).as_secs_f64();
        let is_due =
            |it: &&Report| request.claim(it.lease).is_some_and(|it| it.lease.job_id == job_id);
        for &Report { range, lease, busy, .. } in request.reports.iter().filter(is_due) {
            if let Some((_, hosts)) = self.trace.epochs.last_mut() {
                *hosts.entry(host_window.host).or_default() += Duration::from(busy).as_secs_f64();
            }
            for judged in self.scheduler.judge([Offer {
                job_id,
                range,
                device,
                lease,
                retriable: Default::default(),
            }]) {
                if let Some(tree) = &self.truth.tree {
                    let blocks = judged.accepted.positions().map(|at| tree.spawn(at)).sum();
                    self.handle(Event::Spawned(job_id, device, blocks));
                }
                let delivery = self.store.append(host, range, judged, time);
                self.handle(Event::Stored(job_id, delivery));
            }
        }
        self.calls.insert(ticket, (host_window, self.now));
        self.handle(Event::Called { ticket, host, request });
    }

    pub fn handle(&mut self, event: Event) {
        let mut solutions = Vec::new();
        for effect in self.scheduler.handle(event, self.now) {
            match effect {
                Effect::Answer(ticket, answer) => self.answer(ticket, answer),
                Effect::Finished(_) => self.is_finished = true,
                Effect::Compare(asked) => {
                    let (outcome, time) = self.store.compare(asked, self.truth);
                    let done = SimEvent::Compared(Box::new((asked, outcome)));
                    self.plan(self.now + time, HostWindow { host: 0, window: 0 }, done);
                }
                Effect::Plan(planning_request) => solutions.push(planning_request.solve()),
                Effect::EpochBegan(_, leases) => self.begin_epoch(&leases),
                Effect::EpochEnded(_) => self.end_epoch(),
                Effect::Decided(verdict) => self.store.apply(verdict),
                Effect::Failed(..) => self.has_failed = true,
                Effect::Expired(_) | Effect::FrameEnded(..) | Effect::BlockFailed(..) => {}
            }
        }
        solutions.into_iter().for_each(|solution| self.handle(Event::Planned(solution)));
    }

    fn answer(
        &mut self,
        ticket: Ticket,
        Answer { kept, granted, next_call, wants_inventory, duty }: Answer,
    ) {
        let Some((host_window, since)) = self.calls.remove(&ticket) else { return };
        self.trace.chunks += granted.len() as u64;
        let grant = |lease: Lease| {
            let bytes =
                self.truth.tree.as_ref().map_or(0, |_| lease.ranges.len() * u64::from(ITEM_BYTES));
            self.truth.traffic.borrow_mut().downloaded += bytes;
            // Claims are not checked here, so any MAC will do.
            let mac = Digest([0; 32].into());
            let work = Arc::clone(&self.truth.work);
            Grant {
                lease,
                mac,
                work,
                label: Default::default(),
                items: Packed(vec![0; bytes as usize]),
                tasks: Vec::new(),
            }
        };
        let reply = SyncReply {
            kept,
            grants: granted.into_iter().map(grant).collect(),
            next_call: next_call.into(),
            waited: (self.now - since).into(),
            wants_inventory,
            duty,
            ..SyncReply::default()
        };
        self.send(self.now, host_window, SimEvent::Reply(Box::new(reply)));
    }

    fn begin_epoch(&mut self, leases: &[(DeviceId, Lease)]) {
        let Some(tiling) = self.truth.work.tiling() else { return };
        for (DeviceId { host, .. }, lease) in leases {
            let owner = |at| (tiling.at(at).1, (host.0 as u32 - 1, lease.id));
            self.owners.extend(lease.ranges.positions().map(owner));
        }
        let online = self.hosts.iter().filter(|host| host.session.is_some()).count();
        self.trace.epochs.push((online.max(1), BTreeMap::new()));
    }

    fn end_epoch(&mut self) {
        for (host, lease) in
            std::mem::take(&mut self.owners).into_values().collect::<BTreeMap<_, _>>()
        {
            self.send(self.now, self.host_window(host), SimEvent::EpochEnded(lease));
        }
    }

    /// Passes the halos that a lease has sent on to the hosts that need them.
    pub fn relay(&mut self, from: LeaseId, halos: Vec<Halo>) {
        let Some(tiling) = self.truth.work.tiling() else { return };
        let mut by_receiver = BTreeMap::<_, Vec<_>>::new();
        for halo in halos {
            let owner = |tile| self.owners.get(&tile).copied();
            let receiver = tiling.neighbour(halo.tile, halo.side).and_then(owner);
            if let Some(receiver) =
                receiver.filter(|_| owner(halo.tile).is_some_and(|it| it.1 == from))
            {
                by_receiver.entry(receiver).or_default().push(halo);
            }
        }
        for ((host, lease), halos) in by_receiver {
            let Some(session) = &mut self.hosts[host as usize].session else { continue };
            let bytes = tiling.bytes_of(&halos) as u64;
            self.truth.traffic.borrow_mut().downloaded += bytes;
            let through =
                session.link.down.carry(&self.scenario.hosts[host as usize], self.now, bytes);
            self.send(through, self.host_window(host), SimEvent::HalosReceived(lease, halos));
        }
    }
}
