//! Linux, under X11, under Wayland, and with no desktop.

mod bus;
mod gpu;
mod logins;
#[cfg(target_env = "gnu")]
mod memory;
mod power;
mod priority;
pub mod startup;
mod wayland;
mod x11;

use std::env;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use anyhow::{Result, bail};

pub use self::gpu::obstacle as gpu_obstacle;
#[cfg(target_env = "gnu")]
pub use self::memory::{fit_address_space, limit_allocator_caching, trim_memory};
pub use self::power::stay_awake;
pub use self::priority::{lower_agent, lower_kernels};
use crate::{CpuTime, Sensors, unix};

pub fn sensors() -> Sensors {
    let variable = |name| env::var(name).unwrap_or_default();
    let kind = variable("XDG_SESSION_TYPE");
    let display = variable("DISPLAY");
    // A display that ssh forwards is that of another PC.
    let is_forwarded = !display.starts_with(':') && !variable("SSH_CONNECTION").is_empty();
    let (input, screen) = if kind == "wayland" || !variable("WAYLAND_DISPLAY").is_empty() {
        // Do not ask X11. Xwayland would answer, but it sees only its own windows.
        (vec![wayland::input(), bus::gnome_input()], vec![bus::screen()])
    } else if kind == "x11" || !(display.is_empty() || is_forwarded) {
        (vec![x11::input(), bus::gnome_input()], vec![x11::screen(), bus::screen()])
    } else {
        (Vec::new(), Vec::new())
    };
    Sensors {
        input,
        screen,
        logins: logins::sensor(),
        on_battery: power::on_battery(),
        metered: bus::metered(),
        gpu: gpu::load(),
        gpu_temperature: crate::nvidia::temperature(),
    }
}

pub fn cpu_time() -> Result<CpuTime> {
    let mut line = String::new();
    BufReader::new(File::open("/proc/stat")?).read_line(&mut line)?;
    let counts: Vec<u64> = line.split_whitespace().filter_map(|count| count.parse().ok()).collect();
    let [user, nice, system, idle, waiting, interrupts, soft, ..] = counts[..] else {
        bail!("/proc/stat has too few counters")
    };
    Ok(CpuTime {
        busy: unix::ticks(user + nice + system + interrupts + soft),
        idle: unix::ticks(idle + waiting),
    })
}

pub fn time_asleep() -> Duration {
    unix::clock_difference(libc::CLOCK_BOOTTIME, libc::CLOCK_MONOTONIC)
}
