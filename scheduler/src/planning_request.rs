//! Decisions that take too long for an event. The caller works them out wherever it likes, and the
//! scheduler goes on answering calls meanwhile.

use std::fmt;
use std::sync::Arc;

use idlegrid_common::RoundId;

use crate::Scheduler;
use crate::placement::{Shares, Situation};
use crate::stencil::{Lineup, Survey};

/// A copy of all that a placement or a balancer needs to know of a round.
#[derive(Clone)]
pub struct PlanningRequest {
    /// The round.
    pub of: RoundId,
    problem: Arc<Problem>,
}

pub(crate) enum Problem {
    Loop(Situation),
    Leg(Survey),
}

/// The answer to a [`PlanningRequest`].
#[derive(Clone, Debug)]
pub struct Solution(RoundId, Plan);

#[derive(Clone, Debug)]
enum Plan {
    Loop(Shares),
    Leg(Lineup),
}

impl PlanningRequest {
    pub(crate) fn new(of: RoundId, problem: Problem) -> Self {
        Self { of, problem: Arc::new(problem) }
    }

    /// It may take a second.
    pub fn solve(&self) -> Solution {
        let plan = match &*self.problem {
            Problem::Loop(situation) => Plan::Loop(situation.share_out()),
            Problem::Leg(survey) => Plan::Leg(survey.line_up()),
        };
        Solution(self.of, plan)
    }
}

impl PartialEq for PlanningRequest {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.problem, &other.problem)
    }
}

impl fmt::Debug for PlanningRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Question").field("of", &self.of).finish_non_exhaustive()
    }
}

impl Scheduler {
    pub(crate) fn on_solution(&mut self, Solution(of, plan): Solution) {
        match plan {
            Plan::Loop(shares) => self.on_shares(of, shares),
            Plan::Leg(lineup) => self.on_lineup(of, lineup),
        }
    }
}
