//! The jobs that run while faults are injected, and the invariants that are checked afterwards.

use std::collections::{BTreeMap, HashSet};
use std::fs;

use idlegrid_api::{JobState, JobStatus};
use idlegrid_common::protocol::Receipt;
use idlegrid_common::{HostId, JobId};
use reqwest::blocking::multipart::{Form, Part};
use serde_json::{Value, json};

use super::network::Network;
use crate::support::grid::{Grid, medium_job, turntable_job, with};
use crate::support::postgres::Database;
use crate::support::{fixture, until};

const FRAMES: u32 = 4;
const OPEN_AT_ONCE: usize = 2;

struct Kind {
    spec: Value,
    file: Option<(&'static str, Vec<u8>)>,
    format: &'static str,
    /// The job's output on a grid with no faults.
    output: Vec<u8>,
    /// The credit for one block on a grid with no faults.
    price: f64,
}

pub struct Jobs {
    kinds: Vec<Kind>,
    submitted: Vec<JobId>,
    open: Vec<JobId>,
}

impl Kind {
    /// Submits the job, and retries while servers recover. The idempotency key makes that safe.
    fn submit(&self, grid: &Grid, key: usize) -> JobId {
        until("a job is taken", || {
            let mut form = Form::new().text("spec", self.spec.to_string());
            if let Some((name, bytes)) = self.file.clone() {
                form = form.part("file", Part::bytes(bytes).file_name(name));
            }
            let call = grid.admin().request(grid, "POST jobs").header("idempotency-key", key);
            Some(call.multipart(form).send().ok()?.json::<JobStatus>().ok()?.id)
        })
    }

    #[track_caller]
    fn finish(&self, grid: &Grid, id: JobId) -> Vec<u8> {
        let job = until("the job ends", || status(grid, id).filter(|job| job.state.is_final()));
        assert_eq!(job.state, JobState::Done, "job {id}: {:?}", job.error);
        if job.tasks.is_some() {
            // A zip has the time at which it was made, so fetch each task's output instead.
            let fetch = |number| {
                grid.get(&format!("jobs/{id}/tasks/{number}/output")).error_for_status().unwrap()
            };
            return (1..=job.blocks).flat_map(|number| fetch(number).bytes().unwrap()).collect();
        }
        // Fetch frames one by one: their zip contains the job's id, so it differs between jobs.
        let frames = match job.spec.frames() {
            Some(_) => (0..FRAMES).map(|frame| format!("&frame={frame}")).collect(),
            None => vec![String::new()],
        };
        let fetch = |frame| grid.get(&format!("jobs/{id}/result?format={}{frame}", self.format));
        frames
            .into_iter()
            .flat_map(|frame| fetch(frame).error_for_status().unwrap().bytes().unwrap())
            .collect()
    }

    /// Whether this is a stepped job, which keeps only the attempts of its latest checkpoints.
    fn is_stepped(&self) -> bool {
        self.spec["kind"] == "heat"
    }
}

fn status(grid: &Grid, id: JobId) -> Option<JobStatus> {
    grid.admin().request(grid, &format!("GET jobs/{id}")).send().ok()?.json().ok()
}

impl Jobs {
    /// The jobs cover results stored in database rows, results stored in blobs, animation frames,
    /// checkpoint epochs, and tasks with small and with large outputs.
    pub fn new() -> Self {
        let scene = |name| Some((name, fs::read(fixture("scenes").join(name)).unwrap()));
        let row = |y: u32| Vec::from_iter((0..96).map(|x| ((x * y) % 17).to_string())).join(",");
        let plate = Vec::from_iter((0..96).map(row)).join("\n").into_bytes();
        let heat = json!({"kind": "heat", "initial": "plate.csv", "steps": 240, "rate": 0.2,
            "cut": {"tile": 32, "depth": 8, "checkpoint": 40}});
        let script = b"seq $(($1 * $1 * 10)) > $1.txt; sleep 0.02; cksum $1.txt".to_vec();
        let kinds = [
            (
                json!({"kind": "command", "command": ["sh", "count.sh"], "range": "1-80"}),
                Some(("count.sh", script)),
                "zip",
            ),
            (with(medium_job(), json!({"samples": 100})), scene("box.glb"), "exr"),
            (json!({"kind": "mandelbrot", "size": "900x700", "max_iterations": 300}), None, "npy"),
            (
                with(
                    turntable_job(),
                    json!({"frames": format!("0-{}", FRAMES - 1), "samples": 64}),
                ),
                scene("knots.glb"),
                "exr",
            ),
            (heat, Some(("plate.csv", plate)), "npy"),
        ];
        let quiet = Grid::without_expiry(Database::Sqlite);
        let _agent = quiet.program_agent("alone", &[]);
        let learn = |(key, (spec, file, format))| {
            let kind = Kind { spec, file, format, output: Vec::new(), price: 0.0 };
            let id = kind.submit(&quiet, key);
            let output = kind.finish(&quiet, id);
            let paid = quiet.contributions(id).remove(0);
            Kind { output, price: paid.credit / paid.blocks as f64, ..kind }
        };
        Self {
            kinds: kinds.into_iter().enumerate().map(learn).collect(),
            submitted: Vec::new(),
            open: Vec::new(),
        }
    }

    pub fn top_up(&mut self, grid: &Grid) {
        self.open.retain(|&id| status(grid, id).is_none_or(|job| !job.state.is_final()));
        while self.open.len() < OPEN_AT_ONCE {
            self.submit_next(grid);
        }
    }

    fn submit_next(&mut self, grid: &Grid) {
        let number = self.submitted.len();
        let id = self.kinds[number % self.kinds.len()].submit(grid, number);
        self.submitted.push(id);
        self.open.push(id);
    }

    /// Waits for all jobs, checks their invariants, and returns how many there were.
    pub fn check(&mut self, grid: &Grid, network: &Network) -> usize {
        while self.submitted.len() < self.kinds.len() {
            self.submit_next(grid);
        }
        let acknowledged = network.acknowledged();
        let mut earnings = BTreeMap::<HostId, (u64, f64)>::new();
        for (&id, kind) in self.submitted.iter().zip(self.kinds.iter().cycle()) {
            assert!(kind.finish(grid, id) == kind.output, "job {id} differs from a quiet run");
            let parts = grid.contributions(id);
            for part in &parts {
                let sum = earnings.entry(part.host).or_default();
                *sum = (sum.0 + part.blocks, sum.1 + part.credit);
            }
            assert_eq!(
                parts.iter().map(|part| part.blocks).sum::<u64>(),
                grid.status(id).blocks,
                "job {id}"
            );
            if kind.is_stepped() {
                continue;
            }
            // An attempt is identified by its range and busy time. Two leases of the same blocks
            // can report the same time, because a device that is limited by the network reports an
            // estimate. So allow one stored attempt for each lease that sent such a report.
            let attempts = grid.attempts(id);
            let marks = attempts
                .iter()
                .map(|it| (it.range.start, it.range.end, (it.busy_seconds * 1e6).round() as u64));
            let marks: Vec<_> = marks.collect();
            let sent = network.sent();
            for mark in &marks {
                let alike =
                    sent.iter().filter(|it| (it.range.start, it.range.end, it.busy.0) == *mark);
                let leases: HashSet<_> = alike.map(|report| report.lease).collect();
                let stored = marks.iter().filter(|other| *other == mark).count();
                assert!(stored <= leases.len(), "job {id} has a result twice: {mark:?}");
            }
            for (_, report, receipt) in acknowledged.iter().filter(|it| it.0 == id) {
                let own = (report.range.start, report.range.end, report.busy.0);
                let kept: Vec<_> = attempts.iter().zip(&marks).filter(|it| *it.1 == own).collect();
                assert!(!kept.is_empty(), "job {id} has lost {report:?}");
                assert!(
                    *receipt != Receipt::Accepted
                        || kept.iter().any(|it| !it.0.accepted.is_empty()),
                    "job {id}: {report:?}"
                );
            }
            for part in parts {
                let sent: u64 = attempts
                    .iter()
                    .filter(|it| it.host == part.host)
                    .map(|it| it.range.len())
                    .sum();
                let paid = (part.credit / kind.price).round() as u64;
                assert!(
                    (part.blocks..=sent).contains(&paid),
                    "job {id} paid for {paid} of {sent}: {part:?}"
                );
            }
        }
        for host in grid.hosts() {
            let (blocks, credit) = earnings.get(&host.id).copied().unwrap_or_default();
            assert!(
                host.blocks == blocks && (host.credit - credit).abs() < 1e-7 && host.strikes == 0,
                "{host:?}"
            );
        }
        let all = grid.admin().get(grid, "storage")["jobs"].clone();
        assert_eq!(all, self.submitted.len(), "a submission that was repeated made one job");
        grid.fsck();
        self.submitted.len()
    }
}
