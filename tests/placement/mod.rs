//! Placements and balancers on real grids, and the stepped and spawning jobs that have them.

mod loops;
mod spawning;
mod stepped;

use idlegrid_api::{JobState, Timeline, Traffic};
use idlegrid_common::JobId;
use rustix::process::Signal;

use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::until;
use crate::support::work_dir::WorkDir;

/// A grid and its agents. The agent at index `n` is host `n + 1`.
struct GridWithAgents {
    grid: Grid,
    agents: Vec<Process>,
    flags: Vec<&'static str>,
    jobs: u64,
}

impl GridWithAgents {
    fn new(database: Database, agents: usize, flags: &[&'static str]) -> Self {
        let grid = Grid::with_heartbeat(database, 0.4);
        let agents = (0..agents).map(|at| grid.willing_agent(&format!("a{at}"), flags)).collect();
        Self { grid, agents, flags: flags.into(), jobs: 0 }
    }

    /// Submits `job.toml`, and returns once its progress exceeds `share`.
    fn start(&mut self, work_dir: &WorkDir, flags: &str, share: f64) -> (JobId, Process) {
        self.jobs += 1;
        let line = format!("run job.toml -o out.npy --json --no-check {flags}");
        let id = JobId(self.jobs);
        let client = Process::start(&mut work_dir.command(Some(&self.grid), line.trim()));
        until("the job is there", || self.grid.get(&format!("jobs/{id}")).error_for_status().ok());
        self.grid.wait_for_progress(id, share);
        (id, client)
    }

    fn timeline(&self, id: JobId) -> Timeline {
        self.grid.get(&format!("jobs/{id}/timeline")).json().unwrap()
    }

    /// Runs `job.toml`, and kills a host that is working on it. That host is restarted for the next
    /// job.
    #[track_caller]
    fn run_with_a_loss(&mut self, work_dir: &WorkDir, flags: &str) -> (Vec<u8>, Traffic) {
        let (id, mut client) = self.start(work_dir, flags, 0.1);
        let victim = until("a host holds a lease", || {
            assert_eq!(self.grid.status(id).state, JobState::Running, "{flags}");
            let mut lanes = self.timeline(id).items.into_iter();
            lanes.find(|lane| lane.stretches.last().is_some_and(|last| last.open))
        });
        let victim = victim.host.0 as usize - 1;
        self.agents[victim].end(Signal::KILL);
        assert!(self.grid.status(id).progress < 1.0, "{flags}");
        assert!(client.wait().success(), "{flags}");
        self.agents[victim] = self.grid.willing_agent(&format!("a{victim}"), &self.flags);
        (work_dir.read("out.npy"), self.timeline(id).traffic)
    }

    /// Runs `job.toml`, and kills the server on the way.
    #[track_caller]
    fn run_with_a_restart(&mut self, work_dir: &WorkDir) -> Vec<u8> {
        let (id, mut client) = self.start(work_dir, "", 0.3);
        self.grid.server.end(Signal::KILL);
        self.grid.restart();
        self.grid.server.wait_for_log(&format!("job {id} resumes"));
        assert!(client.wait().success());
        work_dir.read("out.npy")
    }
}

/// The result of `job.toml` on a single host.
#[track_caller]
fn alone(work_dir: &WorkDir, device: &str) -> Vec<u8> {
    let line = format!("run job.toml -o out.npy --no-check --agents 1 --device {device}");
    Process::ends_with(&mut work_dir.command(None, &line), 0);
    work_dir.read("out.npy")
}
