//! The plan: which devices the caps leave room for, and which of those each deadline uses. It looks at every
//! device, and so is made at most so often that it stays a small part of the scheduler's time.

use std::collections::{BTreeMap, BTreeSet};

use idlegrid_common::{DeviceId, JobId};

use super::grants::{Allowance, grant};
use super::survey::Fleet;
use super::{Posting, Spared};
use crate::Scheduler;

/// How many rounds of each phase, and how many with a deadline, a plan looks at. Any further deadline runs flat out.
const ROUNDS_CONSIDERED: usize = 32;

impl Scheduler {
    pub(crate) fn plan_power(&mut self) {
        let room = self.power.caps.room(self.now, self.now + self.notice());
        if let Some(freed_at) = self.power.reservations.recount(room.clone(), self.now) {
            self.replan_by(freed_at);
        }
        let is_running =
            |job_id: &JobId| self.rounds.get(job_id).is_some_and(|round| round.is_running());
        let dues = self.power.dues.iter().filter(|(_, job_id)| is_running(job_id));
        let dues: Vec<_> = dues.take(ROUNDS_CONSIDERED).copied().collect();
        let mut rounds = self.rounds_to_plan();
        rounds.extend(dues.iter().map(|due| due.1));

        let mut fleet = self.survey(&rounds, room);
        let rivals: Vec<_> = rounds.iter().filter(|&&job_id| !self.is_paced(job_id)).collect();
        let mut verdicts = BTreeMap::new();
        for (due, job_id) in dues {
            let others = rivals.iter().filter(|&&&rival| rival != job_id);
            let owners: BTreeSet<_> = others.map(|&&rival| self.shares.owner(rival)).collect();
            let share = 1.0 / (1 + owners.len()) as f64;
            verdicts.insert(job_id, self.pace_round(&mut fleet, job_id, due, share));
        }
        rounds.retain(|job_id| verdicts.get(job_id).is_none_or(|verdict| !verdict.is_paced));
        for (device, posting) in fleet.devices.iter().zip(&mut fleet.postings) {
            if rounds.iter().any(|&job_id| self.is_wanted(device, job_id)) {
                (posting.duty, posting.is_hurried) = (1.0, true);
            }
        }
        fleet.pass_on_spare_watts();
        let (budget, postings) = fleet.finish();
        (self.power.verdicts, self.power.budget) = (verdicts, budget);
        self.post_all(&postings);
    }

    /// The neediest, and for each kind of device the neediest that it can run.
    fn rounds_to_plan(&self) -> BTreeSet<JobId> {
        let neediest = self.shares.wanting().take(ROUNDS_CONSIDERED);
        let fitting = self.classes.abilities().filter_map(|abilities| {
            self.shares
                .wanting()
                .find(|job_id| self.rounds.get(job_id).is_some_and(|it| abilities.meets(&it.needs)))
        });
        neediest.chain(fitting).chain(self.ending.iter().copied().take(ROUNDS_CONSIDERED)).collect()
    }

    /// Tells each device its part, and wakes those that wait and now have one.
    fn post_all(&mut self, postings: &BTreeMap<DeviceId, Posting>) {
        let mut changed = Vec::new();
        for (&id, device) in &mut self.devices {
            let posting = postings.get(&id).copied().unwrap_or_default();
            let is_out = posting.spared() == Some(Spared::ByCap);
            if device.waiting.is_some()
                && ((posting.duty > 0.0 && !is_out) || is_out != device.power.is_unlisted)
            {
                changed.push((id, posting.round));
            }
            device.power.post(posting, self.now);
        }
        for (id, hint) in changed {
            self.wake(id, hint);
        }
    }
}

impl Fleet<'_> {
    /// What paced devices leave of their allowances goes to devices that other jobs want, and that have none.
    fn pass_on_spare_watts(&mut self) {
        let is_left_out =
            |&at: &usize| self.postings[at].is_hurried && self.allowances[at].duty == 0.0;
        let left_out: Vec<_> = (0..self.seats.len()).filter(is_left_out).collect();
        if left_out.is_empty() || self.postings.iter().all(|posting| posting.is_hurried) {
            return;
        }
        let mut room = self.room.clone();
        for ((seat, posting), allowance) in
            self.seats.iter().zip(&self.postings).zip(&mut self.allowances)
        {
            if posting.duty > 0.0 && posting.duty < allowance.duty {
                *allowance = seat.throttle.for_duty(posting.duty, allowance.awake_watts);
            }
            let staying = f64::from(posting.stands_by) * allowance.awake_watts;
            room.take(seat.site, if posting.duty > 0.0 { allowance.watts } else { staying });
        }
        let seats: Vec<_> = left_out.iter().map(|&at| self.seats[at]).collect();
        for (at, allowance) in left_out.into_iter().zip(grant(&seats, &room, &self.room)) {
            self.allowances[at] = allowance;
        }
    }

    /// The watts that it comes to, and each device's posting.
    fn finish(self) -> (f64, BTreeMap<DeviceId, Posting>) {
        let watts = |(posting, allowance): (&Posting, &Allowance)| {
            let share =
                if allowance.duty > 0.0 { (posting.duty / allowance.duty).min(1.0) } else { 0.0 };
            let is_awake = posting.duty > 0.0 || posting.stands_by;
            share * (allowance.watts - allowance.awake_watts)
                + f64::from(is_awake) * allowance.awake_watts
        };
        let budget =
            self.postings.iter().zip(&self.allowances).map(watts).fold(0.0, |sum, it| sum + it);
        let allowed = |(posting, allowance)| Posting { allowance: Some(allowance), ..posting };
        let postings = self.postings.into_iter().zip(self.allowances).map(allowed);
        (budget, self.devices.iter().map(|device| device.id).zip(postings).collect())
    }
}
