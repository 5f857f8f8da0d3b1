//! The device loop with an executor that knows nothing of kernels.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use idlegrid_common::protocol::{Grant, Kept, Lease, SyncReply, SyncRequest};
use idlegrid_common::{BlockRange, BlockShape, Digest, JobId, LeaseId, Order, SliceId, Work};
use idlegrid_leases::{LeaseTable, Run, Stage};
use tokio_util::sync::CancellationToken;

use super::mock_server::{INPUT, MockServer};
use crate::Hardware;
use crate::context::{AgentContext, DeviceContext};
use crate::device_loop::{self, ActivePeriod};
use crate::executor::Executor;
use crate::inputs::Inputs;
use crate::result_spool::Call;
use crate::suspend::SuspendDetector;

const BLOCKS: u64 = 6;

/// What the test executor does when it comes to block 4.
#[derive(Clone, Copy, PartialEq)]
enum Mishap {
    None,
    Fail,
    /// The active period ends while the block runs.
    Interrupt,
}

/// The result of block `n` is byte `n` of the job's input, four times.
struct CopyExecutor {
    agent: Arc<AgentContext>,
    end: CancellationToken,
    mishap: Mishap,
    loaded: HashMap<JobId, Vec<u8>>,
    running: Option<Run>,
}

impl Executor for CopyExecutor {
    type Event = Run;

    fn start_work(&mut self, lease_table: &mut LeaseTable, inputs: &mut Inputs) {
        for (job_id, _) in lease_table.jobs() {
            if inputs.has(job_id, None) {
                let contents = std::fs::read(&inputs.take_files(job_id, None)[0].path).unwrap();
                assert!(self.loaded.insert(job_id, contents).is_none(), "it was fetched twice");
            }
        }
        if self.running.is_none() {
            self.running = lease_table.start(|job_id, _| self.loaded.contains_key(&job_id).into());
        }
    }

    async fn next_event(&mut self, _: &LeaseTable) -> Run {
        let Some(run) = &self.running else { return pending().await };
        if self.mishap == Mishap::Interrupt && run.range.start == 4 {
            self.end.cancel();
            return pending().await;
        }
        run.clone()
    }

    fn on_event(&mut self, run: Run, lease_table: &mut LeaseTable) {
        self.running = None;
        if self.mishap == Mishap::Fail && run.range.start == 4 {
            let error = anyhow::anyhow!("block 4 is bad");
            return self.agent.give_up(lease_table, run.job_id, Stage::Computing(&run), &error);
        }
        let byte = self.loaded[&run.job_id][run.range.start as usize];
        // With blocks this long, no more work is asked for until the last has started.
        lease_table.finish(&run, Duration::from_secs(3600), &[byte; 4]);
    }

    fn has_input(&self, job_id: JobId, _: &Work, _: Option<SliceId>) -> bool {
        self.loaded.contains_key(&job_id)
    }

    fn is_idle(&self) -> bool {
        self.running.is_none()
    }
}

/// Grants one lease at the first call, and keeps whatever is claimed.
fn lease_once(request: &SyncRequest) -> Result<SyncReply, String> {
    let mut work =
        Work::of_kernel("none", Order::sequential(BLOCKS, 1), BlockShape::summed(1, 1, 1));
    work.inputs.push(Digest::of(INPUT));
    let grant = Grant {
        lease: Lease {
            id: LeaseId(1),
            job_id: JobId(1),
            ranges: BlockRange::new(0, BLOCKS).into(),
        },
        mac: Digest::of(b""),
        work: Arc::new(work),
        label: Default::default(),
        items: Default::default(),
        tasks: Vec::new(),
    };
    let kept = request.claims.iter().map(|it| Kept { lease: it.lease.id, ranges: it.open.clone() });
    Ok(SyncReply {
        grants: if request.call == 0 { vec![grant] } else { Vec::new() },
        kept: kept.collect(),
        next_call: Duration::from_secs(60).into(),
        ..SyncReply::default()
    })
}

/// Runs the device loop, and returns the call that ends the lease, made or left over, with all results.
async fn call_with_results(mishap: Mishap) -> Call {
    let folder = tempfile::tempdir().unwrap();
    let mut server = MockServer::start(lease_once).await;
    let agent = Arc::new(AgentContext::standalone(&server.address, folder.path()).unwrap());
    let device = DeviceContext::new(Arc::clone(&agent), 0, Hardware::sleeper(1.0));
    let end = CancellationToken::new();
    let active_period = ActivePeriod {
        end: end.clone(),
        stop: CancellationToken::new(),
        sleep: SuspendDetector::start(),
    };
    let executor = CopyExecutor { agent, end, mishap, loaded: HashMap::new(), running: None };
    // The lease table asks for more work as the last block starts, so results may come in several calls.
    let made = async {
        let mut results = Vec::new();
        loop {
            let (request, payload) = server.calls.recv().await.unwrap();
            results.extend(payload);
            if request.claims.iter().any(|claim| claim.open.is_empty()) {
                return (request, results);
            }
        }
    };
    tokio::select! {
        call = made => call,
        left = device_loop::run_with(executor, &device, active_period) => left.unwrap().remove(0),
        () = tokio::time::sleep(Duration::from_secs(30)) => panic!("no results came"),
    }
}

#[tokio::test]
async fn an_executor_gets_its_inputs_and_its_results_reach_the_server() {
    let (request, results) = call_with_results(Mishap::None).await;
    assert_eq!(results, b"000011112222333344445555");
    assert!(request.failures.is_empty() && !request.leaving);
}

#[tokio::test]
async fn an_executors_failure_reaches_the_server_with_the_blocks_before_it() {
    let (request, results) = call_with_results(Mishap::Fail).await;
    assert_eq!(results, b"0000111122223333");
    assert_eq!(request.failures[0].message, "block 4 is bad");
    assert_eq!(request.failures[0].range, Some(BlockRange::new(4, 5)));
}

#[tokio::test]
async fn when_the_active_period_ends_finished_blocks_are_kept_and_the_running_one_is_handed_back() {
    let (request, results) = call_with_results(Mishap::Interrupt).await;
    assert_eq!(results, b"0000111122223333");
    assert!(request.leaving && request.claims[0].open.is_empty() && request.failures.is_empty());
}
