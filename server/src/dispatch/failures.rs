//! The failures that devices report for a job, and the words in which its owner is told of them.

use std::collections::HashSet;

use idlegrid_api::Trouble;
use idlegrid_api::spec::JobSpec;
use idlegrid_common::{DeviceId, Work};
use idlegrid_scheduler::Fault;

pub const LOST_INPUT: &str =
    "its input is missing from the server's blob store, or damaged; submit it again";

#[derive(Default)]
pub struct Failures {
    /// How many failures there have been since the job last made progress, and on which devices.
    count: u32,
    devices: HashSet<DeviceId>,
    /// The host, device and cause of the latest failure.
    latest: String,
    /// The host, device and cause of the latest failure of a build or a launch.
    latest_in_kernel: String,
    is_checking_inputs: bool,
    /// What the owner is told once a block has been set aside.
    warning: Option<String>,
}

impl Failures {
    /// The failures since the job last made progress, if there are any.
    pub fn summary(&self) -> Option<Trouble> {
        (self.count > 0).then(|| Trouble {
            failures: self.count,
            devices: self.devices.len() as u32,
            latest: self.latest.clone(),
        })
    }

    /// Adds a failure. `is_in_kernel` says whether it was that of a build or a launch.
    pub(super) fn record(&mut self, device: DeviceId, message: String, is_in_kernel: bool) {
        self.count = self.count.saturating_add(1);
        self.devices.insert(device);
        if is_in_kernel {
            self.latest_in_kernel.clone_from(&message);
        }
        self.latest = message;
    }

    /// Starts the count afresh, because a useful block has been stored.
    pub(super) fn on_progress(&mut self) {
        self.count = 0;
        self.devices = HashSet::new();
    }

    /// The job goes on without the block at `position`, which explains the failures so far.
    pub(super) fn on_block_failed(&mut self, position: u64, spec: &JobSpec, work: &Work) {
        self.on_progress();
        if self.warning.is_none() {
            let cause = self.explain(Fault::Block(position), spec, work);
            self.warning =
                Some(format!("the job will fail, but computes its other blocks first: {cause}"));
        }
    }

    /// A warning if the job is going on without a block.
    pub fn warning(&self) -> Option<String> {
        self.warning.clone()
    }

    /// Returns true if the job's inputs are to be checked now: after its first failure, unless a check is under
    /// way.
    pub(super) fn begin_input_check(&mut self) -> bool {
        let is_due = self.count == 1 && !self.is_checking_inputs;
        self.is_checking_inputs |= is_due;
        is_due
    }

    pub(super) fn end_input_check(&mut self) {
        self.is_checking_inputs = false;
    }

    /// Why the scheduler has given the job up, for its owner to read.
    pub(super) fn explain(&self, fault: Fault, spec: &JobSpec, work: &Work) -> String {
        let name = |position| idlegrid_jobs::name_block(spec, work, position);
        let what = match fault {
            Fault::Disagreement(position) => format!(
                "hosts disagree on {}, with no majority. A kernel must give the same result every time; if \
                 its floats differ by more than rounding between devices, raise its `tolerance`",
                name(position)
            ),
            Fault::AllBut { latest, count } => {
                let cause = self.explain(Fault::Block(latest), spec, work);
                let failed = idlegrid_common::words::count(count, "block");
                return format!("{cause}. Everything but {failed} is computed");
            }
            Fault::Build => "the kernel fails before its first iteration".to_owned(),
            Fault::Block(position) if work.needs.custom => {
                format!("the kernel fails in {}", name(position))
            }
            Fault::Everywhere(range) if work.needs.custom => {
                format!("the kernel fails wherever it runs, most lately in {}", name(range.start))
            }
            Fault::Block(position) => {
                format!("{} fails on several hosts that are otherwise sound", name(position))
            }
            Fault::Everywhere(range) => {
                format!(
                    "it fails on every device, most lately in a launch from {}",
                    name(range.start)
                )
            }
        };
        match fault {
            Fault::Disagreement(_) => what,
            _ => format!("{what}; {}", self.latest_in_kernel),
        }
    }
}

#[cfg(test)]
mod tests {
    use idlegrid_common::{DeviceIndex, HostId};

    use super::*;

    #[test]
    fn inputs_are_checked_once_for_each_run_of_failures_and_never_twice_at_a_time() {
        let fail = |failures: &mut Failures| {
            let device = DeviceId { host: HostId(1), index: DeviceIndex(0) };
            failures.record(device, "it broke".into(), false);
            failures.begin_input_check()
        };
        let failures = &mut Failures::default();
        assert!(fail(failures) && !fail(failures));
        assert_eq!(failures.summary().map(|it| (it.failures, it.devices)), Some((2, 1)));
        failures.on_progress();
        assert!(failures.summary().is_none() && !fail(failures));
        failures.end_input_check();
        failures.on_progress();
        assert!(fail(failures));
    }
}
