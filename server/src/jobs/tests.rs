use std::time::Duration;

use idlegrid_api::{Format, JobState, JobStatus};
use idlegrid_common::protocol::Grant;
use idlegrid_common::{Digest, JobId};
use idlegrid_files::Upload;

use super::*;
use crate::api_error::ApiError;
use crate::grid::Grid;
use crate::store::{Host, ROOT};
use crate::testing::{Fixture, asking, reporting, small_spec};

const PATIENCE: Duration = Duration::from_secs(30);

async fn submit(grid: &Grid, key: Option<&str>) -> Submitted {
    let owner = grid.store.person(ROOT).await.unwrap().unwrap();
    let key = key.map(str::to_owned);
    let submission =
        Submission { spec: small_spec(), upload: Upload::default(), guards: Vec::new(), key };
    grid.intake.submit(&owner, submission).await.unwrap()
}

async fn submit_new(grid: &Grid) -> JobStatus {
    let Submitted::New(job) = submit(grid, None).await else { panic!("it is a repeat") };
    job
}

async fn first_lease(grid: &Grid, host: &Host, job: JobId) -> Grant {
    grid.dispatcher.register_host(host).unwrap();
    let request = asking(&grid.store.work(job).await.unwrap().unwrap(), 0);
    grid.sync.sync(host, request, Default::default()).await.unwrap().grants.remove(0)
}

/// Reports a lease, and every later one, until there are no more.
async fn compute_from(grid: &Grid, host: &Host, grant: Grant) {
    grid.dispatcher.register_host(host).unwrap();
    let mut grants = vec![grant];
    for call in 1.. {
        let Some(grant) = grants.pop() else { return };
        let (request, payload) = reporting(&grant, call);
        grants = grid.sync.sync(host, request, payload.into()).await.unwrap().grants;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_outlasts_a_restart_and_a_lost_output_is_made_again() {
    let fixture = Fixture::new().await;
    let host = fixture.host("pc").await;
    let before = fixture.start_grid().await;
    let id = submit_new(&before).await.id;
    let grant = first_lease(&before, &host, id).await;
    before.stop.cancel();

    let grid = fixture.start_grid().await;
    compute_from(&grid, &host, grant).await;
    let job = grid.statuses.get(id, PATIENCE).await.unwrap();
    assert_eq!((job.state, job.progress), (JobState::Done, 1.0), "{:?}", job.waiting);
    assert!(grid.dispatcher.state().jobs.is_empty());
    assert_eq!(grid.statuses.timeline(id, 0, 10).await.unwrap().total.accepted, job.blocks);
    assert!(grid.previews.preview(&job, None, true).await.unwrap().starts_with(b"\x89PNG"));

    let output = grid.store.output(id, Format::Png).await.unwrap().unwrap();
    let remade = grid.assembler.intact_output(&job, 0, Format::Png, Digest::of(b"lost"), false);
    assert_eq!(remade.await.unwrap(), output);
    grid.stop.cancel();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_is_changed_only_until_it_ends_and_can_then_be_deleted() {
    let fixture = Fixture::new().await;
    let grid = fixture.start_grid().await;
    let id = submit_new(&grid).await.id;
    assert_eq!(grid.lifecycle.change(id, Change::Pause).await.unwrap().state, JobState::Paused);
    assert_eq!(grid.store.job(id).await.unwrap().unwrap().state, JobState::Paused);
    for _ in 0..2 {
        assert_eq!(grid.lifecycle.cancel(id).await.unwrap().state, JobState::Cancelled);
    }
    assert!(matches!(grid.lifecycle.change(id, Change::Resume).await, Err(ApiError::Conflict(_))));
    grid.collector.delete_job(id).await.unwrap();
    assert!(matches!(grid.statuses.get(id, Duration::ZERO).await, Err(ApiError::NotFound(_))));
    grid.stop.cancel();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_submission_gives_the_same_job_which_the_dispatcher_can_fail() {
    let fixture = Fixture::new().await;
    let grid = fixture.start_grid().await;
    let Submitted::New(job) = submit(&grid, Some("key")).await else { panic!("it is a repeat") };
    assert!(matches!(submit(&grid, Some("key")).await, Submitted::Again(it) if it.id == job.id));
    grid.dispatcher.fail(job.id, "a cause".into());
    let job = grid.statuses.get(job.id, PATIENCE).await.unwrap();
    assert_eq!((job.state, job.error.as_deref()), (JobState::Failed, Some("a cause")));
    grid.stop.cancel();
}
