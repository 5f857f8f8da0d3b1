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
pub mod child;
pub mod commands;
mod control;
mod device;
mod folder;
mod hardware;
mod host;
mod identity;
pub mod limits;
mod power;
mod result_spool;
mod sleep;
pub mod trial;
mod uplink;

pub use self::activity::Activity;
pub use self::agent::{Agent, Availability, Config};
pub use self::folder::{DataFolder, Lock};
pub use self::hardware::{DeviceChoice, Hardware, Priority, cores};
pub use self::limits::Limits;

/// Waits until a value is as `test` wants it. One that can no longer change is waited for for ever.
async fn until<T>(value: &tokio::sync::watch::Receiver<T>, test: impl FnMut(&T) -> bool) {
    if value.clone().wait_for(test).await.is_err() {
        std::future::pending().await
    }
}
