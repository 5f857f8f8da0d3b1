//! Stepped jobs. At each checkpoint a team is gathered, the balancer shares the tiles out, and each member gets
//! one lease for the whole epoch. The rounds within it need no scheduling: tiles wait only for their neighbours.

mod lineup;
mod patience;
mod team;

use std::cmp::Reverse;

use idlegrid_common::protocol::Lease;
use idlegrid_common::{BlockRange, DeviceId, JobId, LeaseId, RangeSet};

pub(crate) use self::lineup::{Lineup, Survey};
use self::team::Member;
pub(crate) use self::team::{Stage, Team};
use crate::balancers::Worker;
use crate::device::Device;
use crate::planning_request::Problem;
use crate::telemetry::usual_line;
use crate::work_stealing::RateEstimate;
use crate::{Effect, PlanningRequest, Scheduler};

/// The most devices in a team, and the fewest tiles for each.
const MAX_TEAM: usize = 256;
const LEAST_TILES: usize = 4;
/// A newcomer is taken to have this share of the slowest member's speed, since all wait for the last.
const CAUTION: f64 = 0.5;

impl Scheduler {
    fn team(&mut self, job_id: JobId) -> Option<&mut Team> {
        self.rounds.get_mut(&job_id)?.team.as_deref_mut()
    }

    /// Ends an epoch that is over, and begins the next.
    pub(crate) fn steer(&mut self, job_id: JobId) {
        self.mind(job_id);
        let Some(round) = self.rounds.get_mut(&job_id) else { return };
        let goes_on = round.is_running() && !round.ledger.is_complete();
        let Some(team) = round.team.as_deref_mut() else { return };
        match team.stage {
            _ if self.now < team.quiet_until => return,
            Stage::Planning => return,
            Stage::Running if goes_on && !team.pending.is_empty() => return,
            Stage::Running if team.pending.is_empty() => team.learn(self.now),
            _ => {}
        }
        let freed = self.disband(job_id);
        self.gathering.remove(&job_id);
        if goes_on {
            self.gather(job_id);
        }
        freed.into_iter().for_each(|id| self.set_free(id));
    }

    /// Takes a team's leases back, and returns its devices.
    pub(crate) fn disband(&mut self, job_id: JobId) -> Vec<DeviceId> {
        let Some(team) = self.team(job_id) else { return Vec::new() };
        let members: Vec<_> = std::mem::take(&mut team.members).into_keys().collect();
        if std::mem::replace(&mut team.stage, Stage::Gathering) != Stage::Gathering {
            self.effects.push(Effect::EpochEnded(job_id));
        }
        for &id in &members {
            self.teams.remove(&id);
            if let Some(mut device) = self.take_device(id) {
                device.leases.retain(|held| held.lease.job_id != job_id);
                self.put_device(device);
            }
        }
        members
    }

    /// Gives other work to a device that waits, unless a team has it.
    pub(crate) fn set_free(&mut self, id: DeviceId) {
        let is_waiting = self.devices.get(&id).is_some_and(|device| device.waiting.is_some());
        if is_waiting && !self.teams.contains_key(&id) {
            self.wake(id, None);
        }
    }

    /// Whether a round's share lets it have a device, against every other job that wants one.
    fn has_right(&self, device: &Device, job_id: JobId) -> bool {
        let wants_it = |&other: &JobId| {
            self.may_run(device, other)
                && (other == job_id
                    || self.has_work(device, other)
                    || self.gathering.contains(&other))
        };
        self.shares.wanting().find(wants_it).is_none_or(|first| self.may_keep(job_id, first))
    }

    fn may_join(&self, device: &Device, job_id: JobId) -> bool {
        let is_running = |other: &JobId| self.rounds.get(other).is_some_and(|it| it.is_running());
        // Joining drops the block that it is on, so a job of long loads or blocks would never get one done.
        let may_leave = |own| {
            !self.may_keep(own, job_id)
                && device.rate(own).is_some()
                && device.stall() < self.timing.heartbeat
        };
        !self.teams.contains_key(&device.id)
            && !device.is_late
            && self.may_run(device, job_id)
            && self.has_right(device, job_id)
            && device.current_round().filter(is_running).is_none_or(may_leave)
    }

    /// Puts off a round's first team until its devices can have come back from a restart.
    pub(crate) fn defer(&mut self, job_id: JobId) {
        let until = self.now + 2 * self.timing.heartbeat;
        if let Some(team) = self.team(job_id) {
            team.quiet_until = until;
            self.round_timers.insert((until, job_id));
        }
    }

    /// Has a round that lacks a team look again, if this device could be in it.
    pub(crate) fn volunteer(&mut self, device: &Device) {
        if !self.gathering.is_empty() && !self.teams.contains_key(&device.id) {
            let is_open =
                |job_id: &JobId| self.gathering.contains(job_id) && self.may_run(device, *job_id);
            let first = self.shares.wanting().find(is_open);
            self.to_steer.extend(first.filter(|&job_id| self.may_join(device, job_id)));
        }
    }

    fn gather(&mut self, job_id: JobId) {
        let round = &self.rounds[&job_id];
        let seed = self.random.next_u64();
        let Some(team) = &round.team else { return };
        let joining = self.devices.values().filter(|device| self.may_join(device, job_id));
        let mut devices: Vec<&Device> = joining.map(|device| &**device).collect();
        if devices.is_empty() {
            self.gathering.insert(job_id);
            return;
        }
        let all = RangeSet::from(BlockRange::new(0, round.costs.blocks()));
        let open = all.difference(&round.ledger.accepted).iter().next();
        let epoch = open.map_or(0, |range| team.tiling.at(range.start).0);
        let known = |device: &Device| team.speeds.get(&device.id).copied();
        let slowest = devices.iter().filter_map(|device| known(device)).reduce(f64::min);
        let speed = |device: &Device| {
            known(device).unwrap_or(slowest.map_or(device.telemetry.strength, |it| it * CAUTION))
        };
        devices.sort_by_key(|it| (team.breaks_of(it.id, epoch), Reverse(speed(it).to_bits())));
        let steady = devices.iter().filter(|device| team.breaks_of(device.id, epoch) == 0).count();
        let most = (team.tiling.tiles() as usize / LEAST_TILES).min(steady.max(devices.len() / 2));
        devices.truncate(most.clamp(1, MAX_TEAM));
        devices.sort_by_key(|device| device.id);
        let usual = usual_line(devices.iter().copied());
        let worker = |device: &&Device| {
            let (background, bandwidth) = device.telemetry.line_or(usual);
            Worker { speed: speed(device) * device.power.allowed(), bandwidth, background }
        };
        let survey = Survey {
            tiling: team.tiling,
            epoch,
            balancer: team.balancer.clone(),
            devices: devices.iter().map(|device| device.id).collect(),
            hosts: devices.iter().map(worker).collect(),
            // Work is in units that only a measured device gives a meaning to.
            work: team.work.clone().filter(|_| slowest.is_some()),
            before: team.map.clone(),
            was_sample: team.is_sample,
            seed,
        };
        self.teams.extend(survey.devices.iter().map(|&id| (id, job_id)));
        let now = self.now;
        let Some(team) = self.team(job_id) else { return };
        (team.stage, team.epoch, team.began) = (Stage::Planning, epoch, now);
        team.patience.begin_epoch(now);
        team.members = survey.devices.iter().map(|&id| (id, Member::default())).collect();
        self.effects.push(Effect::Plan(PlanningRequest::new(job_id, Problem::Epoch(survey))));
    }

    pub(crate) fn on_lineup(&mut self, job_id: JobId, lineup: Lineup) {
        let Lineup { map, is_sample, shares, migrations } = lineup;
        let is_whole = shares.iter().all(|(id, _)| self.devices.contains_key(id));
        let mut lease = |ranges| Lease { id: LeaseId(self.random.next_u64()), job_id, ranges };
        let leases: Vec<_> = shares.into_iter().map(|(id, ranges)| (id, lease(ranges))).collect();
        self.to_steer.insert(job_id);
        let Some(team) = self.team(job_id) else { return };
        if !is_whole {
            return team.stage = Stage::Broken;
        }
        (team.stage, team.pending) = (Stage::Running, team.tiling.positions(team.epoch).into());
        (team.map, team.is_sample) = (map, is_sample);
        team.migrations += migrations;
        for (id, lease) in &leases {
            team.members.insert(*id, Member { lease: Some(lease.clone()), ..Member::default() });
        }
        let spare: Vec<_> = team.members.extract_if(.., |_, it| it.lease.is_none()).collect();
        self.effects.push(Effect::EpochBegan(job_id, leases.clone()));
        for (id, _) in leases {
            // Its record is how the round hears that it has gone.
            let Some(device) = self.devices.get_mut(&id) else { continue };
            device.record_mut(job_id);
            if device.waiting.is_some() {
                self.wake(id, None);
            }
        }
        for (id, _) in spare {
            self.teams.remove(&id);
            self.set_free(id);
        }
    }

    /// A member's lease, once there is one. Its other work is taken back, since the whole team waits for it.
    pub(crate) fn lease_tiles(&mut self, device: &mut Device, job_id: JobId) -> Option<Lease> {
        let team = self.team(job_id).filter(|team| team.stage == Stage::Running)?;
        let member = team.members.get_mut(&device.id).filter(|member| !member.is_granted)?;
        member.is_granted = true;
        let lease = member.lease.clone()?;
        for held in std::mem::take(&mut device.leases) {
            self.change_round(held.lease.job_id, |round| round.release(device.voter, &held.open));
        }
        Some(self.hold(device, lease, RateEstimate::NONE))
    }
}
