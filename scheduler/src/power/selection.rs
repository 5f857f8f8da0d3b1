//! Energy-aware selection: a job with a deadline gets the most efficient devices that are enough for it.

use std::time::Duration;

use idlegrid_api::Prospect;
use idlegrid_common::JobId;

use super::Demand;
use super::allowances::{Allowance, allocate};
use super::caps::Room;
use super::deadlines::{self, Due, TimeSlice};
use super::efficiency::Estimate;
use super::model::by_efficiency;
use super::planner::Planner;

/// The time to a deadline is divided into this many slices.
const TIME_SLICES: u32 = 24;
/// A job with a deadline starts on this many devices, until one has reported.
const FIRST_TRIED: usize = 8;
/// If none has reported after this share of the job's time, it runs flat out.
const FIRST_REPORT_SHARE: f64 = 0.01;

/// What a plan has made of a job's deadline.
#[derive(Clone, Copy)]
pub(super) struct Pacing {
    pub prospect: Prospect,
    /// Whether the job keeps to the devices that are chosen for it.
    pub is_paced: bool,
}

impl<D: Demand> Planner<'_, D> {
    /// Chooses the devices that a job needs, from those that earlier deadlines have left. Fair sharing
    /// leaves the job `share` of any device's time.
    pub fn pace(&mut self, job_id: JobId, due: Due, share: f64) -> Pacing {
        let usual = self.usual_cost(job_id);
        let able =
            (0..self.devices.len()).filter(|&at| self.demand.can_run(self.devices[at], job_id));
        let able: Vec<_> =
            able.map(|at| (at, self.estimate(self.devices[at], job_id, usual))).collect();
        let units: Vec<_> =
            able.iter().map(|&(at, it)| self.ranked(self.devices[at], it)).collect();
        let best: Vec<_> =
            by_efficiency(&units).into_iter().map(|(place, _)| able[place]).collect();
        let free = |at: usize| (self.allowances[at].duty - self.plans[at].duty).max(0.0);

        let (prospect, duties) = if usual.is_none() {
            let began = self.power.jobs[&job_id].opened_at.max(due.at.saturating_sub(due.span));
            if self.now >= due.aim().min(began + due.span.mul_f64(FIRST_REPORT_SHARE)) {
                let prospect = if self.now > due.at { Prospect::Late } else { Prospect::Unknown };
                return Pacing { prospect, is_paced: false };
            }
            let mut tries = 0..FIRST_TRIED;
            let tried = |&(at, _): &_| {
                if free(at) > 0.0 { tries.next().map(|_| free(at)) } else { Some(0.0) }
            };
            (Prospect::Unknown, best.iter().map_while(tried).collect::<Vec<_>>())
        } else {
            let slices = self.time_slices(&able, due, share);
            let left = self.demand.blocks_left(job_id) as f64;
            let (prospect, rate) = deadlines::needed_rate(due, self.now, left, &slices);
            if prospect != Prospect::OnTime {
                return Pacing { prospect, is_paced: false };
            }
            let full: f64 = able.iter().map(|(_, estimate)| estimate.rate).sum();
            let rate = full * self.power.load_forecast.load(self.now, rate / full);
            (prospect, deadlines::duties_for(best.iter().map(|&(at, it)| (it, free(at))), rate))
        };

        // A second opinion must come from another volunteer, however efficient the first one is.
        let can_check = |at: usize| self.demand.can_check(self.devices[at], job_id);
        let mut chosen = best.iter().zip(&duties).filter(|(_, duty)| **duty > 0.0);
        let lacks_checker =
            self.demand.has_unleased_checks(job_id) && !chosen.any(|(&(at, _), _)| can_check(at));
        let mut others = best.iter().filter(|_| lacks_checker).map(|&(at, _)| (at, free(at)));
        let checker = others.find(|&(at, free)| free > 0.0 && can_check(at));
        for (at, duty) in best.iter().map(|it| it.0).zip(duties).chain(checker) {
            let plan = &mut self.plans[at];
            // A device that serves two deadlines gives the time of both to the earlier one.
            plan.job_id = plan.job_id.or((duty > 0.0).then_some(job_id));
            plan.duty += duty;
            plan.stands_by |= self.allowances[at].duty > 0.0;
        }
        Pacing { prospect, is_paced: true }
    }

    /// The rates that the `able` devices could give a job, from now until it is due.
    fn time_slices(&self, able: &[(usize, Estimate)], due: Due, share: f64) -> Vec<TimeSlice> {
        let rates = |allowances: &[Allowance]| {
            able.iter().fold(
                [0.0; 2],
                |[at_best, likely], &(at, Estimate { rate, optimism, .. })| {
                    let duty = allowances[at].duty;
                    let taken = self.plans[at].duty;
                    [at_best + duty * rate * optimism, likely + (duty - taken).max(0.0) * rate]
                },
            )
        };
        // Caps seldom change, so each distinct set of them is allocated only once.
        let mut known = vec![(self.room.clone(), rates(&self.allowances))];
        let mut rates_under = |room: Room| match known.iter().find(|it| it.0 == room) {
            Some(found) => found.1,
            None => {
                known.push_mut((room.clone(), rates(&allocate(&self.consumers, &room, &room)))).1
            }
        };
        let length: Duration = due.at.saturating_sub(self.now) / TIME_SLICES;
        let slice = |number| {
            let start = self.now + length * number;
            let end = self.now + length * (number + 1);
            let middle = start + length / 2;
            let [at_best, _] = rates_under(self.power.caps.room(middle, middle));
            let [_, likely] = rates_under(self.power.caps.room(start, end));
            let availability = self.power.load_forecast.availability(middle);
            TimeSlice { at_best, likely: likely * share * availability }
        };
        (0..TIME_SLICES).map(slice).collect()
    }
}
