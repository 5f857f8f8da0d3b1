//! A minimal server for one device loop: it leases one job's blocks over loopback, and adds up the
//! reports. An agent can then be timed on a PC that has no server.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use idlegrid_common::protocol::{Grant, Kept, Lease, Receipt, SyncReply, SyncRequest, VERSION};
use idlegrid_common::{Address, BlockRange, Digest, LeaseId, frame};
use idlegrid_kernels::self_test::TestJob;
use tokio::net::TcpListener;
use tokio::sync::SetOnce;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::executor::kernel::process::STANDALONE_JOB;

/// The timed blocks go out in this many leases, so that asking for more is part of what is timed.
const LEASES: u64 = 4;
/// This many times fewer blocks are computed first, untimed, while the job is loaded and launches
/// grow.
const WARM_UP_SHARE: u64 = 8;

/// A running stand-in for a server. It stops when it is dropped.
pub struct StubServer {
    pub address: Address,
    shared: Arc<Shared>,
    _server: JoinSet<std::io::Result<()>>,
}

/// What was reported of the timed blocks.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub blocks: u64,
    /// The time of their launches.
    pub busy: Duration,
    /// From leasing the first to receiving the last.
    pub elapsed: Duration,
}

struct Shared {
    job: TestJob,
    /// Blocks from 0 up to this warm the device up, and those from there up to `end` are timed.
    warm_up: u64,
    end: u64,
    progress: Mutex<Progress>,
    /// The totals, or why the device gave up.
    outcome: SetOnce<Result<Totals, String>>,
}

#[derive(Default)]
struct Progress {
    leased: u64,
    reported: u64,
    timing_began: Option<Instant>,
    busy: Duration,
}

impl StubServer {
    /// Offers as many of the job's blocks as a device of this speed computes in about `time`.
    pub async fn start(job: TestJob, blocks_per_second: f64, time: Duration) -> Result<Self> {
        let timed = (blocks_per_second * time.as_secs_f64()) as u64;
        let timed = timed.clamp(1, job.work.order.blocks / 2);
        let warm_up = timed.div_ceil(WARM_UP_SHARE);
        let shared = Arc::new(Shared {
            job,
            warm_up,
            end: warm_up + timed,
            progress: Mutex::default(),
            outcome: SetOnce::new(),
        });
        let routes = Router::new()
            .route("/api/v1/agent/sync", post(sync))
            .route("/api/v1/agent/inputs/{digest}", get(input))
            .layer(DefaultBodyLimit::max(frame::MAX_BYTES))
            .with_state(Arc::clone(&shared));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = format!("http://{}", listener.local_addr()?).parse()?;
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, routes).into_future());
        Ok(Self { address, shared, _server: server })
    }

    /// Waits until every block has been reported.
    pub async fn totals(&self) -> Result<Totals> {
        self.shared.outcome.wait().await.clone().map_err(|cause| anyhow!(cause))
    }
}

async fn input(
    State(shared): State<Arc<Shared>>,
    Path(digest): Path<Digest>,
) -> Result<Vec<u8>, StatusCode> {
    let found = shared.job.inputs.iter().find(|input| Digest::of(input) == digest);
    found.cloned().ok_or(StatusCode::NOT_FOUND)
}

async fn sync(
    State(shared): State<Arc<Shared>>,
    body: Bytes,
) -> Result<Json<SyncReply>, StatusCode> {
    let (request, _): (SyncRequest, _) =
        frame::decode(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
    let mut progress = shared.progress.lock().unwrap_or_else(PoisonError::into_inner);
    shared.take_reports(&mut progress, &request);
    let grant = if request.wants_work { shared.next_grant(&mut progress) } else { None };
    let kept = request.claims.into_iter().map(|it| Kept { lease: it.lease.id, ranges: it.open });
    Ok(Json(SyncReply {
        version: VERSION,
        receipts: vec![Receipt::Accepted; request.reports.len()],
        kept: kept.collect(),
        grants: grant.into_iter().collect(),
        next_call: Duration::from_secs(1).into(),
        ..SyncReply::default()
    }))
}

impl Shared {
    fn take_reports(&self, progress: &mut Progress, request: &SyncRequest) {
        for report in &request.reports {
            progress.reported += report.range.len();
            if report.range.start >= self.warm_up {
                progress.busy += Duration::from(report.busy);
            }
        }
        if let Some(failure) = request.failures.first() {
            self.outcome.set(Err(failure.message.clone())).ok();
        } else if let Some(began) = progress.timing_began.filter(|_| progress.reported >= self.end)
        {
            let blocks = self.end - self.warm_up;
            let elapsed = began.elapsed();
            self.outcome.set(Ok(Totals { blocks, busy: progress.busy, elapsed })).ok();
        }
    }

    /// The next lease. The timed blocks are not leased until the warm-up blocks have been reported.
    fn next_grant(&self, progress: &mut Progress) -> Option<Grant> {
        let start = progress.leased;
        if start == 0 {
            progress.leased = self.warm_up;
        } else if progress.reported >= self.warm_up && start < self.end {
            progress.timing_began.get_or_insert_with(Instant::now);
            progress.leased = self.end.min(start + (self.end - self.warm_up).div_ceil(LEASES));
        } else {
            return None;
        }
        let ranges = BlockRange::new(start, progress.leased).into();
        Some(Grant {
            lease: Lease { id: LeaseId(start), job_id: STANDALONE_JOB, ranges },
            mac: Digest::of(b""),
            work: Arc::new(self.job.work.clone()),
            label: Default::default(),
            items: Default::default(),
            tasks: Vec::new(),
        })
    }
}
