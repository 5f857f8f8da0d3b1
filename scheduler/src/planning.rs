//! Decisions that take too long for an event. The caller works them out wherever it likes, and the
//! scheduler goes on answering calls meanwhile.

use std::fmt;
use std::sync::Arc;

use idlegrid_common::JobId;

use crate::Scheduler;
use crate::placement::{Shares, Situation};
use crate::stencil::{Lineup, Survey};

/// A copy of all that a placement or a balancer needs to know of a round.
#[derive(Clone)]
pub struct PlanningRequest {
    /// The round.
    pub job_id: JobId,
    problem: Arc<Problem>,
}

pub(crate) enum Problem {
    Loop(Situation),
    Epoch(Survey),
}

/// The answer to a [`PlanningRequest`].
#[derive(Clone, Debug)]
pub struct Solution(JobId, Plan);

#[derive(Clone, Debug)]
enum Plan {
    Loop(Shares),
    Epoch(Lineup),
}

impl PlanningRequest {
    pub(crate) fn new(job_id: JobId, problem: Problem) -> Self {
        Self { job_id, problem: Arc::new(problem) }
    }

    /// It may take a second.
    pub fn solve(&self) -> Solution {
        let plan = match &*self.problem {
            Problem::Loop(situation) => Plan::Loop(situation.share_out()),
            Problem::Epoch(survey) => Plan::Epoch(survey.line_up()),
        };
        Solution(self.job_id, plan)
    }
}

impl PartialEq for PlanningRequest {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.problem, &other.problem)
    }
}

impl fmt::Debug for PlanningRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Question").field("of", &self.job_id).finish_non_exhaustive()
    }
}

impl Scheduler {
    pub(crate) fn on_solution(&mut self, Solution(job_id, plan): Solution) {
        match plan {
            Plan::Loop(shares) => self.on_shares(job_id, shares),
            Plan::Epoch(lineup) => self.on_lineup(job_id, lineup),
        }
    }
}
