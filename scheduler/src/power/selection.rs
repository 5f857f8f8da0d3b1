//! Posts to a job with a deadline the most efficient devices that are enough for it.

use std::time::Duration;

use idlegrid_api::Prospect;
use idlegrid_common::JobId;

use super::caps::Room;
use super::deadlines::{self, Due, Slice};
use super::grants::{Allowance, grant};
use super::model::in_order;
use super::survey::Fleet;
use super::yields::Estimate;
use crate::Scheduler;

/// The time to a deadline is looked at in so many slices.
const SLICES: u32 = 24;
/// A new job with a deadline tries so many devices, and all if none has reported by this share of its time.
const FIRST_TRIED: usize = 8;
const PATIENCE: f64 = 0.01;

/// What a plan has made of a round's deadline.
#[derive(Clone, Copy)]
pub(super) struct Verdict {
    pub prospect: Prospect,
    /// Whether it keeps to the devices that are posted to it.
    pub is_paced: bool,
}

impl Scheduler {
    /// Posts to a round the devices that it needs, of those that earlier deadlines have left. Owners' shares
    /// leave it `share` of any device's time.
    pub(super) fn pace_round(
        &self,
        fleet: &mut Fleet,
        job_id: JobId,
        due: Due,
        share: f64,
    ) -> Verdict {
        let round = &self.rounds[&job_id];
        let usual = *fleet.usual_costs.entry(job_id).or_insert_with(|| round.yields.usual_cost());
        let able = (0..fleet.devices.len()).filter(|&at| self.is_able(fleet.devices[at], job_id));
        let able: Vec<_> =
            able.map(|at| (at, self.estimate(fleet.devices[at], job_id, usual))).collect();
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
            let rate = full * self.power.load_forecast.load(self.now, rate / full);
            (prospect, deadlines::choose(best.iter().map(|&(at, it)| (it, free(at))), rate))
        };

        let may_check = |at: usize| !round.ledger.pick(fleet.devices[at].voter, 1).is_empty();
        let mut chosen = best.iter().zip(&duties).filter(|(_, duty)| **duty > 0.0);
        // A second opinion must come from another volunteer, however efficient the first is.
        let lacks_checker =
            round.ledger.unleased() > 0 && !chosen.any(|(&(at, _), _)| may_check(at));
        let mut others = best.iter().filter(|_| lacks_checker).map(|&(at, _)| (at, free(at)));
        let checker = others.find(|&(at, free)| free > 0.0 && may_check(at));
        for (at, duty) in best.iter().map(|it| it.0).zip(duties).chain(checker) {
            let posting = &mut fleet.postings[at];
            // A device that serves two deadlines gives the time of both to the earlier.
            posting.round = posting.round.or((duty > 0.0).then_some(job_id));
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
                let duty = allowances[at].duty;
                let taken = fleet.postings[at].duty;
                [at_best + duty * rate * hope, likely + (duty - taken).max(0.0) * rate]
            })
        };
        let mut known = vec![(fleet.room.clone(), rates(&fleet.allowances))];
        let mut under = |room: Room| match known.iter().find(|it| it.0 == room) {
            Some(found) => found.1,
            None => known.push_mut((room.clone(), rates(&grant(&fleet.seats, &room, &room)))).1,
        };
        let length: Duration = due.at.saturating_sub(self.now) / SLICES;
        let slice = |number| {
            let start = self.now + length * number;
            let end = self.now + length * (number + 1);
            let middle = start + length / 2;
            let [at_best, _] = under(self.power.caps.room(middle, middle));
            let [_, likely] = under(self.power.caps.room(start, end));
            Slice {
                at_best,
                likely: likely * share * self.power.load_forecast.availability(middle),
            }
        };
        (0..SLICES).map(slice).collect()
    }
}
