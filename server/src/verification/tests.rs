use idlegrid_common::{Digest, Likeness};

use super::*;
use crate::store::NewAttempt;
use crate::testing::{Fixture, attempt};

/// Stores two hosts' attempts at one block. The first is all zeros, and `change` makes the second from a copy of
/// that. Returns the comparison of the two.
async fn store_pair(fixture: &Fixture, change: impl FnOnce(&mut NewAttempt)) -> Comparison {
    let (job_id, work) = fixture.open_job().await;
    let first = fixture.host("first").await;
    let second = fixture.host("second").await;
    let grant = fixture.lease(&first, &work).await;
    let mut attempts = [attempt(&first, &grant, 0), attempt(&second, &grant, 0)];
    change(&mut attempts[1]);
    let (verdicts, judged) = fixture.dispatcher.judge(attempts.iter());
    let rows: Vec<_> = attempts.iter().zip(&judged).collect();
    let ids = fixture.store.append(&verdicts, &rows).await.unwrap();
    Comparison { job_id, range: attempts[0].range, attempt: ids[0].unwrap(), other: ids[1] }
}

async fn compare(fixture: &Fixture, asked: Comparison) -> Result<Option<Outcome>> {
    let store = Arc::clone(&fixture.store);
    Verifier::new(store, fixture.blobs.clone(), Arc::clone(&fixture.dispatcher))
        .compare(asked)
        .await
}

#[tokio::test]
async fn equal_results_are_the_same_and_those_of_an_ended_job_are_not_compared() {
    let fixture = Fixture::new().await;
    let asked = store_pair(&fixture, |_| {}).await;
    assert_eq!(compare(&fixture, asked).await.unwrap(), Some(vec![(asked.range, Likeness::Same)]));
    fixture.dispatcher.close(asked.job_id);
    assert_eq!(compare(&fixture, asked).await.unwrap(), None);
}

#[tokio::test]
async fn unequal_results_of_one_kind_of_device_are_different() {
    let fixture = Fixture::new().await;
    let asked = store_pair(&fixture, |attempt| {
        let StoredResult::Inline(zeros) = &attempt.result else { unreachable!() };
        attempt.result = StoredResult::Inline(vec![0x40; zeros.len()].into());
    })
    .await;
    let outcome = compare(&fixture, asked).await.unwrap();
    assert_eq!(outcome, Some(vec![(asked.range, Likeness::Different)]));
}

#[tokio::test]
async fn a_lost_result_fails_the_job_and_blames_no_host() {
    let fixture = Fixture::new().await;
    let lost = StoredResult::Blob(Digest::of(b"never stored"), 0);
    let asked = store_pair(&fixture, |attempt| attempt.result = lost).await;
    let error = compare(&fixture, asked).await.unwrap_err();
    assert_eq!(lasting_cause(&error), Some(LostFile.to_string()));
    assert_eq!(lasting_cause(&anyhow::anyhow!("the database is away")), None);
}
