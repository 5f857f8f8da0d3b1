//! The agent: it lends a PC's devices to a grid. It knows no job kind.
//!
//! [`Agent::start`] joins and finds the devices. It then works in shifts, each of which lasts while it is
//! welcome (`welcome`). In a shift each device has its own loop (`device`), which talks to the server and
//! feeds a child process (`child`) that runs the kernels.

mod activity;
mod agent;
pub mod bench;
mod cache;
pub mod child;
pub mod commands;
mod control;
mod device;
pub mod download;
mod folder;
mod hardware;
mod host;
pub mod http;
mod identity;
pub mod limits;
mod log_file;
mod parcels;
mod power;
pub mod process;
mod sleep;
mod throttle;
pub mod trial;
mod uplink;
mod welcome;

pub use self::activity::Activity;
pub use self::agent::{Agent, Config, Welcome};
pub use self::folder::{DataFolder, Lock};
pub use self::hardware::{DeviceChoice, Hardware, Priority, cores};
pub use self::limits::Limits;

/// Waits until a value is as `test` wants it. One that can no longer change is waited for for ever.
async fn until<T>(value: &tokio::sync::watch::Receiver<T>, test: impl FnMut(&T) -> bool) {
    if value.clone().wait_for(test).await.is_err() {
        std::future::pending().await
    }
}
