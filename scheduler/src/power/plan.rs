//! The plan: which devices the caps leave room for, and which of those each deadline uses. It looks at every
//! device, and so is made at most so often that it stays a small part of the scheduler's time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlegrid_common::RoundId;
use idlegrid_common::api::Prospect;

use super::caps::Room;
use super::deadlines::{self, Due, Slice};
use super::grants::{Allowance, Seat, grant};
use super::model::{Unit, in_order};
use super::yields::Estimate;
use super::{Posting, Spared};
use crate::Scheduler;
use crate::device::Device;

/// How many running rounds, and how many with a deadline, a plan looks at. Any further deadline runs flat out.
const ROUNDS_CONSIDERED: usize = 32;
/// The time to a deadline is looked at in so many slices.
const SLICES: u32 = 24;
/// A device that works is replaced only by one that is this much better, and never for a member of a team.
const INERTIA: f64 = 1.03;
const TEAM_INERTIA: f64 = 1e6;
/// A new job with a deadline tries so many devices, and all if none has reported by this share of its time.
const FIRST_TRIED: usize = 8;
const PATIENCE: f64 = 0.01;

/// The devices that some job wants, in the order of their ids.
struct Fleet<'a> {
    devices: Vec<&'a Device>,
    seats: Vec<Seat>,
    /// The caps at the moment, and each device's part of them.
    room: Room,
    allowances: Vec<Allowance>,
    postings: Vec<Posting>,
    /// The joules for a block of each round, on its median device.
    usual_costs: BTreeMap<RoundId, Option<f64>>,
}

impl Scheduler {
    pub(crate) fn plan_power(&mut self) {
        let room = self.power.caps.room(self.now, self.now + self.notice());
        if let Some(freed_at) = self.power.pledges.recount(room.clone(), self.now) {
            self.replan_by(freed_at);
        }
        let is_running = |of: &RoundId| self.rounds.get(of).is_some_and(|round| round.is_running());
        let dues = self.power.dues.iter().filter(|(_, of)| is_running(of));
        let dues: Vec<_> = dues.take(ROUNDS_CONSIDERED).copied().collect();
        let mut rounds: Vec<_> = self.shares.wanting().take(ROUNDS_CONSIDERED).collect();
        rounds
            .extend(self.ending.iter().take(ROUNDS_CONSIDERED).chain(dues.iter().map(|it| &it.1)));

        let mut fleet = self.survey(&rounds, room);
        let is_hurried = |of: &&RoundId| !self.is_paced(**of);
        let rivals: BTreeSet<_> =
            rounds.iter().filter(is_hurried).map(|&of| (self.shares.owner(of), of)).collect();
        let mut verdicts = BTreeMap::new();
        for (due, of) in dues {
            let owners: BTreeSet<_> =
                rivals.iter().filter(|it| it.1 != of).map(|it| it.0).collect();
            verdicts
                .insert(of, self.pace_round(&mut fleet, of, due, 1.0 / (1 + owners.len()) as f64));
        }
        let is_paced =
            |of: &RoundId| verdicts.get(of).is_some_and(|verdict: &Verdict| verdict.is_paced);
        let (mut budget, mut postings) = (0.0, BTreeMap::new());
        for ((device, allowance), mut posting) in
            fleet.devices.iter().zip(fleet.allowances).zip(fleet.postings)
        {
            if rounds.iter().any(|of| !is_paced(of) && self.is_wanted(device, *of)) {
                (posting.duty, posting.is_hurried) = (1.0, true);
            }
            posting.allowance = Some(allowance);
            let is_awake = posting.duty > 0.0 || posting.stands_by;
            let share =
                if allowance.duty > 0.0 { (posting.duty / allowance.duty).min(1.0) } else { 0.0 };
            budget += share * (allowance.watts - allowance.awake_watts)
                + f64::from(is_awake) * allowance.awake_watts;
            postings.insert(device.id, posting);
        }
        (self.power.verdicts, self.power.budget) = (verdicts, budget);
        self.post_all(&postings);
    }

    /// Whether a round has anything for a device to do, power aside.
    fn is_wanted(&self, device: &Device, of: RoundId) -> bool {
        self.is_able(device, of)
            && self.rounds.get(&of).is_some_and(|round| {
                round.is_running()
                    && (!round.free.is_empty()
                        || round.team.is_some()
                        || !round.stragglers.is_empty()
                        || device.current_round() == Some(of)
                        || round.has_work_for(device.party))
            })
    }

    fn survey(&self, rounds: &[RoundId], room: Room) -> Fleet<'_> {
        let (mut devices, mut seats, mut usual_costs) = (Vec::new(), Vec::new(), BTreeMap::new());
        // The oldest job sets the order, so that it does not change with whose turn it is.
        let by_age: BTreeSet<_> = rounds.iter().copied().collect();
        for device in self.devices.values().filter(|device| !device.is_silent(self.now)) {
            let mut candidates = device.current_round().into_iter().chain(by_age.iter().copied());
            let Some(of) = candidates.find(|&of| self.is_wanted(device, of)) else { continue };
            let usual =
                *usual_costs.entry(of).or_insert_with(|| self.rounds[&of].yields.usual_cost());
            let estimate = self.estimate(device, of, usual);
            let unit = self.unit(device, estimate);
            seats.push(Seat {
                // Rounds are compared by their usual costs.
                unit: Unit { rate: unit.rate * usual.unwrap_or(1.0), ..unit },
                site: self.power.site(device.id.host),
                throttle: device.power.throttle(),
                is_sure: device.is_nimble(of),
            });
            devices.push(&**device);
        }
        let (allowances, postings) = (grant(&seats, &room), vec![Posting::default(); seats.len()]);
        Fleet { devices, seats, room, allowances, postings, usual_costs }
    }

    fn estimate(&self, device: &Device, of: RoundId, usual_cost: Option<f64>) -> Estimate {
        let round = &self.rounds[&of];
        let standing = self.power.relative_costs.get(&device.id).unwrap_or(&1.0);
        let guess = device.power.draw().watts / (usual_cost.unwrap_or(1.0) * standing);
        round.yields.estimate(
            device.id,
            guess,
            round.ledger.blocks as f64 / self.devices.len() as f64,
        )
    }

    /// As it is ranked.
    fn unit(&self, device: &Device, Estimate { rate, hope, hope_at_work }: Estimate) -> Unit {
        let favour = match device.leases.is_empty() {
            _ if self.teams.contains_key(&device.id) => TEAM_INERTIA,
            false => INERTIA * hope_at_work,
            true => hope,
        };
        let draw = device.power.draw();
        Unit {
            id: device.id,
            rate: rate * favour,
            watts: draw.watts,
            awake_watts: draw.awake_watts,
        }
    }

    /// Posts to a round the devices that it needs, of those that earlier deadlines have left. Owners' shares
    /// leave it `share` of any device's time.
    fn pace_round(&self, fleet: &mut Fleet, of: RoundId, due: Due, share: f64) -> Verdict {
        let round = &self.rounds[&of];
        let usual = *fleet.usual_costs.entry(of).or_insert_with(|| round.yields.usual_cost());
        let able = (0..fleet.devices.len()).filter(|&at| self.is_able(fleet.devices[at], of));
        let able: Vec<_> =
            able.map(|at| (at, self.estimate(fleet.devices[at], of, usual))).collect();
        let units: Vec<_> = able.iter().map(|&(at, it)| self.unit(fleet.devices[at], it)).collect();
        let best: Vec<_> = in_order(&units).into_iter().map(|(place, _)| able[place]).collect();
        let free = |at: usize| (fleet.allowances[at].duty - fleet.postings[at].duty).max(0.0);

        let (prospect, duties) = if usual.is_none() {
            let began = round.opened_at.max(due.at.saturating_sub(due.span));
            if self.now >= due.aim().min(began + due.span.mul_f64(PATIENCE)) {
                let prospect = if self.now > due.at { Prospect::Late } else { Prospect::Unknown };
                return Verdict { prospect, is_paced: false };
            }
            let mut tries = 0..FIRST_TRIED;
            let tried = |&(at, _): &_| {
                if free(at) > 0.0 { tries.next().map(|_| free(at)) } else { Some(0.0) }
            };
            (Prospect::Unknown, best.iter().map_while(tried).collect::<Vec<_>>())
        } else {
            let slices = self.slices(fleet, &able, due, share);
            let (prospect, rate) =
                deadlines::need(due, self.now, round.blocks_left() as f64, &slices);
            if prospect != Prospect::OnTime {
                return Verdict { prospect, is_paced: false };
            }
            let full: f64 = able.iter().map(|(_, estimate)| estimate.rate).sum();
            let rate = full * self.power.almanac.load(self.now, rate / full);
            (prospect, deadlines::choose(best.iter().map(|&(at, it)| (it, free(at))), rate))
        };

        let may_check = |at: usize| !round.ledger.pick(fleet.devices[at].party, 1).is_empty();
        let mut chosen = best.iter().zip(&duties).filter(|(_, duty)| **duty > 0.0);
        // A second opinion must come from another volunteer, however efficient the first is.
        let lacks_checker =
            round.ledger.unleased() > 0 && !chosen.any(|(&(at, _), _)| may_check(at));
        let mut others = best.iter().filter(|_| lacks_checker).map(|&(at, _)| (at, free(at)));
        let checker = others.find(|&(at, free)| free > 0.0 && may_check(at));
        for (at, duty) in best.iter().map(|it| it.0).zip(duties).chain(checker) {
            let posting = &mut fleet.postings[at];
            // A device that serves two deadlines gives the time of both to the earlier.
            posting.round = posting.round.or((duty > 0.0).then_some(of));
            posting.duty += duty;
            posting.stands_by |= fleet.allowances[at].duty > 0.0;
        }
        Verdict { prospect, is_paced: true }
    }

    /// What the `able` devices could give a round from now until it is due.
    fn slices(
        &self,
        fleet: &Fleet,
        able: &[(usize, Estimate)],
        due: Due,
        share: f64,
    ) -> Vec<Slice> {
        let rates = |allowances: &[Allowance]| {
            able.iter().fold([0.0; 2], |[at_best, likely], &(at, Estimate { rate, hope, .. })| {
                let (duty, taken) = (allowances[at].duty, fleet.postings[at].duty);
                [at_best + duty * rate * hope, likely + (duty - taken).max(0.0) * rate]
            })
        };
        let mut known = vec![(fleet.room.clone(), rates(&fleet.allowances))];
        let mut under = |room: Room| match known.iter().find(|it| it.0 == room) {
            Some(found) => found.1,
            None => known.push_mut((room.clone(), rates(&grant(&fleet.seats, &room)))).1,
        };
        let length: Duration = due.at.saturating_sub(self.now) / SLICES;
        let slice = |number| {
            let (start, end) = (self.now + length * number, self.now + length * (number + 1));
            let middle = start + length / 2;
            let [at_best, _] = under(self.power.caps.room(middle, middle));
            let [_, likely] = under(self.power.caps.room(start, end));
            Slice { at_best, likely: likely * share * self.power.almanac.availability(middle) }
        };
        (0..SLICES).map(slice).collect()
    }

    /// Tells each device its part, and wakes those that wait and now have one.
    fn post_all(&mut self, postings: &BTreeMap<idlegrid_common::DeviceId, Posting>) {
        let (mut changed, unwanted) = (Vec::new(), Posting::default());
        for (&id, device) in &mut self.devices {
            let posting = *postings.get(&id).unwrap_or(&unwanted);
            let spared = posting.spared();
            if device.waiting.is_some()
                && (posting.duty > 0.0
                    || (spared == Some(Spared::ByCap)) != device.power.is_unlisted)
            {
                changed.push(id);
            }
            device.power.post(posting);
        }
        for id in changed {
            self.wake(id, self.devices.get(&id).and_then(|device| device.power.posting.round));
        }
    }
}

/// What a plan has made of a round's deadline.
#[derive(Clone, Copy)]
pub(super) struct Verdict {
    pub prospect: Prospect,
    /// Whether it keeps to the devices that are posted to it.
    pub is_paced: bool,
}
