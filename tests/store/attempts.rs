//! Storing attempts, and reading them back from their rows and from snapshots.

use std::sync::Arc;

use idlegrid_common::{BlockRange, Digest, HostId, JobId, RangeSet};
use idlegrid_scheduler::Verdict;
use idlegrid_server::store::{ATTEMPTS_PER_SNAPSHOT, NewAttempt, Store, StoredResult};

use super::{accepted, add_job, append, attempt, with_url};
use crate::support::on_both_databases;
use crate::support::postgres::Database;

on_both_databases!(
    each_attempt_is_stored_once_and_is_there_after_reopening,
    many_callers_at_once_meet_no_lock,
    attempt_snapshots_say_what_the_rows_do_even_after_a_revocation
);

fn each_attempt_is_stored_once_and_is_there_after_reopening(database: Database) {
    with_url(database, async |url| {
        let store = Store::open(url).await.unwrap();
        let open = add_job(&store).await;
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
        // If one row of a batch is invalid, none is stored.
        let orphan = NewAttempt { host: HostId(99), ..good.clone() };
        assert!(
            append(&store, &[(&good, &good.range.into()), (&orphan, &orphan.range.into())])
                .await
                .is_err()
        );
        store.close().await;

        let store = Store::open(url).await.unwrap();
        assert_eq!(accepted(&store, small.job_id).await, small.range.into());
        let stored =
            store.results(open.id, 0..=u64::MAX, BlockRange::new(0, u64::MAX), 10).await.unwrap();
        assert_eq!(stored.iter().map(|(_, result)| result.clone()).collect::<Vec<_>>(), results);
        assert_eq!((&stored[0].0.device, stored[0].0.busy_seconds), (&small.device, 1.5));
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
        for known in [1, 3000, plain.len() - 1, plain.len()] {
            let later = store.deliveries_after(job_id, plain[known - 1].id).await.unwrap();
            assert_eq!(later, plain[known..]);
        }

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
