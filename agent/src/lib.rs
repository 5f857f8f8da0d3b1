//! The agent: it lends a PC's devices to a grid. It knows no job kind.
//!
//! [`Agent::start`] joins and finds the devices. It then works in active periods, each of which lasts while the PC is
//! available (`availability`). In an active period each device has its own loop (`device`), which talks to the server and
//! feeds a child process (`child`) that runs the kernels.

mod activity;
mod agent;
mod availability;
pub mod bench;
mod cache;
mod child_processes;
pub mod commands;
mod connection;
mod context;
mod control;
mod device_loop;
mod discovery;
mod executor;
mod folder;
mod hardware;
mod identity;
mod input_file;
mod inputs;
pub mod limits;
mod power;
mod result_spool;
mod suspend;
#[cfg(test)]
mod tests;
pub mod trial;

pub use self::activity::Activity;
pub use self::agent::{Agent, Config};
pub use self::availability::Availability;
pub use self::executor::kernel::process as child;
pub use self::folder::{DataFolder, Lock};
pub use self::hardware::{Hardware, Priority, cores};
pub use self::limits::{DeviceChoice, Limits};

/// Waits until a value is as `test` wants it. One that can no longer change is waited for for ever.
async fn until<T>(value: &tokio::sync::watch::Receiver<T>, test: impl FnMut(&T) -> bool) {
    if value.clone().wait_for(test).await.is_err() {
        std::future::pending().await
    }
}
