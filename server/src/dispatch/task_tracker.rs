//! What the server keeps in memory of an open job's tasks: their failures, and who has them. It does no I/O.

use std::collections::{BTreeMap, HashMap};

use idlegrid_api::spec::CommandSpec;
use idlegrid_common::protocol::RunningTask;
use idlegrid_common::task::MAX_TASKS_IN_LEASE;
use idlegrid_common::words::count;
use idlegrid_common::{BlockRange, DeviceId, HostId, RangeSet};
use idlegrid_scheduler::{Judgement, TaskEvent};
use tokio::sync::watch;

use crate::store::FailedTask;

/// The most bytes of items in one grant.
const GRANT_BYTES: u64 = 4 << 20;
/// A job stops once this many tasks have failed alike, if none has ended in any other way.
const FAILURES_TO_STOP: u64 = 20;
/// A host is benched once this many tasks that failed on it have succeeded elsewhere, unless more have succeeded on
/// it.
const FAILURES_TO_BENCH: u64 = 3;
/// A volunteer's host may upload this many outputs for each task that it has been leased, and `SPARE_UPLOADS` more.
const UPLOADS_PER_TASK: u64 = 4;
const SPARE_UPLOADS: u64 = 100;
/// The owner's quota is checked each time that this many bytes of results have been stored.
const QUOTA_STEP_BYTES: u64 = 4 << 20;

/// What a job had stored when it was opened.
#[derive(Default)]
pub struct StoredTasks {
    pub largest_item: u64,
    /// The position and the host of each failed run that was followed by a retry.
    pub retried: Vec<(u64, HostId)>,
    /// The tasks that have failed for good.
    pub failed: RangeSet,
}

#[derive(Default)]
struct HostRecord {
    /// The tasks that it has been leased. It may read their files, and upload their outputs.
    leased: RangeSet,
    uploads: u64,
    succeeded: u64,
    /// How many tasks have failed on it, and then succeeded on another host.
    failed_alone: u64,
}

pub struct TaskTracker {
    retries: usize,
    /// The tasks that have failed for good.
    pub failed: RangeSet,
    largest_item: u64,
    /// The hosts on which each task has failed, until it has its result.
    failed_on: BTreeMap<u64, Vec<HostId>>,
    hosts: HashMap<HostId, HostRecord>,
    running: BTreeMap<DeviceId, RunningTask>,
    early_stop: EarlyStop,
    bytes_since_quota_check: u64,
    /// Changes whenever a task gets its result.
    results: watch::Sender<()>,
}

/// Whether every task so far has failed in one way.
enum EarlyStop {
    NothingEnded,
    AllFailedAlike(String),
    Off,
}

/// What follows from a stored attempt.
#[derive(Default)]
pub struct Consequences {
    pub events: Vec<TaskEvent>,
    /// Why the job should stop.
    pub stop: Option<String>,
    pub is_quota_check_due: bool,
}

/// What a job does when its tasks fail.
pub struct OnFailure {
    pub retries: u32,
    pub stop_early: bool,
}

impl Default for OnFailure {
    fn default() -> Self {
        let CommandSpec { retries, stop_early, .. } = CommandSpec::default();
        Self { retries, stop_early }
    }
}

impl TaskTracker {
    /// `accepted` are the tasks that have their results.
    pub fn new(on_failure: OnFailure, stored: StoredTasks, accepted: &RangeSet) -> Self {
        let mut failed_on = BTreeMap::<_, Vec<_>>::new();
        for (position, host) in stored.retried {
            if !accepted.covers(task(position)) {
                failed_on.entry(position).or_default().push(host);
            }
        }
        let may_stop = on_failure.stop_early && accepted.is_empty();
        Self {
            retries: on_failure.retries as usize,
            failed: stored.failed,
            largest_item: stored.largest_item,
            failed_on,
            hosts: HashMap::new(),
            running: BTreeMap::new(),
            early_stop: if may_stop { EarlyStop::NothingEnded } else { EarlyStop::Off },
            bytes_since_quota_check: 0,
            results: watch::Sender::new(()),
        }
    }

    /// Notes the size of a new item, and returns the most tasks that a lease may now have.
    pub(super) fn most_in_lease(&mut self, item_bytes: u64) -> u64 {
        self.largest_item = self.largest_item.max(item_bytes);
        // Half, since a lease may also have as many checks.
        (GRANT_BYTES / self.largest_item.max(1)).clamp(1, MAX_TASKS_IN_LEASE / 2)
    }

    pub(super) fn on_lease(&mut self, host: HostId, tasks: &RangeSet) {
        self.hosts.entry(host).or_default().leased.extend(tasks.iter());
    }

    pub fn was_leased(&self, host: HostId, position: u64) -> bool {
        self.hosts.get(&host).is_some_and(|record| record.leased.covers(task(position)))
    }

    /// Counts an upload by a volunteer's host. Returns false if it has made too many.
    pub(super) fn count_upload(&mut self, host: HostId) -> bool {
        let record = self.hosts.entry(host).or_default();
        record.uploads += 1;
        record.uploads <= UPLOADS_PER_TASK * record.leased.len() + SPARE_UPLOADS
    }

    /// Records what a device says that it is running.
    pub(super) fn set_running(&mut self, device: DeviceId, running: Option<RunningTask>) {
        match running {
            Some(running) => self.running.insert(device, running),
            None => self.running.remove(&device),
        };
    }

    /// The tasks that are running, as their devices last described them.
    pub fn running(&self) -> impl Iterator<Item = (HostId, &RunningTask)> {
        self.running.iter().map(|(device, running)| (device.host, running))
    }

    /// Wakes its holder whenever a task gets its result, and fails once the job has ended.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.results.subscribe()
    }

    /// Those of an attempt's failed tasks that have a retry left.
    pub(super) fn retriable(&self, failed: &[FailedTask]) -> RangeSet {
        let has_retry = |position| self.failed_on.get(&position).map_or(0, Vec::len) < self.retries;
        let retriable = failed.iter().filter(|it| it.is_retriable && has_retry(it.position));
        retriable.map(|it| task(it.position)).collect()
    }

    /// Takes in an attempt of `bytes` that has been stored.
    pub(super) fn on_stored(
        &mut self,
        host: HostId,
        failed: &[FailedTask],
        judged: &Judgement,
        bytes: u64,
    ) -> Consequences {
        let mut consequences = Consequences::default();
        let mut succeeded = judged.accepted.clone();
        for failure in failed {
            let position = failure.position;
            if judged.retried.covers(task(position)) {
                self.failed_on.entry(position).or_default().push(host);
                consequences.events.push(TaskEvent::Failed(position, host));
            } else if judged.accepted.covers(task(position)) {
                succeeded.remove(task(position));
                self.failed_on.remove(&position);
                consequences.stop = self.on_final_failure(failure).or(consequences.stop);
            }
        }
        if !succeeded.is_empty() {
            self.early_stop = EarlyStop::Off;
            consequences.stop = None;
            consequences
                .events
                .extend(self.on_success(host, &succeeded).into_iter().map(TaskEvent::Benched));
        }
        self.bytes_since_quota_check += bytes;
        consequences.is_quota_check_due = self.bytes_since_quota_check >= QUOTA_STEP_BYTES;
        self.bytes_since_quota_check %= QUOTA_STEP_BYTES;
        if !judged.accepted.is_empty() {
            self.results.send_replace(());
        }
        consequences
    }

    /// Notes that tasks have lost their results, since a check has found their host wrong.
    pub(super) fn on_revoked(&mut self, tasks: &RangeSet) {
        self.failed = self.failed.difference(tasks);
    }

    /// Returns why the job should stop, if it should.
    fn on_final_failure(&mut self, failure: &FailedTask) -> Option<String> {
        self.failed.insert(task(failure.position));
        self.early_stop = match (&self.early_stop, &failure.signature) {
            (EarlyStop::NothingEnded, Some(own)) => EarlyStop::AllFailedAlike(own.clone()),
            (EarlyStop::AllFailedAlike(first), Some(own)) if first == own => {
                EarlyStop::AllFailedAlike(own.clone())
            }
            _ => EarlyStop::Off,
        };
        let is_due = matches!(self.early_stop, EarlyStop::AllFailedAlike(_))
            && self.failed.len() == FAILURES_TO_STOP;
        is_due.then(|| {
            format!(
                "its first {} all failed alike, so it was stopped (`stop_early = false`, or --keep-going, prevents \
                 that). Task {} {}",
                count(FAILURES_TO_STOP, "task"),
                failure.position + 1,
                failure.description
            )
        })
    }

    /// Returns the hosts to bench.
    fn on_success(&mut self, host: HostId, tasks: &RangeSet) -> Vec<HostId> {
        self.hosts.entry(host).or_default().succeeded += tasks.len();
        let mut benched = Vec::new();
        for range in tasks.iter() {
            let earlier = self.failed_on.extract_if(range.start..range.end, |_, _| true);
            for other in earlier.flat_map(|(_, hosts)| hosts).filter(|&other| other != host) {
                let record = self.hosts.entry(other).or_default();
                record.failed_alone += 1;
                if record.failed_alone >= FAILURES_TO_BENCH
                    && record.failed_alone > record.succeeded
                {
                    benched.push(other);
                }
            }
        }
        benched
    }
}

fn task(position: u64) -> BlockRange {
    BlockRange::new(position, position + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tracker() -> TaskTracker {
        TaskTracker::new(OnFailure::default(), StoredTasks::default(), &RangeSet::default())
    }

    /// Runs one task on a host. It fails if it has a `signature`.
    fn run(
        tracker: &mut TaskTracker,
        host: u64,
        position: u64,
        signature: Option<&str>,
    ) -> Consequences {
        let failed = Vec::from_iter(signature.map(|signature| FailedTask {
            position,
            description: "broke".into(),
            signature: Some(signature.into()),
            is_retriable: true,
        }));
        let retried = tracker.retriable(&failed);
        let accepted = RangeSet::from(task(position)).difference(&retried);
        tracker.on_stored(
            HostId(host),
            &failed,
            &Judgement { accepted, retried, ..Judgement::default() },
            0,
        )
    }

    #[test]
    fn a_job_stops_only_if_its_first_twenty_tasks_fail_alike_after_their_retries() {
        let stops_at = |signature: fn(u64) -> Option<&'static str>| {
            let tracker = &mut tracker();
            (0..40).find(|&at| (0..2).any(|_| run(tracker, 1, at, signature(at)).stop.is_some()))
        };
        assert_eq!(stops_at(|_| Some("a")), Some(19));
        assert_eq!(stops_at(|at| Some(if at == 7 { "b" } else { "a" })), None);
        assert_eq!(stops_at(|at| (at != 7).then_some("a")), None);
    }

    #[test]
    fn a_host_is_benched_when_most_of_its_tasks_succeed_only_elsewhere() {
        let benched_at = |successes: u64| {
            let tracker = &mut tracker();
            (100..100 + successes).for_each(|at| _ = run(tracker, 1, at, None));
            (0..20).find(|&at| {
                run(tracker, 1, at, Some("a"));
                matches!(run(tracker, 2, at, None).events[..], [TaskEvent::Benched(HostId(1))])
            })
        };
        assert_eq!([0, 10, 50].map(benched_at), [Some(2), Some(10), None]);
    }
}
