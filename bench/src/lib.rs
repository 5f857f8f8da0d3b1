//! `idlegrid bench`.

mod animation;
mod balance;
mod checking;
mod cost_maps;
mod dispatch;
mod import;
mod kernel;
mod launches;
mod line;
mod load;
mod overhead;
mod pages;
mod pairs;
mod replay;
mod restart;
mod schedule;
mod script;
mod wake;
mod wire;

use anyhow::Result;
use clap::Subcommand;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use idlegrid_console::Outcome;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

#[derive(Subcommand)]
pub enum Bench {
    /// Test and time every device of this PC, and print a report to paste
    Devices,
    /// A render through server and agent, against the same kernel run directly
    Overhead(overhead::Overhead),
    /// How much of an animation's time the devices of real agents spend computing
    Animation(animation::Animation),
    /// An owner's kernel through server and agent, against one launch of it through `ocl`
    Kernel(kernel::Kernel),
    /// The launches of a built-in kind's job alone, with no grid
    Launches(launches::Launches),
    /// The time from submitting a job to a waiting agent holding a lease on it
    Wake(wake::Wake),
    /// The time from submitting a scene of millions of triangles to its first lease
    Import(import::Import),
    /// A scenario in real time, through a real server and agents whose devices sleep
    Replay(replay::Replay),
    /// How many one-block chunks a real server leases and durably stores in a second
    Dispatch(dispatch::Dispatch),
    /// Dispatch as the history grows, and how soon a killed server has its whole fleet back
    Restart(restart::Restart),
    /// The time that the scheduler takes over one event, on a huge fleet and loop
    Schedule(schedule::Schedule),
    /// The longest that balancing a stepped job keeps the scheduler from calls, against the time that it takes
    Balance(balance::Balance),
    /// What each cost map does for each rule, on the timed blocks of a scene
    CostMaps(cost_maps::CostMaps),
    /// What checking catches and what it costs, on simulated fleets with cheats
    Checking(checking::Checking),
    /// How soon each page's calls are answered, with many hosts, jobs and chunks
    Pages(pages::Pages),
}

impl Bench {
    pub async fn run(self, stop: CancellationToken) -> Result<Outcome> {
        let run = match self {
            // These have a server to end when they are stopped.
            Self::Dispatch(dispatch) => return load::on_one_thread(|| dispatch.run(), stop).await,
            Self::Restart(restart) => return load::on_one_thread(|| restart.run(), stop).await,
            Self::Devices => idlegrid_agent::bench::devices().boxed_local(),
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
        crate::unless_stopped(&stop, run).await
    }
}

fn blocking(
    run: impl FnOnce() -> Result<Outcome> + Send + 'static,
) -> LocalBoxFuture<'static, Result<Outcome>> {
    async { spawn_blocking(run).await? }.boxed_local()
}

/// `values` must not be empty.
fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
