//! Finds what the tasks of a WebAssembly job earn. The server counts the instructions of a few of them itself, so
//! nothing that a host says can raise its credit.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_common::task::wasi::Build;
use idlegrid_common::{JobId, SplitMix64, Work};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::wasi_referee::WasiReferee;
use crate::blobs::Blobs;
use crate::dispatch::Dispatcher;
use crate::store::{Price, Store};

/// The most tasks that are counted. No other is started once `SAMPLING_TIME` has passed.
const SAMPLE: u64 = 16;
const SAMPLING_TIME: Duration = Duration::from_secs(10);
/// A task counts as at most this many instructions, which take a few minutes.
const MAX_INSTRUCTIONS: u64 = 1_000_000_000_000;
const TASK_LIMIT: Duration = Duration::from_secs(1200);
/// How long the count of a task may go on after its job has ended.
const TIME_AFTER_END: Duration = Duration::from_secs(60);

/// A job whose price is to be measured.
pub struct Unpriced {
    pub id: JobId,
    pub work: Arc<Work>,
    pub tasks: u64,
    pub ended: CancellationToken,
}

pub struct Pricer {
    store: Arc<Store>,
    blobs: Blobs,
    dispatcher: Arc<Dispatcher>,
    /// One job is measured at a time, so that this takes at most one core.
    turn: Mutex<()>,
}

impl Pricer {
    pub fn new(store: Arc<Store>, blobs: Blobs, dispatcher: Arc<Dispatcher>) -> Self {
        Self { store, blobs, dispatcher, turn: Mutex::new(()) }
    }

    /// Sets a job's price. If the job has been paid for by then, its hosts get the difference.
    pub async fn price(&self, job: Unpriced) {
        let _turn = self.turn.lock().await;
        let deadline = async {
            job.ended.cancelled().await;
            tokio::time::sleep(TIME_AFTER_END).await;
        };
        tokio::select! {
            measured = self.measure(&job) => if let Err(error) = measured {
                tracing::warn!("cannot measure what the tasks of job {} earn: {error:#}", job.id);
            },
            () = deadline => {}
        }
    }

    async fn measure(&self, &Unpriced { id, ref work, tasks, ref ended }: &Unpriced) -> Result<()> {
        let build = Build::Metered(MAX_INSTRUCTIONS);
        let mut referee = WasiReferee::new(id, work, build, &self.store, &self.blobs).await?;
        // An owner who lends PCs too must not know which tasks are counted.
        let mut random = SplitMix64::new(getrandom::u64()?);
        let began = Instant::now();
        // A task that would fail at its time limit must not raise the price. Counting slows a task down.
        let limit = referee
            .time_limit()
            .map_or(TASK_LIMIT, |limit| limit.saturating_mul(2).min(TASK_LIMIT));
        let mut counts = Vec::new();
        let mut price = Price::default();
        for _ in (0..SAMPLE.min(tasks)).take_while(|_| began.elapsed() < SAMPLING_TIME) {
            let Ok(result) = referee.run(random.next_u64() % tasks, limit).await? else { continue };
            counts.push(result.instructions);
            price = Price::of_block(counts.iter().sum::<u64>() as f64, counts.len() as u64);
            self.store.set_price(id, price).await?;
            self.dispatcher.set_price(id, price);
            if ended.is_cancelled() {
                break;
            }
        }
        if !counts.is_empty() {
            tracing::info!("job {id}: each task earns {:.3} credit", price.operations(1) / 1e9);
        }
        Ok(())
    }
}
