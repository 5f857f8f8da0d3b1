use std::pin::pin;

use futures_util::FutureExt;
use idlegrid_common::protocol::{Failure, Receipt};

use super::*;
use crate::api_error::ApiError;
use crate::testing::{Fixture, asking, reporting};

#[tokio::test]
async fn a_report_is_admitted_only_with_the_hosts_own_signature_the_right_size_and_an_open_job() {
    let fixture = Fixture::new().await;
    let (job, work) = fixture.open_job().await;
    let host = fixture.host("own").await;
    let grant = fixture.lease(&host, &work).await;
    let admit = |host, extra_bytes| {
        let (mut request, _) = reporting(&grant, 1);
        request.reports[0].bytes += extra_bytes;
        fixture.dispatcher.begin_call(host, &mut request).unwrap();
        fixture.dispatcher.admit(host, &request, &request.reports[0])
    };
    let other = fixture.host("other").await;
    assert_eq!(admit(&host, 0), Ok((job, false)));
    assert_eq!(admit(&host, 1), Err(Receipt::Refused));
    assert_eq!(admit(&other, 0), Err(Receipt::Refused));
    fixture.dispatcher.close(job);
    assert_eq!(admit(&host, 0), Err(Receipt::JobOver));
}

#[tokio::test]
async fn a_waiting_call_gets_the_next_job_and_one_that_hangs_up_is_forgotten() {
    let fixture = Fixture::new().await;
    let dispatcher = &fixture.dispatcher;
    let (earlier, work) = fixture.open_job().await;
    dispatcher.close(earlier);
    let gone = fixture.host("gone").await;
    assert!(dispatcher.answer(&gone, asking(&work, 0), Vec::new(), true).now_or_never().is_none());
    assert!(dispatcher.state().calls.is_empty());

    let host = fixture.host("waiting").await;
    let mut waiting = pin!(dispatcher.answer(&host, asking(&work, 0), Vec::new(), true));
    assert!(waiting.as_mut().now_or_never().is_none());
    let (job, _) = fixture.open_job().await;
    assert_eq!(waiting.await.unwrap().grants[0].lease.job_id, job);
}

#[tokio::test]
async fn a_devices_failure_shows_in_the_job_and_has_the_inputs_checked() {
    let mut fixture = Fixture::new().await;
    let (job, work) = fixture.open_job().await;
    let host = fixture.host("pc").await;
    let grant = fixture.lease(&host, &work).await;
    let (mut request, _) = reporting(&grant, 1);
    request.reports.clear();
    let message = "out of memory".into();
    request.failures = vec![Failure {
        lease: grant.lease.id,
        message,
        range: None,
        in_build: false,
        cannot_run: false,
    }];
    fixture.dispatcher.answer(&host, request, Vec::new(), true).await.unwrap();
    let trouble = fixture.dispatcher.state().jobs[&job].failures.summary().unwrap();
    assert!(trouble.latest.ends_with("on pc (host 1): out of memory"), "{}", trouble.latest);
    let follow_up = fixture.outputs.follow_ups.try_recv();
    assert!(matches!(follow_up, Ok(FollowUp::CheckInputs(id)) if id == job));
}

#[tokio::test]
async fn an_agent_of_another_version_is_told_so_when_it_asks_for_an_input() {
    let fixture = Fixture::new().await;
    let host = fixture.host("pc").await;
    let ask = || fixture.dispatcher.allow_input(&host, Digest::of(b"input"));
    assert!(matches!(ask(), Err(ApiError::NotFound(_))));
    fixture.dispatcher.on_wrong_version(&host, 1);
    assert!(matches!(ask(), Err(ApiError::WrongVersion(1))));
}
