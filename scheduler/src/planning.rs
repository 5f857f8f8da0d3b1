//! Decisions that take too long to make within an event. The caller solves them on another thread,
//! and the scheduler goes on answering calls meanwhile.

use std::fmt;
use std::sync::Arc;

use idlegrid_common::JobId;

use crate::placement::{QueuePlan, QueueProblem};
use crate::stencil::{EpochPlan, EpochProblem};

/// A snapshot of all that a placement policy or a balancer needs to know about a job.
#[derive(Clone)]
pub struct PlanningRequest {
    /// The job.
    pub job_id: JobId,
    problem: Arc<Problem>,
}

pub(crate) enum Problem {
    Queues(QueueProblem),
    Epoch(EpochProblem),
}

/// The answer to a [`PlanningRequest`].
#[derive(Clone, Debug)]
pub struct Solution {
    pub(crate) job_id: JobId,
    pub(crate) plan: Plan,
}

#[derive(Clone, Debug)]
pub(crate) enum Plan {
    Queues(QueuePlan),
    Epoch(EpochPlan),
}

impl PlanningRequest {
    pub(crate) fn new(job_id: JobId, problem: Problem) -> Self {
        Self { job_id, problem: Arc::new(problem) }
    }

    /// Computes the plan, which may take a second.
    pub fn solve(&self) -> Solution {
        let plan = match &*self.problem {
            Problem::Queues(problem) => Plan::Queues(problem.solve()),
            Problem::Epoch(problem) => Plan::Epoch(problem.solve()),
        };
        Solution { job_id: self.job_id, plan }
    }
}

impl PartialEq for PlanningRequest {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.problem, &other.problem)
    }
}

impl fmt::Debug for PlanningRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlanningRequest").field("job_id", &self.job_id).finish_non_exhaustive()
    }
}
