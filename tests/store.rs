//! One story of the store, told on both databases.

use std::sync::Arc;

use idlegrid_api::spec::RenderSpec;
use idlegrid_api::{Format, JobState};
use idlegrid_common::protocol::{DeviceInfo, Micros};
use idlegrid_common::{
    AttemptId, BlockRange, BlockShape, Digest, HostId, JobId, LeaseId, Order, RangeSet, Work,
};
use idlegrid_scheduler::{Findings, HostFindings, Judgement, Standing, Verdict};
use idlegrid_server::store::{
    ATTEMPTS_PER_SNAPSHOT, Ending, FinalStats, Job, JobFilter, NewAttempt, NewHost, NewJob,
    NewSecret, Price, Purpose, ROOT, Store, StoredResult, sqlite_url,
};

use crate::support::postgres::Database;
use crate::support::{on_both_databases, scratch};

on_both_databases!(
    all_that_is_stored_is_there_after_reopening,
    many_callers_at_once_meet_no_lock,
    credit_counts_accepted_blocks_once_and_is_worked_out_for_an_older_database,
    rulings_revoke_blocks_flag_jobs_and_withdraw_credit,
    attempt_snapshots_say_what_the_rows_do_even_after_a_revocation,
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

/// Each attempt earns as much as is accepted of it.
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
    }
}

fn all_that_is_stored_is_there_after_reopening(database: Database) {
    with_url(database, async |url| {
        let store = Store::open(url).await.unwrap();
        let holder = &store.person(ROOT).await.unwrap().unwrap();
        for name in ["a", "b", "a", "a"] {
            let token = NewSecret {
                holder,
                parent: None,
                purpose: Purpose::Token,
                name: name.into(),
                is_trusted: false,
                site: None,
                gives: None,
            };
            let count = store.secrets(Purpose::Token, None, 0, 9).await.unwrap().len();
            store.add_secret(token, Digest::of(&count.to_le_bytes())).await.unwrap();
        }
        assert!(
            store.revoke_older(ROOT, "a", 2).await.unwrap()
                && !store.revoke_older(ROOT, "a", 2).await.unwrap()
        );
        let kept = store.secrets(Purpose::Token, Some(ROOT), 0, 9).await.unwrap();
        assert_eq!(kept.iter().map(|token| token.id.0).collect::<Vec<_>>(), [2, 3, 4]);
        let key = store.lease_key(Digest::of(b"first")).await.unwrap();
        let open = add_job(&store).await;
        let done = add_job(&store).await;
        let failed = add_job(&store).await;
        let results = [
            StoredResult::Inline(vec![0, 255, 0, 1].into()),
            StoredResult::Blob(Digest::of(b"large"), 5 << 30),
        ];
        let small = attempt(&store, open.id, 0, results[0].clone()).await;
        let large = attempt(&store, open.id, 7, results[1].clone()).await;
        append(&store, &[(&small, &small.range.into()), (&large, &RangeSet::default())])
            .await
            .unwrap();
        let repeat = attempt(&store, open.id, 0, results[1].clone()).await;
        append(&store, &[(&repeat, &RangeSet::default())]).await.unwrap();

        let good = attempt(&store, open.id, 9, results[0].clone()).await;
        let late = attempt(&store, JobId(99), 0, results[0].clone()).await;
        assert_eq!(append(&store, &[(&late, &late.range.into())]).await.unwrap(), [None]);
        // A group with one bad row leaves none.
        let orphan = NewAttempt { host: HostId(99), ..good.clone() };
        assert!(
            append(&store, &[(&good, &good.range.into()), (&orphan, &orphan.range.into())])
                .await
                .is_err()
        );

        let output = Digest::of(b"picture");
        assert!(
            store
                .end_job(
                    done.id,
                    &Ending::Done(vec![(Format::Exr, output)], Findings::default()),
                    &with_blocks(100)
                )
                .await
                .unwrap()
        );
        assert!(!store.end_job(done.id, &Ending::Cancelled, &with_blocks(0)).await.unwrap());
        assert!(
            store
                .end_job(failed.id, &Ending::Failed(AWKWARD.into()), &with_blocks(3))
                .await
                .unwrap()
        );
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
        assert_eq!(store.open_jobs().await.unwrap(), [(open.clone(), work())]);
        assert_eq!(accepted(&store, small.job_id).await, small.range.into());
        assert_eq!(store.cost_map(small.job_id).await.unwrap(), Some(Digest::of(b"costs")));
        let stored =
            store.results(open.id, 0..=u64::MAX, BlockRange::new(0, u64::MAX), 10).await.unwrap();
        assert_eq!(stored.iter().map(|(_, result)| result.clone()).collect::<Vec<_>>(), results);
        assert_eq!((&stored[0].0.device, stored[0].0.busy_seconds), (&small.device, 1.5));
        let jobs = all_jobs(&store).await;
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
                append(&store, &[(&attempt, &attempt.range.into())]).await.unwrap();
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
        assert_eq!(accepted(&store, job).await, BlockRange::new(0, 100).into());
    });
}

fn credit_counts_accepted_blocks_once_and_is_worked_out_for_an_older_database(database: Database) {
    with_url(database, async |url| {
        let store = Store::open(url).await.unwrap();
        let job = add_job(&store).await.id;
        let first = attempt(&store, job, 0, StoredResult::Inline(vec![1].into())).await;
        let second = NewAttempt { range: BlockRange::new(0, 9), ..first.clone() };
        let rest = RangeSet::from(vec![BlockRange::new(1, 3), BlockRange::new(5, 9)]);
        append(&store, &[(&first, &first.range.into()), (&second, &rest), (&second, &rest)])
            .await
            .unwrap();
        enrol(&store, b"idle").await;
        let credit = async |store: Store| {
            let hosts = store.hosts(&[1, 2].map(HostId)).await.unwrap();
            store.close().await;
            hosts.iter().map(|(host, _)| host.blocks).collect::<Vec<_>>()
        };
        assert_eq!(credit(store).await, [7, 0]);

        let pool = sqlx::AnyPool::connect(url).await.unwrap();
        let columns = [
            (
                "hosts",
                "release copy_of left_ms blocks account passed strikes mismatches credit disabled devices seen_ms \
                 site measured declared estimated sent_blocks paid_blocks",
            ),
            ("attempts", "checks"),
            (
                "jobs",
                "account price block_bytes checking flagged name kind words request_key request_hash finish \
                 due_ms energy pruning assemblies arrays",
            ),
        ];
        let mut back = "DROP TABLE contributions; DROP TABLE account_files; DROP TABLE secrets; DROP TABLE accounts;
                        DROP TABLE histories; DROP TABLE lanes; DROP TABLE throughput; DROP TABLE orphans; DROP TABLE power;
                        DROP INDEX jobs_by_request; DROP INDEX jobs_by_end; DROP INDEX job_files_by_digest; DROP INDEX attempts_by_blob;
                        DELETE FROM job_files WHERE role = 'input';
                        DROP INDEX hosts_by_account; DROP INDEX jobs_by_account;
                        DROP TABLE pins; DROP TABLE spent_keys; DROP TABLE recaps; DROP INDEX jobs_to_prune;
                        DELETE FROM _sqlx_migrations WHERE version >= 3;".to_owned();
        if url.starts_with("postgres") {
            back += "DROP TABLE leader; ALTER TABLE attempts DROP CONSTRAINT attempts_pkey;
                     ALTER TABLE attempts ADD PRIMARY KEY (id); CREATE INDEX attempts_by_job ON attempts (job, id);
                     ALTER TABLE attempts DROP CONSTRAINT attempts_once;
                     ALTER TABLE attempts ADD UNIQUE (job, round, host, lease, range_start, range_end);";
        }
        for (table, names) in columns {
            back.extend(
                names.split(' ').map(|name| format!("ALTER TABLE {table} DROP COLUMN {name};")),
            );
        }
        sqlx::raw_sql(sqlx::AssertSqlSafe(back)).execute(&pool).await.unwrap();
        pool.close().await;
        let store = Store::open(url).await.unwrap();
        let parts = store.contributions(job, 0, 9).await.unwrap();
        assert!(matches!(&parts[..], [part] if part.blocks == 7 && part.volunteer == "admin"));
        assert_eq!(store.job(job).await.unwrap().unwrap().account, ROOT);
        assert!(store.uses(Digest::of(b"input")).await.unwrap());
        let filter = JobFilter {
            kind: "render".parse().ok(),
            text: AWKWARD[..2].into(),
            ..JobFilter::default()
        };
        assert_eq!(store.find_jobs(&filter, u64::MAX, 9).await.unwrap(), [job]);
        assert_eq!(credit(store).await, [7, 0]);
    });
}

fn rulings_revoke_blocks_flag_jobs_and_withdraw_credit(database: Database) {
    with_url(database, async |url| {
        let store = Store::open(url).await.unwrap();
        let mut jobs = Vec::new();
        let mut until = None;
        let ten = BlockRange::new(0, 10);
        for _ in 0..4 {
            let job = add_job(&store).await.id;
            let given = NewAttempt {
                range: ten,
                ..attempt(&store, job, 0, StoredResult::Inline(vec![1].into())).await
            };
            until = append(&store, &[(&given, &ten.into())]).await.unwrap()[0];
            jobs.push(job);
        }
        let ([partly, wholly, late, open], host) =
            (jobs.try_into().unwrap(), enrol(&store, b"secret").await);
        let end = async |job, checked| {
            let hosts =
                [(host, HostFindings { blocks: 10, checked, ..HostFindings::default() })].into();
            assert!(
                store
                    .end_job(
                        job,
                        &Ending::Done(vec![], Findings { hosts, ..Findings::default() }),
                        &with_blocks(10)
                    )
                    .await
                    .unwrap()
            );
        };
        let totals = async || {
            let (host, _) = store.hosts(&[host]).await.unwrap().remove(0);
            (host.blocks, host.credit, store.account(ROOT).await.unwrap().credit)
        };
        end(partly, 9).await;
        end(wholly, 10).await;
        assert_eq!(totals().await, (40, 20.0, 20.0));

        let strike = |strikes| {
            Verdict::Struck(host, Standing { strikes, mismatches: strikes, ..Standing::default() })
        };
        let job_id = open;
        let blocks = BlockRange::new(2, 10).into();
        let rulings = [strike(1), Verdict::Revoked { job_id, host, until: until.unwrap(), blocks }];
        for _ in 0..2 {
            store.append(&rulings, &[]).await.unwrap();
        }
        end(late, 9).await;
        let jobs = all_jobs(&store).await;
        assert_eq!(
            jobs.iter().filter(|job| job.is_flagged).map(|job| job.id).collect::<Vec<_>>(),
            [late, partly]
        );
        let kept = store.deliveries(job_id).await.unwrap().remove(0);
        assert_eq!((kept.accepted, kept.is_void), (BlockRange::new(0, 2).into(), true));
        assert_eq!(totals().await, (32, 30.0, 30.0));

        let job_id = wholly;
        let blocks = BlockRange::new(0, 3).into();
        store
            .append(&[Verdict::Revoked { job_id, host, until: until.unwrap(), blocks }], &[])
            .await
            .unwrap();
        assert_eq!(totals().await, (29, 27.0, 27.0), "what was paid is taken back");

        store.append(&[strike(2)], &[]).await.unwrap();
        store.end_job(open, &Ending::Cancelled, &with_blocks(2)).await.unwrap();
        assert_eq!(totals().await, (29, 0.0, 0.0));
    });
}

fn attempt_snapshots_say_what_the_rows_do_even_after_a_revocation(database: Database) {
    with_url(database, async |url| {
        let store = Store::open(url).await.unwrap();
        let job_id = add_job(&store).await.id;
        let count = 2 * ATTEMPTS_PER_SNAPSHOT as u64 + 77;
        let first = attempt(&store, job_id, 0, StoredResult::Inline(vec![1].into())).await;
        let ranges = (0..count).map(|at| BlockRange::new(at, at + 1));
        let all: Vec<_> =
            ranges.map(|range| (NewAttempt { range, ..first.clone() }, range.into())).collect();
        append(&store, &Vec::from_iter(all.iter().map(|(new, set)| (new, set)))).await.unwrap();
        let attempt_snapshots = async || {
            [
                store.write_attempt_snapshot(job_id).await,
                store.write_attempt_snapshot(job_id).await,
                store.write_attempt_snapshot(job_id).await,
            ]
            .map(Result::unwrap)
        };
        let plain = store.deliveries(job_id).await.unwrap();
        assert_eq!((plain.len() as u64, attempt_snapshots().await), (count, [true, true, false]));
        assert_eq!(store.deliveries(job_id).await.unwrap(), plain);

        let blocks = BlockRange::new(0, 5).into();
        store
            .append(
                &[Verdict::Revoked { job_id, host: first.host, until: plain[9].id, blocks }],
                &[],
            )
            .await
            .unwrap();
        assert_eq!(accepted(&store, job_id).await, BlockRange::new(5, count).into());
        assert_eq!(attempt_snapshots().await, [true, true, false]);
        assert_eq!(
            store.deliveries(job_id).await.unwrap().iter().filter(|it| it.is_void).count(),
            10
        );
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
