//! The agent: it lends a PC's devices to a grid. It knows no job kind.
//!
//! [`Agent::start`] finds the devices (`discovery`) and joins a grid (`identity`). The agent then
//! works in active periods, each of which lasts while the PC is available (`availability`) within
//! the volunteer's [`limits`]. In an active period each device runs a `device_loop`, which gets
//! leases from the server, downloads their `inputs` into the `cache`, and has an `executor` compute
//! them. Results that are unsent when the period ends go to the `result_spool`.
//!
//! The volunteer's [`commands`] reach a running agent through `control`, and so does its `tray` icon. The grid's admin
//! reaches it through `management`, which brings its site's limits and any `update`.
//!
//! The entry points return boxed futures. An `async fn` is compiled in the crate that awaits it, so
//! the whole agent would be compiled again in each such crate.

mod activity;
mod agent;
mod availability;
pub mod bench;
pub mod blender;
mod cache;
mod child_processes;
pub mod commands;
mod connection;
mod context;
mod control;
mod device_loop;
mod diagnosis;
mod discovery;
mod executor;
mod folder;
mod hardware;
mod identity;
mod input_file;
mod inputs;
mod launch_timing;
mod lent_devices;
mod limits_file;
mod management;
mod power;
mod result_spool;
mod suspend;
#[cfg(test)]
mod tests;
mod tray;
pub mod trial;
mod update;

pub use idlegrid_limits::{self as limits, DeviceChoice, Limits};

pub use self::activity::Activity;
pub use self::agent::{Agent, Config};
pub use self::availability::Availability;
pub use self::child_processes::serve_if_child_process;
pub use self::folder::{DataFolder, Lock};
pub use self::hardware::{Hardware, Priority, cores};

/// From version 15, macOS lets a program that starts at login use the local network only if it says why.
#[cfg(target_os = "macos")]
#[allow(unsafe_code, reason = "the system reads it from this section of the program's file")]
#[used]
#[unsafe(link_section = "__TEXT,__info_plist")]
static INFO_PLIST: [u8; include_bytes!("../Info.plist").len()] = *include_bytes!("../Info.plist");

/// Waits until a watched value passes `test`. If its sender is gone and it does not pass, this
/// waits for ever.
async fn until<T>(value: &tokio::sync::watch::Receiver<T>, test: impl FnMut(&T) -> bool) {
    if value.clone().wait_for(test).await.is_err() {
        std::future::pending().await
    }
}
