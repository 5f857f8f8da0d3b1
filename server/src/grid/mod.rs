//! The running grid: the scheduler, the jobs that are open, and the calls that await an answer.

mod assemble;
mod commit;
mod failures;
mod jobs;
mod sync;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use idlegrid_common::{JobId, RangeSet, RoundId, Work};
use idlegrid_scheduler::{Answer, Effect, Event, Scheduler, Ticket, Timing};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::failures::Failures;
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
}

struct OpenJob {
    stored: Job,
    failures: Failures,
    checking_inputs: bool,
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
        };
        let (commits, queue) = mpsc::channel(commit::QUEUE_LENGTH);
        let grid = Arc::new(Self {
            signer: Signer(store.lease_key(random_key()?).await?),
            store,
            blobs,
            stop,
            commits,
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
            grid.open(job, of, work, accepted);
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

    fn open(self: &Arc<Self>, job: Job, of: RoundId, work: Work, accepted: RangeSet) {
        let opened = Event::Opened { of, blocks: work.order.blocks, rule: job.spec.rule, accepted };
        let mut live = self.live();
        live.rounds.insert(of, Arc::new(work));
        live.jobs.insert(
            job.id,
            OpenJob {
                stored: job,
                failures: Failures::default(),
                checking_inputs: false,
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
