//! One story of the store, told on both databases.

use std::sync::Arc;

use idlegrid_common::api::{Format, JobState};
use idlegrid_common::protocol::{DeviceInfo, Micros};
use idlegrid_common::spec::RenderSpec;
use idlegrid_common::{
    BlockRange, BlockShape, Digest, JobId, LeaseId, Order, RangeSet, RoundId, Work,
};
use idlegrid_server::store::{Ending, Job, NewAttempt, NewJob, Store, StoredResult, sqlite_url};

use crate::support::postgres::Database;
use crate::support::{on_both_databases, scratch};

on_both_databases!(
    all_that_is_stored_is_there_after_reopening,
    many_callers_at_once_meet_no_lock,
    credit_counts_accepted_blocks_once_and_is_worked_out_for_an_older_database,
    a_database_from_a_later_release_is_refused
);

const AWKWARD: &str = "'); DROP TABLE jobs; -- é $1 ?";

fn with_url(database: Database, story: impl AsyncFnOnce(&str)) {
    let folder = scratch();
    let url = database.url().unwrap_or_else(|| sqlite_url(&folder.path().join("store.db")));
    tokio::runtime::Runtime::new().unwrap().block_on(story(&url));
}

fn work() -> Work {
    let shape = BlockShape::summed(1, 1, 1);
    Work {
        params: vec![u32::MAX],
        inputs: vec![Digest::of(b"input")],
        ..Work::bare("k", Order::scattered(100, 1), shape)
    }
}

async fn add_job(store: &Store) -> Job {
    let spec = RenderSpec { seed: u64::MAX, ..RenderSpec::new(AWKWARD, None, 1) }.into();
    let uploads = [(AWKWARD.to_owned(), Digest::of(b"upload"))];
    store
        .add_job(NewJob {
            spec: &spec,
            work: &work(),
            warnings: &[AWKWARD.into()],
            uploads: &uploads,
            cost_map: Some(Digest::of(b"costs")),
        })
        .await
        .unwrap()
}

async fn attempt(store: &Store, job: JobId, start: u64, result: StoredResult) -> NewAttempt {
    NewAttempt {
        of: RoundId::first(job),
        range: BlockRange::new(start, start + 1),
        lease: LeaseId(u64::MAX),
        host: store.enrol(Digest::of(b"secret"), AWKWARD, None).await.unwrap(),
        device: DeviceInfo { name: AWKWARD.into(), ..DeviceInfo::default() },
        busy: Micros(1_500_000),
        result,
    }
}

fn all_that_is_stored_is_there_after_reopening(database: Database) {
    with_url(database, async |url| {
        let store = Store::open(url).await.unwrap();
        let key = store.lease_key(Digest::of(b"first")).await.unwrap();
        let (open, done, failed) =
            (add_job(&store).await, add_job(&store).await, add_job(&store).await);
        let results = [
            StoredResult::Inline(vec![0, 255, 0, 1].into()),
            StoredResult::Blob(Digest::of(b"large"), 5 << 30),
        ];
        let (small, large) = (
            attempt(&store, open.id, 0, results[0].clone()).await,
            attempt(&store, open.id, 7, results[1].clone()).await,
        );
        store
            .append(&[(&small, &small.range.into()), (&large, &RangeSet::default())])
            .await
            .unwrap();
        let repeat = attempt(&store, open.id, 0, results[1].clone()).await;
        store.append(&[(&repeat, &RangeSet::default())]).await.unwrap();

        // A group with one bad row leaves none.
        let (good, orphan) = (
            attempt(&store, open.id, 9, results[0].clone()).await,
            attempt(&store, JobId(99), 0, results[0].clone()).await,
        );
        assert!(
            store
                .append(&[(&good, &good.range.into()), (&orphan, &orphan.range.into())])
                .await
                .is_err()
        );

        let output = Digest::of(b"picture");
        assert!(
            store.end_job(done.id, &Ending::Done(vec![(Format::Exr, output)]), 100).await.unwrap()
        );
        assert!(!store.end_job(done.id, &Ending::Cancelled, 0).await.unwrap());
        assert!(store.end_job(failed.id, &Ending::Failed(AWKWARD.into()), 3).await.unwrap());
        let mut open = Job { state: JobState::Paused, ..open };
        open.spec.priority = (-7).try_into().unwrap();
        store.change_job(&open).await.unwrap();
        store.change_job(&Job { state: JobState::Paused, ..done.clone() }).await.unwrap();
        store.close().await;

        let store = Store::open(url).await.unwrap();
        assert_eq!(store.lease_key(Digest::of(b"second")).await.unwrap(), key);
        assert_eq!(
            store.host(Digest::of(b"secret")).await.unwrap().map(|host| (host.id, host.name)),
            Some((small.host, AWKWARD.into()))
        );
        assert_eq!(store.host(Digest::of(b"other")).await.unwrap(), None);
        assert_eq!(store.open_rounds().await.unwrap(), [(open.clone(), small.of, work())]);
        assert_eq!(store.accepted(small.of).await.unwrap(), small.range.into());
        assert_eq!(store.cost_map(small.of).await.unwrap(), Some(Digest::of(b"costs")));
        let stored = store.results(open.id, 0, 10).await.unwrap();
        assert_eq!(stored.iter().map(|(_, result)| result.clone()).collect::<Vec<_>>(), results);
        assert_eq!((&stored[0].0.device, stored[0].0.busy_seconds), (&small.device, 1.5));
        let jobs = store.jobs(u64::MAX, 10).await.unwrap();
        let ends: Vec<_> = jobs
            .iter()
            .map(|job| (job.state, job.blocks_stored, job.error.as_deref(), job.ended_ms.is_some()))
            .collect();
        assert_eq!(
            ends,
            [
                (JobState::Failed, 3, Some(AWKWARD), true),
                (JobState::Done, 100, None, true),
                (JobState::Paused, 0, None, false)
            ]
        );
        assert_eq!(
            (
                store.output(done.id, Format::Exr).await.unwrap(),
                store.output(done.id, Format::Png).await.unwrap()
            ),
            (Some(output), None)
        );
    });
}

fn many_callers_at_once_meet_no_lock(database: Database) {
    with_url(database, async |url| {
        let store = Arc::new(Store::open(url).await.unwrap());
        let job = add_job(&store).await.id;
        let callers = (0..100).map(|block| {
            let store = Arc::clone(&store);
            async move {
                let attempt =
                    attempt(&store, job, block, StoredResult::Inline(vec![1; 4].into())).await;
                store.append(&[(&attempt, &attempt.range.into())]).await.unwrap();
                assert!(
                    store
                        .attempts(job, 0, 100)
                        .await
                        .unwrap()
                        .iter()
                        .any(|stored| stored.range == attempt.range)
                );
            }
        });
        callers.collect::<tokio::task::JoinSet<_>>().join_all().await;
        assert_eq!(
            store.accepted(RoundId::first(job)).await.unwrap(),
            BlockRange::new(0, 100).into()
        );
    });
}

fn credit_counts_accepted_blocks_once_and_is_worked_out_for_an_older_database(database: Database) {
    with_url(database, async |url| {
        let store = Store::open(url).await.unwrap();
        let job = add_job(&store).await.id;
        let first = attempt(&store, job, 0, StoredResult::Inline(vec![1].into())).await;
        let second = NewAttempt { range: BlockRange::new(0, 9), ..first.clone() };
        let rest = RangeSet::from(vec![BlockRange::new(1, 3), BlockRange::new(5, 9)]);
        store
            .append(&[(&first, &first.range.into()), (&second, &rest), (&second, &rest)])
            .await
            .unwrap();
        store.enrol(Digest::of(b"idle"), "idle", None).await.unwrap();
        let credit = async |store: Store| {
            let hosts = store.hosts(0, 9).await.unwrap();
            store.close().await;
            hosts.iter().map(|host| host.blocks).collect::<Vec<_>>()
        };
        assert_eq!(credit(store).await, [7, 0]);

        let pool = sqlx::AnyPool::connect(url).await.unwrap();
        let back = "ALTER TABLE hosts DROP COLUMN release; ALTER TABLE hosts DROP COLUMN copy_of;
                    ALTER TABLE hosts DROP COLUMN left_ms; ALTER TABLE hosts DROP COLUMN blocks;
                    DELETE FROM _sqlx_migrations WHERE version = 3";
        sqlx::raw_sql(back).execute(&pool).await.unwrap();
        pool.close().await;
        assert_eq!(credit(Store::open(url).await.unwrap()).await, [7, 0]);
    });
}

fn a_database_from_a_later_release_is_refused(database: Database) {
    with_url(database, async |url| {
        Store::open(url).await.unwrap().close().await;
        let pool = sqlx::AnyPool::connect(url).await.unwrap();
        sqlx::query("UPDATE _sqlx_migrations SET version = 9999 WHERE version = 1")
            .execute(&pool)
            .await
            .unwrap();
        assert!(Store::open(url).await.err().unwrap().to_string().contains("a later release"));
    });
}
