use futures_util::FutureExt;
use idlegrid_common::protocol::Receipt;
use idlegrid_scheduler::Standing;

use super::queue::QUEUE_LENGTH;
use super::*;
use crate::api_error::ApiError;
use crate::testing::{Fixture, attempt};

fn start_committer(fixture: &Fixture) -> Arc<CommitQueue> {
    let (queue, requests) = CommitQueue::new();
    let committer = Committer {
        store: Arc::clone(&fixture.store),
        dispatcher: Arc::clone(&fixture.dispatcher),
        requests,
        garbage: Arc::default(),
        on_revoked: Box::new(drop),
    };
    tokio::spawn(committer.run());
    queue
}

#[tokio::test]
async fn a_block_is_durable_when_it_is_acknowledged_and_is_accepted_only_once() {
    let fixture = Fixture::new().await;
    let queue = start_committer(&fixture);
    let (job, work) = fixture.open_job().await;
    let first = fixture.host("first").await;
    let second = fixture.host("second").await;
    let grant = fixture.lease(&first, &work).await;
    let commit = |host| queue.commit(vec![attempt(host, &grant, 0)], None);

    // Both are queued before the committer runs, so they are judged in one group.
    let (accepted, copy) = tokio::join!(commit(&first), commit(&second));
    assert_eq!(accepted.unwrap(), [Receipt::Accepted]);
    assert_eq!(copy.unwrap(), [Receipt::Duplicate]);
    assert_eq!(commit(&first).await.unwrap(), [Receipt::Duplicate]);
    let stored = fixture.store.deliveries(job).await.unwrap();
    assert_eq!(stored.iter().map(|it| it.accepted.len()).collect::<Vec<_>>(), [1, 0]);
    assert_eq!(fixture.dispatcher.state().scheduler.progress(job).unwrap().stored, 1);
}

#[tokio::test]
async fn a_commit_that_fails_is_not_acknowledged_and_shows_in_the_jobs_status() {
    let fixture = Fixture::new().await;
    let queue = start_committer(&fixture);
    let (job, work) = fixture.open_job().await;
    let host = fixture.host("pc").await;
    let grant = fixture.lease(&host, &work).await;
    fixture.store.close().await;
    let outcome = queue.commit(vec![attempt(&host, &grant, 0)], None).await;
    assert!(matches!(outcome, Err(ApiError::Unavailable(_))));
    let state = fixture.dispatcher.state();
    assert!(state.storage_failure.is_some());
    assert_eq!(state.scheduler.progress(job).unwrap().stored, 0);
}

#[tokio::test]
async fn a_verdict_wakes_the_committer_with_no_call() {
    let fixture = Fixture::new().await;
    let _queue = start_committer(&fixture);
    let host = fixture.host("pc").await;
    let struck = Standing { strikes: 1, ..host.standing };
    fixture.dispatcher.requeue_verdicts(vec![Verdict::Struck(host.id, struck)]);
    let is_stored = async {
        while fixture.store.host_by_id(host.id).await.unwrap().unwrap().standing.strikes == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), is_stored).await.unwrap();
}

#[tokio::test]
async fn a_full_queue_refuses_calls_at_once() {
    let (queue, _requests) = CommitQueue::new();
    for _ in 0..QUEUE_LENGTH {
        assert!(queue.commit(Vec::new(), None).now_or_never().is_none());
    }
    assert_eq!(queue.waiting(), QUEUE_LENGTH);
    assert!(matches!(queue.require_room(), Err(ApiError::Overloaded(_))));
    assert!(matches!(queue.commit(Vec::new(), None).await, Err(ApiError::Overloaded(_))));
}

#[tokio::test]
async fn verdicts_are_flushed_although_the_queue_is_full() {
    let fixture = Fixture::new().await;
    let host = fixture.host("pc").await;
    let queue = start_committer(&fixture);
    // The committer shares this thread, so it takes nothing until the flush is awaited.
    while queue.commit(Vec::new(), None).now_or_never().is_none() {}
    let struck = Standing { strikes: 1, ..host.standing };
    fixture.dispatcher.requeue_verdicts(vec![Verdict::Struck(host.id, struck)]);
    queue.flush_verdicts().await.unwrap();
    assert_eq!(fixture.store.host_by_id(host.id).await.unwrap().unwrap().standing.strikes, 1);
}
