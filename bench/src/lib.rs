//! The commands `idlegrid bench` and `idlegrid sim`.
//!
//! The benchmarks are grouped by how much of the grid is real: `end_to_end` has a server and agents,
//! `server` has a server and fake agents, and `scheduler` has the scheduler alone. The simulator itself is
//! the crate in `bench/sim`, and the races against other programs are in `bench/scripts`.

mod end_to_end;
mod scenario_file;
mod scheduler;
mod server;
mod simulate;
mod statistics;

use anyhow::Result;
use clap::Subcommand;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use idlegrid_console::Outcome;
use idlegrid_runner::unless_stopped;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

pub use self::simulate::Sim;

/// A running command. It is boxed so that it is compiled here, and not in the program's own crate.
type Running = LocalBoxFuture<'static, Result<Outcome>>;

/// The subcommands of `idlegrid bench`.
#[derive(Subcommand)]
pub enum Bench {
    /// Test and time every device of this PC, and print a report to paste
    Devices,
    /// A render through server and agent, against the same kernel run directly
    Overhead(end_to_end::Overhead),
    /// How much of an animation's time the devices of real agents spend computing
    Animation(end_to_end::Animation),
    /// An owner's kernel through server and agent, against one launch of it through `ocl`
    Kernel(end_to_end::Kernel),
    /// The launches of a built-in kind's job alone, with no grid
    Launches(end_to_end::Launches),
    /// The time from submitting a job to a waiting agent holding a lease on it
    Wake(end_to_end::Wake),
    /// The time from submitting a scene of millions of triangles to its first lease
    Import(end_to_end::Import),
    /// A scenario in real time, through a real server and agents whose devices sleep
    Replay(end_to_end::Replay),
    /// How many one-block chunks a real server leases and durably stores in a second
    Dispatch(server::Dispatch),
    /// Dispatch as the history grows, and how soon a killed server has its whole fleet back
    Restart(server::Restart),
    /// A huge fleet that calls when it is told to: while it works, across a restart, and with no work
    Fleet(server::Fleet),
    /// The time that the scheduler takes over one event, on a huge fleet and loop
    Schedule(scheduler::Schedule),
    /// The longest that balancing a stepped job keeps the scheduler from calls, against the time that it takes
    Balance(scheduler::Balance),
    /// What each cost map does for each rule, on the timed blocks of a scene
    CostMaps(scheduler::CostMaps),
    /// What checking catches and what it costs, on simulated fleets with cheats
    Checking(scheduler::Checking),
    /// How soon each page's calls are answered, with many hosts, jobs and chunks
    Pages(server::Pages),
}

impl Bench {
    /// Runs the benchmark, unless `stop` is cancelled first.
    pub fn run(self, stop: CancellationToken) -> Running {
        let running = match self {
            // These three must see `stop` on their own thread, so that their server process is killed.
            Self::Dispatch(dispatch) => return on_one_thread(|| dispatch.run(), stop),
            Self::Restart(restart) => return on_one_thread(|| restart.run(), stop),
            Self::Fleet(fleet) => return on_one_thread(|| fleet.run(), stop),
            Self::Devices => idlegrid_agent::bench::devices(),
            Self::Overhead(overhead) => overhead.run().boxed_local(),
            Self::Animation(animation) => animation.run().boxed_local(),
            Self::Kernel(kernel) => kernel.run().boxed_local(),
            Self::Pages(pages) => pages.run().boxed_local(),
            Self::Wake(wake) => wake.run().boxed_local(),
            Self::Import(import) => import.run().boxed_local(),
            Self::Replay(replay) => replay.run().boxed_local(),
            Self::Launches(launches) => blocking(|| launches.run()),
            Self::Schedule(schedule) => blocking(|| schedule.run()),
            Self::Balance(balance) => blocking(|| balance.run()),
            Self::Checking(checking) => blocking(|| checking.run()),
            Self::CostMaps(cost_maps) => blocking(|| cost_maps.run()),
        };
        async move { unless_stopped(&stop, running).await }.boxed_local()
    }
}

/// Runs a command that only computes, on a thread where it does not hold up the handling of Ctrl-C.
fn blocking(run: impl FnOnce() -> Result<Outcome> + Send + 'static) -> Running {
    async { spawn_blocking(run).await? }.boxed_local()
}

/// Runs a benchmark on a single thread, so that its fake agents leave all other cores to the server.
fn on_one_thread<F: Future<Output = Result<Outcome>>>(
    bench: impl FnOnce() -> F + Send + 'static,
    stop: CancellationToken,
) -> Running {
    idlegrid_server::allow_many_files();
    blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(unless_stopped(&stop, bench()))
    })
}
