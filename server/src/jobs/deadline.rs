//! How a job stands to its deadline, for its owner.

use idlegrid_api::{Due, JobState, Prospect};

use crate::store::{Job, now_ms};

/// What is known of a job while devices compute it.
#[derive(Clone, Copy)]
pub struct Pace {
    /// What the latest power plan has made of its deadline.
    pub planned: Prospect,
    pub seconds_left: Option<f64>,
}

/// A job's deadline, if it has one. `pace` is `None` unless a device is computing the job.
pub fn due(job: &Job, pace: Option<Pace>) -> Option<Due> {
    let at_ms = job.due_ms?;
    let seconds_to_go = (at_ms as f64 - now_ms() as f64) / 1e3;
    let (prospect, outlook) = match (job.state, job.ended_ms) {
        (JobState::Done, Some(ended)) if ended <= at_ms => (Prospect::OnTime, "it was met"),
        (JobState::Done, _) => (Prospect::Late, "it was missed"),
        (_, Some(_)) => (Prospect::Unknown, "the job ended without a result"),
        (_, None) => outlook(seconds_to_go, pace),
    };
    let asked = job.spec.deadline.as_ref().map(ToString::to_string).unwrap_or_default();
    Some(Due { asked, at_ms, prospect, outlook: outlook.into() })
}

fn outlook(seconds_to_go: f64, pace: Option<Pace>) -> (Prospect, &'static str) {
    let Some(Pace { planned, seconds_left }) = pace else {
        return match seconds_to_go < 0.0 {
            true => (Prospect::Late, "it has passed"),
            false => (
                Prospect::Unknown,
                "whether it can be met is unknown while no device works on the job",
            ),
        };
    };
    // The plan counts on devices at their best, so their measured rates may know better.
    let is_too_slow = seconds_left.is_some_and(|left| left > seconds_to_go);
    match planned {
        _ if seconds_to_go < 0.0 => (Prospect::Late, "it has passed, so the job runs flat out"),
        Prospect::OnTime => (planned, "the job should end shortly before, with the least energy"),
        Prospect::Unknown => (planned, "the devices have yet to be measured on the job"),
        Prospect::Tight if !is_too_slow => {
            (planned, "there is little time to spare, so the job runs flat out")
        }
        Prospect::Tight | Prospect::Late => (
            Prospect::Late,
            "it cannot be met with the devices that are available now, so the job runs flat out",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_that_is_being_computed_is_said_to_run_flat_out() {
        for seconds_to_go in [-1.0, 8.0 * 3600.0] {
            let (prospect, words) = outlook(seconds_to_go, None);
            assert_eq!(prospect == Prospect::Late, seconds_to_go < 0.0);
            assert!(!words.contains("flat out"));
        }
        let tight = |left| Some(Pace { planned: Prospect::Tight, seconds_left: Some(left) });
        assert_eq!(outlook(109.0, tight(100.0)).0, Prospect::Tight);
        assert_eq!(outlook(109.0, tight(236.0)).0, Prospect::Late);
    }
}
