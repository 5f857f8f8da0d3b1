//! The running grid: the scheduler, the jobs that are open, and the calls that await an answer.

mod assemble;
mod commit;
mod copies;
mod failures;
mod jobs;
mod share;
mod sync;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use bytes::Bytes;
use idlegrid_common::{JobId, RangeSet, RoundId, Work};
use idlegrid_scheduler::{Answer, Costs, Effect, Event, Loop, Scheduler, Ticket, Timing};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::copies::Copies;
use self::failures::Failures;
pub use self::share::Change;
use crate::blobs::Blobs;
use crate::data_folder::random_key;
use crate::signer::Signer;
use crate::store::{Job, Store};

pub struct Grid {
    pub store: Store,
    pub blobs: Blobs,
    pub stop: CancellationToken,
    signer: Signer,
    commits: mpsc::Sender<commit::Request>,
    /// Held while a job is changed, so that the store and the scheduler see changes in one order.
    changes: tokio::sync::Mutex<()>,
    /// Never held across an `await`.
    live: Mutex<Live>,
    /// The scheduler's time counts from here.
    epoch: Instant,
    /// When the scheduler next wants a tick.
    deadline: watch::Sender<Option<Instant>>,
}

/// Soft state, rebuilt at each start.
struct Live {
    scheduler: Scheduler,
    jobs: HashMap<JobId, OpenJob>,
    rounds: BTreeMap<RoundId, Arc<Work>>,
    calls: HashMap<Ticket, oneshot::Sender<Answer>>,
    tickets_issued: u64,
    copies: Copies,
    /// Why results could not be stored, until something is stored again.
    storage_failure: Option<String>,
}

struct OpenJob {
    stored: Job,
    failures: Failures,
    checking_inputs: bool,
    /// The host, device and cause of the latest build or launch that failed.
    failed_launch: String,
    /// Cancelled once the job's end is stored.
    ended: CancellationToken,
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
            storage_failure: None,
        };
        let (commits, queue) = mpsc::channel(commit::QUEUE_LENGTH);
        let grid = Arc::new(Self {
            signer: Signer(store.lease_key(random_key()?).await?),
            store,
            blobs,
            stop,
            commits,
            changes: Default::default(),
            live: Mutex::new(live),
            epoch: Instant::now(),
            deadline: watch::Sender::new(None),
        });
        for (job, of, work) in grid.store.open_rounds().await? {
            let accepted = grid.store.accepted(of).await?;
            tracing::info!(
                "job {} resumes with {} of {} blocks",
                job.id,
                accepted.len(),
                job.blocks
            );
            let costs = grid.stored_costs(of).await?;
            grid.open(job, of, work, costs, accepted);
        }
        grid.spawn(Arc::clone(&grid).keep_time());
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
        accepted: RangeSet,
    ) {
        let costs = costs.unwrap_or(Costs::even(work.order.blocks));
        let blocks = Box::new(Loop {
            group_size: work.order.group_size,
            block_bytes: work.block_slice_bytes() + work.shape.result_bytes() as u64,
            needs: work.needs,
            ..Loop::new(costs, job.spec.rule, job.spec.rule_params.clone())
        });
        let opened = Event::Opened { of, blocks, share: share::share_of(&job), accepted };
        let mut live = self.live();
        live.storage_failure = None;
        live.rounds.insert(of, Arc::new(work));
        live.jobs.insert(
            job.id,
            OpenJob {
                stored: job,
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
        for effect in live.scheduler.handle(event, self.epoch.elapsed()) {
            match effect {
                Effect::Answer(ticket, answer) => {
                    // If the caller has gone, its retry gets the same answer.
                    live.calls.remove(&ticket).map(|caller| caller.send(answer));
                }
                Effect::Finished(of) => self.spawn(Arc::clone(self).finish(of)),
                Effect::Failed(of, fault) => self.give_up(live, of, fault),
                Effect::Expired(device) => {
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

/// A handler is dropped when its caller hangs up, which must not leave the store and the scheduler
/// at odds.
async fn to_the_end<T: Send + 'static>(
    steps: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(steps).await?
}
