//! The store's methods, called directly on both databases. This file has the helpers that the tests share.

mod attempts;
mod credit;
mod jobs;
mod migrations;
mod secrets;

use idlegrid_api::spec::RenderSpec;
use idlegrid_common::protocol::{DeviceInfo, Micros};
use idlegrid_common::{
    AttemptId, BlockRange, BlockShape, Digest, HostId, JobId, LeaseId, Order, RangeSet, Work,
};
use idlegrid_scheduler::Judgement;
use idlegrid_server::store::{
    FinalStats, Job, JobFilter, NewAttempt, NewHost, NewJob, Price, ROOT, Store, StoredResult,
    sqlite_url,
};

use crate::support::postgres::Database;
use crate::support::scratch;

/// Text that would break a statement if it were not bound as an argument.
const AWKWARD: &str = r#"'); DROP TABLE jobs; -- é $1 ? \",NULL} {rows}"#;

fn with_url(database: Database, test: impl AsyncFnOnce(&str)) {
    let folder = scratch();
    let url = database.url().unwrap_or_else(|| sqlite_url(&folder.path().join("store.db")));
    tokio::runtime::Runtime::new().unwrap().block_on(test(&url));
}

fn work() -> Work {
    let shape = BlockShape::summed(1, 1, 1);
    Work {
        inputs: vec![Digest::of(b"input")],
        ..Work::of_kernel("k", Order::scattered(100, 1), shape).with_params(vec![u32::MAX])
    }
}

fn with_blocks(blocks_stored: u64) -> FinalStats {
    FinalStats { blocks_stored, ..FinalStats::default() }
}

async fn all_jobs(store: &Store) -> Vec<Job> {
    store.jobs(&store.find_jobs(&JobFilter::default(), u64::MAX, 10).await.unwrap()).await.unwrap()
}

async fn add_job(store: &Store) -> Job {
    let spec = RenderSpec { seed: u64::MAX, ..RenderSpec::new(AWKWARD, None, 1) }.into();
    let uploads = [(AWKWARD.to_owned(), Digest::of(b"upload"))];
    store
        .add_job(NewJob {
            arrays: &[],
            spec: &spec,
            name: None,
            request: None,
            work: &work(),
            warnings: &[AWKWARD.into()],
            uploads: &uploads,
            cost_map: Some(Digest::of(b"costs")),
            account: ROOT,
            files: &[(Digest::of(b"upload"), 5 << 30)],
            price: Price::of_block(100e9, 100),
            tasks: None,
        })
        .await
        .unwrap()
}

async fn enrol(store: &Store, secret: &[u8]) -> HostId {
    let host = NewHost {
        secret_hash: Digest::of(secret),
        name: AWKWARD,
        account: ROOT,
        is_trusted: false,
        copy_of: None,
        site: None,
    };
    store.enrol(host).await.unwrap().id
}

/// Stores attempts, each with the blocks for which it is accepted. Each earns credit for just those blocks.
async fn append(
    store: &Store,
    attempts: &[(&NewAttempt, &RangeSet)],
) -> anyhow::Result<Vec<Option<AttemptId>>> {
    let judge = |&(_, accepted): &(_, &RangeSet)| Judgement {
        accepted: accepted.clone(),
        earned: accepted.len(),
        ..Judgement::default()
    };
    let judged: Vec<_> = attempts.iter().map(judge).collect();
    store.append(&[], &attempts.iter().map(|pair| pair.0).zip(&judged).collect::<Vec<_>>()).await
}

async fn accepted(store: &Store, job_id: JobId) -> RangeSet {
    store
        .deliveries(job_id)
        .await
        .unwrap()
        .iter()
        .flat_map(|delivery| delivery.accepted.iter())
        .collect()
}

async fn attempt(store: &Store, job: JobId, start: u64, result: StoredResult) -> NewAttempt {
    NewAttempt {
        job_id: job,
        range: BlockRange::new(start, start + 1),
        lease: LeaseId(u64::MAX),
        host: enrol(store, b"secret").await,
        device: DeviceInfo { name: AWKWARD.into(), ..DeviceInfo::default() },
        busy: Micros(1_500_000),
        result,
        failed_tasks: Default::default(),
    }
}
