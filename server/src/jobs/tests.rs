use std::time::Duration;

use idlegrid_api::spec::JobSpec;
use idlegrid_api::{Format, JobState, JobStatus};
use idlegrid_common::protocol::{ExchangeRequest, Grant};
use idlegrid_common::{Digest, JobId};
use idlegrid_files::Upload;
use serde_json::{Value, json};

use super::frames::FrameMaker;
use super::*;
use crate::api_error::ApiError;
use crate::dispatch::{Animation, FrameEvent, OutputPart};
use crate::grid::Grid;
use crate::store::{Ending, Host, ROOT};
use crate::testing::{Fixture, asking, reporting, small_spec};

const PATIENCE: Duration = Duration::from_secs(30);

async fn submit(grid: &Grid, key: Option<&str>) -> Submitted {
    let owner = grid.store.person(ROOT).await.unwrap().unwrap();
    let key = key.map(str::to_owned);
    let submission = Submission::new(small_spec(), Upload::default(), Vec::new(), key);
    grid.intake.submit(&owner, submission).await.unwrap()
}

/// Submits a job that has one file.
async fn submit_with_file(grid: &Grid, spec: Value, name: &str, text: &str) -> JobStatus {
    let owner = grid.store.person(ROOT).await.unwrap().unwrap();
    let submission = Submission {
        spec: JobSpec::read(spec).unwrap(),
        upload: Upload::of_file(name, text.as_bytes().to_vec().into()).unwrap(),
        guards: Vec::new(),
        key: None,
        blenders: Default::default(),
    };
    let submitted = grid.intake.submit(&owner, submission).await.unwrap();
    let Submitted::New(job) = submitted else { panic!("it is a repeat") };
    job
}

async fn submit_new(grid: &Grid) -> JobStatus {
    let Submitted::New(job) = submit(grid, None).await else { panic!("it is a repeat") };
    job
}

async fn first_lease(grid: &Grid, host: &Host, job: JobId) -> Grant {
    grid.dispatcher.register_host(host).unwrap();
    let request = asking(&grid.store.work(job).await.unwrap().unwrap(), 0);
    grid.sync.sync(host, request, Default::default(), true).await.unwrap().grants.remove(0)
}

/// Reports a lease, and every later one, until there are no more.
async fn compute_from(grid: &Grid, host: &Host, grant: Grant) {
    grid.dispatcher.register_host(host).unwrap();
    let mut grants = vec![grant];
    for call in 1.. {
        let Some(grant) = grants.pop() else { return };
        let (request, payload) = reporting(&grant, call);
        grants = grid.sync.sync(host, request, payload.into(), true).await.unwrap().grants;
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

#[tokio::test(flavor = "multi_thread")]
async fn the_relay_gives_tiles_only_to_the_host_that_holds_their_lease() {
    let fixture = Fixture::new().await;
    let [holder, other] = [fixture.host("holder").await, fixture.host("other").await];
    let grid = fixture.start_grid().await;
    let spec = json!({"kind": "heat", "initial": "plate.csv", "steps": 2});
    let job_id = submit_with_file(&grid, spec, "plate.csv", "0,0,0\n0,7.5,0\n0,0,0\n").await.id;
    let grant = first_lease(&grid, &holder, job_id).await;
    let ask = async |host: &Host, tile| {
        let lease = grant.lease.id;
        let request =
            ExchangeRequest { job_id, lease, sent: vec![], heard: None, tiles: vec![tile] };
        grid.halo_relay.exchange(host.id, &request, &[]).await.map(|(_, cells)| cells)
    };
    let cells = ask(&holder, 0).await.unwrap();
    assert_eq!(cells.len(), grant.work.tiling().unwrap().tile_bytes());
    assert!(cells.iter().any(|&byte| byte != 0));
    assert!(matches!(ask(&holder, 1).await, Err(ApiError::Malformed(_))));
    assert!(matches!(ask(&other, 0).await, Err(ApiError::Conflict(_))));
    grid.lifecycle.cancel(job_id).await.unwrap();
    assert!(matches!(ask(&holder, 0).await, Err(ApiError::Conflict(_))));
    grid.stop.cancel();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frame_is_withdrawn_when_it_is_reopened_and_made_again_when_it_ends() {
    let fixture = Fixture::new().await;
    let host = fixture.host("pc").await;
    let grid = fixture.start_grid().await;
    let spec = json!({"kind": "render", "scene": "a.obj", "size": "8x8", "samples": 1, "turntable": true,
        "frames": "5-6", "verify": "none"});
    let job = submit_with_file(&grid, spec, "a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n").await;
    let grant = first_lease(&grid, &host, job.id).await;
    let work = std::sync::Arc::clone(&grant.work);
    compute_from(&grid, &host, grant).await;
    assert_eq!(grid.statuses.get(job.id, PATIENCE).await.unwrap().state, JobState::Done);

    let frames_after = async |event| {
        let (sender, events) = tokio::sync::mpsc::unbounded_channel();
        for event in [event, FrameEvent::JobFinished(Default::default())] {
            assert!(sender.send(event).is_ok());
        }
        let animation = Animation {
            job_id: job.id,
            spec: job.spec.clone(),
            work: work.clone(),
            numbers: job.spec.frames().unwrap(),
            suspect_frames: Default::default(),
            events,
        };
        let maker = FrameMaker::new(animation, &grid.store, &grid.assembler, &grid.collector);
        assert!(matches!(maker.run().await, Some(Ending::Done(..))));
        let frames = grid.store.frames(job.id, 0, 10).await.unwrap();
        frames.iter().map(|frame| frame.number).collect::<Vec<_>>()
    };
    assert_eq!(frames_after(FrameEvent::Reopened(0)).await, [6]);
    assert_eq!(frames_after(FrameEvent::Ended(OutputPart::WHOLE)).await, [5, 6]);
    grid.stop.cancel();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collection_deletes_only_the_blobs_that_no_row_and_no_guard_needs() {
    let fixture = Fixture::new().await;
    let blobs = &fixture.blobs;
    let (_, work) = fixture.open_job().await;
    let guarded = blobs.put("guarded".into()).await.unwrap();
    let unused = blobs.put("unused".into()).await.unwrap().digest;
    let grid = fixture.start_grid().await;
    grid.collector.collect(None).await.unwrap();
    let is_kept = async |digest| blobs.size(digest).await.unwrap().is_some();
    assert!(is_kept(work.inputs[0]).await && is_kept(guarded.digest).await);
    assert!(!is_kept(unused).await);
    grid.stop.cancel();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_orphan_that_was_guarded_during_a_collection_is_deleted_soon_after() {
    let fixture = Fixture::new().await;
    let blobs = &fixture.blobs;
    let until_deleted = async |digest| {
        while blobs.size(digest).await.unwrap().is_some() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let guarded = blobs.put("guarded".into()).await.unwrap();
    let unused = blobs.put("unused".into()).await.unwrap().digest;
    fixture.store.add_orphans(&[guarded.digest, unused]).await.unwrap();
    let grid = fixture.start_grid().await;
    until_deleted(unused).await;
    // The collection has then passed both.
    drop(grid.collector.orphan_lock.lock().await);
    let digest = guarded.digest;
    drop(guarded);
    tokio::time::timeout(Duration::from_secs(60), until_deleted(digest)).await.unwrap();
    grid.stop.cancel();
}
