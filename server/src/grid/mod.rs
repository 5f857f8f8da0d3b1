//! The running grid: the scheduler, the jobs that are open, and the calls that await an answer.

mod assemble;
mod attempt_snapshots;
mod commit;
mod compare;
mod copies;
mod epochs;
mod failures;
mod fleet;
mod frames;
mod health;
mod history;
mod hosts;
mod importer;
mod jobs;
mod measure;
mod open;
mod overload;
mod power;
mod relay;
mod share;
mod spawned_items;
mod submit;
mod sync;
mod tidy;
mod views;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use idlegrid_api::{GridSettings, PowerSettings};
use idlegrid_common::{DeviceId, HostId, JobId, Work};
use idlegrid_scheduler::{
    Answer, Comparison, Effect, Event, PlanningRequest, Scheduler, Ticket, Timing, Verdict,
};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::copies::Copies;
use self::epochs::Epochs;
use self::failures::Failures;
use self::fleet::Fleet;
use self::frames::FrameTracker;
use self::history::History;
use self::importer::Importer;
pub use self::importer::memory_limit;
pub use self::jobs::no_such_job;
use self::overload::RetryTimes;
use self::power::{Book, Meter};
pub use self::share::Change;
use self::spawned_items::SpawnedItems;
pub use self::submit::{Submission, Submitted};
use self::views::Views;
use self::watch::Engagement;
use crate::blobs::Blobs;
use crate::cluster::Node;
use crate::data_folder::random_key;
use crate::identity::Identity;
use crate::metrics::Metrics;
use crate::signer::Signer;
use crate::store::{Job, Store};
use crate::supervisor::Supervisor;

pub struct Grid {
    pub store: Store,
    pub blobs: Blobs,
    pub stop: CancellationToken,
    pub metrics: Metrics,
    identity: Identity,
    supervisor: Supervisor,
    /// A turn to make a job's output, which takes memory.
    assemblies: Semaphore,
    importer: Importer,
    signer: Signer,
    commits: mpsc::Sender<commit::Request>,
    pub retry_times: RetryTimes,
    /// For two hosts' results, and for one that the server must compute itself. A job that waits for
    /// its comparisons has no work to give, which keeps the queues short.
    comparisons: [mpsc::UnboundedSender<Comparison>; 2],
    /// Until then, a host may hold a lease from before the start that it has yet to claim.
    settled_at: Instant,
    /// Held while a job is changed, so that the store and the scheduler see changes in one order.
    changes: tokio::sync::Mutex<()>,
    /// Never held across an `await`.
    live: Mutex<Live>,
    /// The scheduler's time counts from here.
    epoch: Instant,
    /// No later than when the scheduler next wants a tick.
    deadline: tokio::sync::watch::Sender<Option<Instant>>,
    timing: Timing,
    views: Views,
    /// Held while histories are stored, so that none overwrites a later one.
    noting: tokio::sync::Mutex<()>,
    /// Held while orphans are made or settled, so that one that is made again is not forgotten.
    orphan_lock: tokio::sync::Mutex<()>,
    /// Told when there may be something to delete.
    untidy: Notify,
    /// Told when a host is enabled.
    enabled: Notify,
}

/// Soft state, rebuilt at each start.
struct Live {
    scheduler: Scheduler,
    jobs: HashMap<JobId, OpenJob>,
    rounds: BTreeMap<JobId, Arc<Work>>,
    calls: HashMap<Ticket, oneshot::Sender<Answer>>,
    tickets_issued: u64,
    copies: Copies,
    fleet: Fleet,
    engaged: BTreeMap<DeviceId, Engagement>,
    settings: GridSettings,
    power_settings: PowerSettings,
    meter: Meter,
    /// They go into the next commit.
    verdicts: Vec<Verdict>,
    /// Why results could not be stored, until something is stored again.
    storage_failure: Option<String>,
}

struct OpenJob {
    stored: Job,
    /// The hosts that have had a lease on it, and how many blocks each has sent that nobody asked for.
    workers: HashMap<HostId, u64>,
    failures: Failures,
    checking_inputs: bool,
    /// About how many of its attempts no attempt snapshot has.
    unrecapped: usize,
    /// The host, device and cause of the latest build or launch that failed.
    failed_launch: String,
    /// Cancelled once the job's end is stored.
    ended: CancellationToken,
    history: History,
    book: Book,
    frame_tracker: Option<FrameTracker>,
    epochs: Option<Epochs>,
    spawned_items: Option<SpawnedItems>,
    /// When it was opened, and its age in seconds then.
    opened: (Instant, f64),
}

impl OpenJob {
    /// Seconds since it was submitted.
    fn age(&self) -> f64 {
        self.opened.1 + self.opened.0.elapsed().as_secs_f64()
    }
}

impl Grid {
    /// Opens every job that had not ended, with the blocks that it already has.
    pub async fn recover(
        store: Store,
        member: &Node,
        stop: CancellationToken,
    ) -> Result<Arc<Self>> {
        let blobs = member.blobs.clone();
        let timing = member.timing;
        blobs.set_spent_keys(store.spent_keys().await?);
        let scheduler = Scheduler::new(timing, getrandom::u64()?);
        let live = Live {
            scheduler,
            jobs: HashMap::new(),
            rounds: BTreeMap::new(),
            calls: HashMap::new(),
            tickets_issued: 0,
            copies: Copies::default(),
            fleet: Fleet::default(),
            engaged: BTreeMap::new(),
            settings: store.settings().await?,
            power_settings: store.power_settings().await?,
            meter: Meter::default(),
            verdicts: Vec::new(),
            storage_failure: None,
        };
        let (commits, queue) = mpsc::channel(commit::QUEUE_LENGTH);
        let [(pairs, pair_queue), (singles, single_queue)] =
            [(); 2].map(|()| mpsc::unbounded_channel());
        let open_jobs = store.open_jobs().await?;
        let grid = Arc::new(Self {
            comparisons: [pairs, singles],
            settled_at: Instant::now() + timing.lease_timeout * u32::from(!open_jobs.is_empty()),
            signer: Signer(store.lease_key(random_key()?).await?),
            identity: member.identity.clone(),
            supervisor: member.supervisor.clone(),
            assemblies: Semaphore::new(assemble::AT_ONCE),
            importer: Importer::new(member.memory),
            store,
            blobs,
            stop,
            commits,
            retry_times: RetryTimes::new(),
            changes: Default::default(),
            live: Mutex::new(live),
            epoch: Instant::now(),
            deadline: tokio::sync::watch::Sender::new(None),
            timing,
            metrics: Metrics::default(),
            views: Views::default(),
            noting: Default::default(),
            orphan_lock: Default::default(),
            untidy: Notify::new(),
            enabled: Notify::new(),
        });
        grid.apply_caps().await?;
        for (job, work) in open_jobs {
            let id = job.id;
            if let Err(error) = grid.resume(job, id, work).await {
                // A failure of storage may pass. Anything else is this job's, and must not stop the others.
                if error
                    .chain()
                    .any(|cause| cause.is::<sqlx::Error>() || cause.is::<object_store::Error>())
                {
                    return Err(error);
                }
                grid.fail(id, format!("it cannot be taken up again: {error:#}"));
            }
        }
        grid.spawn(Arc::clone(&grid).compare_all(pair_queue));
        grid.spawn(Arc::clone(&grid).compare_all(single_queue));
        grid.spawn(grid.blobs.clone().sweep());
        grid.spawn(Arc::clone(&grid).watch_storage());
        grid.spawn(Arc::clone(&grid).keep_time());
        grid.spawn(Arc::clone(&grid).keep_noting());
        grid.spawn(Arc::clone(&grid).keep_snapshots_current());
        grid.spawn(Arc::clone(&grid).keep_tidy());
        grid.spawn(Arc::clone(&grid).keep_caps());
        grid.spawn_apart("committer", Arc::clone(&grid).commit_groups(queue))?;
        Ok(grid)
    }

    /// Runs a task until the server stops. If it crashes, the server does.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.supervisor.clone().watch(task);
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// The same on a thread of its own, for a task that calls wait for. Among theirs it would queue anew at
    /// each step.
    fn spawn_apart(
        &self,
        name: &str,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        let stop = self.stop.clone();
        let runtime = tokio::runtime::Handle::current();
        let task = self.supervisor.clone().watch(task);
        // The runtime may be gone once the server has stopped, so the task must not be polled then.
        let running = async move {
            tokio::select! { biased; () = stop.cancelled() => {}, () = task => {} }
        };
        std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(running))?;
        Ok(())
    }

    fn live(&self) -> MutexGuard<'_, Live> {
        self.live.lock().unwrap_or_else(|poisoned| {
            // What the scheduler holds may be half changed.
            self.supervisor.abort("the scheduler has crashed, and the log says where".into());
            poisoned.into_inner()
        })
    }

    /// Gives the scheduler an event, and carries out what it decides.
    fn handle(self: &Arc<Self>, live: &mut Live, event: Event) {
        if let Event::Stored(job_id, delivery) = &event
            && let Some(job) = live.jobs.get_mut(job_id)
        {
            if job.spawned_items.as_ref().is_some_and(|spawned_items| spawned_items.fault.is_some())
            {
                // Its children are left out, so the job must not seem to be whole.
                return;
            }
            job.frame_tracker
                .iter_mut()
                .for_each(|frame_tracker| frame_tracker.on_stored(delivery));
            job.epochs.iter_mut().for_each(|epochs| epochs.on_stored(delivery));
        }
        for effect in live.scheduler.handle(event, self.epoch.elapsed()) {
            match effect {
                Effect::Answer(ticket, answer) => {
                    // If the caller has gone, its retry gets the same answer.
                    live.calls.remove(&ticket).map(|caller| caller.send(answer));
                }
                Effect::FrameEnded(job_id, frame) => live
                    .frame_tracker(job_id)
                    .into_iter()
                    .for_each(|frame_tracker| frame_tracker.on_end(frame)),
                Effect::Finished(job_id) => self.spawn(Arc::clone(self).finish(job_id)),
                Effect::Failed(job_id, fault) => self.give_up(live, job_id, fault),
                Effect::Compare(asked) => {
                    self.comparisons[usize::from(asked.other.is_none())].send(asked).ok();
                }
                Effect::Plan(planning_request) => {
                    self.spawn(Arc::clone(self).solve(planning_request))
                }
                Effect::EpochBegan(job_id, leases) => self.begin_epoch(live, job_id, &leases),
                Effect::EpochEnded(job_id) => {
                    live.epochs(job_id).into_iter().for_each(Epochs::end_epoch)
                }
                Effect::Decided(verdict) => self.rule(live, verdict),
                Effect::Expired(device) => {
                    live.on_expiry(device);
                    self.metrics.devices_expired.inc();
                    tracing::warn!(
                        "host {}, device {} fell silent; its leases have expired",
                        device.host,
                        device.index
                    );
                }
            }
        }
        let next = live.scheduler.next_deadline().map(|deadline| self.epoch + deadline);
        // A tick that comes too early does no harm, and most events only put the next one off.
        let is_sooner =
            |set: &Option<Instant>| next.is_some_and(|next| set.is_none_or(|set| next < set));
        self.deadline
            .send_if_modified(|set| is_sooner(set) && std::mem::replace(set, next) != next);
    }

    /// On a thread of its own, so that no call waits for it.
    async fn solve(self: Arc<Self>, planning_request: PlanningRequest) {
        let job = planning_request.job_id;
        match tokio::task::spawn_blocking(move || planning_request.solve()).await {
            Ok(solution) => self.handle(&mut self.live(), Event::Planned(solution)),
            Err(error) if error.is_panic() => {
                self.fail(job, format!("its blocks cannot be placed: {error}"))
            }
            Err(_) => {}
        }
    }

    async fn keep_time(self: Arc<Self>) {
        let mut deadline = self.deadline.subscribe();
        loop {
            let next = *deadline.borrow_and_update();
            tokio::select! {
                _ = deadline.changed() => {}
                () = tokio::time::sleep_until(next.unwrap_or(self.epoch)), if next.is_some() => {
                    let mut live = self.live();
                    self.deadline.send_replace(None);
                    self.handle(&mut live, Event::Tick);
                }
            }
        }
    }
}

/// Repeats an operation on storage until it succeeds.
async fn retry<T, F: Future<Output = Result<T>>>(what: &str, operation: impl Fn() -> F) -> T {
    let mut backoff = idlegrid_common::Backoff::new(0);
    loop {
        match operation().await {
            Ok(outcome) => return outcome,
            Err(error) => tracing::error!("cannot {what}, and will try again: {error:#}"),
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

/// A handler is dropped when its caller hangs up, which must not leave the store and memory at
/// odds.
pub async fn to_the_end<T: Send + 'static>(
    steps: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(steps.in_current_span()).await?
}
