//! The running grid: the scheduler, the jobs that are open, and the calls that await an answer.

mod assemble;
mod commit;
mod compare;
mod copies;
mod failures;
mod fleet;
mod frames;
mod history;
mod hosts;
mod jobs;
mod measure;
mod share;
mod submit;
mod sync;
mod tidy;
mod views;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use bytes::Bytes;
use idlegrid_apps::Referee;
use idlegrid_common::api::GridSettings;
use idlegrid_common::{DeviceId, HostId, JobId, RoundId, Work};
use idlegrid_scheduler::{
    Answer, Checks, Comparison, Costs, Delivery, Effect, Event, Loop, Ruling, Scheduler, Ticket,
    Timing,
};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::copies::Copies;
use self::failures::Failures;
use self::fleet::Fleet;
use self::frames::Reel;
use self::history::History;
pub use self::jobs::no_such_job;
pub use self::share::Change;
pub use self::submit::{Submission, Submitted};
use self::views::Views;
use self::watch::Engagement;
use crate::blobs::Blobs;
use crate::data_folder::random_key;
use crate::metrics::Metrics;
use crate::signer::Signer;
use crate::store::{Job, Store, now_ms};

pub struct Grid {
    pub store: Store,
    pub blobs: Blobs,
    pub stop: CancellationToken,
    pub metrics: Metrics,
    signer: Signer,
    commits: mpsc::Sender<commit::Request>,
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
    /// When the scheduler next wants a tick.
    deadline: tokio::sync::watch::Sender<Option<Instant>>,
    timing: Timing,
    views: Views,
    /// Held while histories are stored, so that none overwrites a later one.
    noting: tokio::sync::Mutex<()>,
    /// Held while orphans are made or settled, so that one that is made again is not forgotten.
    orphanage: tokio::sync::Mutex<()>,
    /// Told when there may be something to delete.
    untidy: Notify,
    /// Told when a host is enabled.
    enabled: Notify,
}

/// Soft state, rebuilt at each start.
struct Live {
    scheduler: Scheduler,
    jobs: HashMap<JobId, OpenJob>,
    rounds: BTreeMap<RoundId, Arc<Work>>,
    calls: HashMap<Ticket, oneshot::Sender<Answer>>,
    tickets_issued: u64,
    copies: Copies,
    fleet: Fleet,
    engaged: BTreeMap<DeviceId, Engagement>,
    settings: GridSettings,
    /// They go into the next commit.
    rulings: Vec<Ruling>,
    /// Why results could not be stored, until something is stored again.
    storage_failure: Option<String>,
}

struct OpenJob {
    stored: Job,
    /// The hosts that have had a lease on it, and how many blocks each has sent that nobody asked for.
    workers: HashMap<HostId, u64>,
    failures: Failures,
    checking_inputs: bool,
    /// The host, device and cause of the latest build or launch that failed.
    failed_launch: String,
    /// Cancelled once the job's end is stored.
    ended: CancellationToken,
    history: History,
    reel: Option<Reel>,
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
        blobs: Blobs,
        timing: Timing,
        stop: CancellationToken,
    ) -> Result<Arc<Self>> {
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
            rulings: Vec::new(),
            storage_failure: None,
        };
        let (commits, queue) = mpsc::channel(commit::QUEUE_LENGTH);
        let [(pairs, pair_queue), (singles, single_queue)] =
            [(); 2].map(|()| mpsc::unbounded_channel());
        let open_rounds = store.open_rounds().await?;
        let grid = Arc::new(Self {
            comparisons: [pairs, singles],
            settled_at: Instant::now() + timing.lease_timeout * u32::from(!open_rounds.is_empty()),
            signer: Signer(store.lease_key(random_key()?).await?),
            store,
            blobs,
            stop,
            commits,
            changes: Default::default(),
            live: Mutex::new(live),
            epoch: Instant::now(),
            deadline: tokio::sync::watch::Sender::new(None),
            timing,
            metrics: Metrics::default(),
            views: Views::default(),
            noting: Default::default(),
            orphanage: Default::default(),
            untidy: Notify::new(),
            enabled: Notify::new(),
        });
        for (job, of, work) in open_rounds {
            for host in grid.store.contributors(job.id).await? {
                grid.meet(&host);
            }
            let stored = grid.store.deliveries(of).await?;
            let accepted: u64 = stored.iter().map(|delivery| delivery.accepted.len()).sum();
            tracing::info!("job {} resumes with {accepted} of {} blocks", job.id, job.blocks);
            let costs = grid.stored_costs(of).await?;
            let lanes = grid.store.lanes(job.id, 0, u32::MAX).await?;
            let history = History::resume(grid.store.summary(job.id).await?, lanes);
            grid.open(job, of, work, costs, (stored, history));
        }
        grid.spawn(Arc::clone(&grid).compare_all(pair_queue));
        grid.spawn(Arc::clone(&grid).compare_all(single_queue));
        grid.spawn(grid.blobs.clone().sweep());
        grid.spawn(Arc::clone(&grid).keep_time());
        grid.spawn(Arc::clone(&grid).keep_noting());
        grid.spawn(Arc::clone(&grid).keep_tidy());
        grid.spawn(Arc::clone(&grid).commit_groups(queue));
        Ok(grid)
    }

    /// Runs a task until the server stops.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    fn live(&self) -> MutexGuard<'_, Live> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A map only sizes chunks, so a job whose map is lost goes on without.
    async fn stored_costs(&self, of: RoundId) -> Result<Option<Costs>> {
        let Some(digest) = self.store.cost_map(of).await? else { return Ok(None) };
        let read =
            |map: Bytes| Costs::mapped(map.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        Ok(self.blobs.get(digest).await?.map(read))
    }

    fn open(
        self: &Arc<Self>,
        job: Job,
        of: RoundId,
        work: Work,
        costs: Option<Costs>,
        (stored, history): (Vec<Delivery>, History),
    ) {
        let count = work.order.blocks;
        let costs = costs.map_or(Costs::even(count), |costs| costs.repeated_over(count));
        let blocks = Box::new(Loop {
            group_size: work.order.group_size,
            block_bytes: work.block_slice_bytes() + work.shape.result_bytes() as u64,
            needs: work.needs,
            frames: frames::for_scheduler(&job.spec, &work),
            checks: Checks {
                verify: job.spec.verify,
                server_can_compute: Referee::can_compute(&job.spec.kind, &work),
                key: self.signer.checking_key(),
            },
            ..Loop::new(costs, job.spec.rule, job.spec.rule_params.clone())
        });
        let reel = self.start_reel(of, &job.spec, &work, &stored);
        let opened = Event::Opened { of, blocks, share: share::share_of(&job), stored };
        let mut live = self.live();
        live.storage_failure = None;
        live.rounds.insert(of, Arc::new(work));
        live.jobs.insert(
            job.id,
            OpenJob {
                opened: (
                    Instant::now(),
                    (now_ms().saturating_sub(job.submitted_ms) as f64 / 1e3)
                        .max(history.summary().total.end),
                ),
                history,
                reel,
                stored: job,
                workers: HashMap::new(),
                failures: Failures::default(),
                checking_inputs: false,
                failed_launch: String::new(),
                ended: CancellationToken::new(),
            },
        );
        self.handle(&mut live, opened);
    }

    /// Gives the scheduler an event, and carries out what it decides.
    fn handle(self: &Arc<Self>, live: &mut Live, event: Event) {
        if let Event::Stored(of, delivery) = &event
            && let Some(reel) = live.reel(*of)
        {
            reel.on_stored(delivery);
        }
        for effect in live.scheduler.handle(event, self.epoch.elapsed()) {
            match effect {
                Effect::Answer(ticket, answer) => {
                    // If the caller has gone, its retry gets the same answer.
                    live.calls.remove(&ticket).map(|caller| caller.send(answer));
                }
                Effect::FrameEnded(of, frame) => {
                    live.reel(of).into_iter().for_each(|reel| reel.on_end(frame))
                }
                Effect::Finished(of) => self.spawn(Arc::clone(self).finish(of)),
                Effect::Failed(of, fault) => self.give_up(live, of, fault),
                Effect::Compare(asked) => {
                    self.comparisons[usize::from(asked.other.is_none())].send(asked).ok();
                }
                Effect::Ruled(ruling) => self.rule(live, ruling),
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
        self.deadline.send_if_modified(|set| std::mem::replace(set, next) != next);
    }

    async fn keep_time(self: Arc<Self>) {
        let mut deadline = self.deadline.subscribe();
        loop {
            let next = *deadline.borrow_and_update();
            tokio::select! {
                _ = deadline.changed() => {}
                () = tokio::time::sleep_until(next.unwrap_or(self.epoch)), if next.is_some() => {
                    self.handle(&mut self.live(), Event::Tick);
                }
            }
        }
    }
}

/// Repeats an operation on storage until it succeeds.
async fn persevere<T, F: Future<Output = Result<T>>>(what: &str, operation: impl Fn() -> F) -> T {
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
