//! The blocks and the credit that hosts earn, and lose by a verdict.

use idlegrid_common::{BlockRange, HostId, RangeSet};
use idlegrid_scheduler::{Findings, HostFindings, Standing, Verdict};
use idlegrid_server::store::{Ending, NewAttempt, ROOT, Store, StoredResult};

use super::{add_job, all_jobs, append, attempt, enrol, with_blocks, with_url};
use crate::support::on_both_databases;
use crate::support::postgres::Database;

on_both_databases!(
    a_host_is_counted_each_accepted_block_once,
    verdicts_revoke_blocks_flag_jobs_and_withdraw_credit
);

fn a_host_is_counted_each_accepted_block_once(database: Database) {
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
        let hosts = store.hosts(&[1, 2].map(HostId)).await.unwrap();
        assert_eq!(hosts.iter().map(|(host, _)| host.blocks).collect::<Vec<_>>(), [7, 0]);
    });
}

fn verdicts_revoke_blocks_flag_jobs_and_withdraw_credit(database: Database) {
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
        let [partly, wholly, late, open] = jobs.try_into().unwrap();
        let host = enrol(&store, b"secret").await;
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
        let verdicts =
            [strike(1), Verdict::Revoked { job_id, host, until: until.unwrap(), blocks }];
        for _ in 0..2 {
            store.append(&verdicts, &[]).await.unwrap();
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
