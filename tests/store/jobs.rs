//! Adding, changing and ending jobs.

use idlegrid_api::{Format, JobState};
use idlegrid_common::Digest;
use idlegrid_scheduler::Findings;
use idlegrid_server::store::{Ending, Job, Store};

use super::{AWKWARD, add_job, all_jobs, with_blocks, with_url, work};
use crate::support::on_both_databases;
use crate::support::postgres::Database;

on_both_databases!(jobs_and_their_endings_are_there_after_reopening);

fn jobs_and_their_endings_are_there_after_reopening(database: Database) {
    with_url(database, async |url| {
        let store = Store::open(url).await.unwrap();
        let open = add_job(&store).await;
        let done = add_job(&store).await;
        let failed = add_job(&store).await;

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
        assert_eq!(store.open_jobs().await.unwrap(), [(open.clone(), work())]);
        assert_eq!(store.cost_map(open.id).await.unwrap(), Some(Digest::of(b"costs")));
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
