//! What the agent asks of Windows, macOS and Linux.
//!
//! [`sensors`] gives the ways to learn whether the PC is in use. The other functions lower the
//! agent's priority and memory use, and [`startup`] has the system start it. Nothing here makes a
//! decision. There is no C dependency, so that the crate can be type-checked for every system.

mod nvidia;
pub mod startup;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
#[allow(unsafe_code, reason = "calls the operating system")]
mod system;
#[cfg(unix)]
#[allow(unsafe_code, reason = "calls the operating system")]
mod unix;
pub mod watts;

use std::time::Duration;

use anyhow::Result;

/// One source of one fact about the PC. Reading it may block for ever, so do that on one of tokio's
/// blocking threads.
pub struct Sensor<T> {
    /// Its name, as the volunteer is shown it.
    pub name: &'static str,
    read: Box<dyn FnMut() -> Result<T> + Send>,
}

impl<T> Sensor<T> {
    /// A sensor that calls `read`.
    pub fn new(name: &'static str, read: impl FnMut() -> Result<T> + Send + 'static) -> Self {
        Self { name, read: Box::new(read) }
    }

    /// A sensor that keeps a connection, and makes a new one after an error.
    pub fn connected<C: Send + 'static>(
        name: &'static str,
        connect: impl Fn() -> Result<C> + Send + 'static,
        read: impl Fn(&mut C) -> Result<T> + Send + 'static,
    ) -> Self {
        let mut kept = None;
        Self::new(name, move || {
            let mut connection = kept.take().map_or_else(&connect, Ok)?;
            let reading = read(&mut connection)?;
            kept = Some(connection);
            Ok(reading)
        })
    }

    /// Takes a reading.
    pub fn read(&mut self) -> Result<T> {
        (self.read)()
    }
}

/// The sensors that this system has.
pub struct Sensors {
    /// The time since the last key or move of the mouse, best source first. There is none if this
    /// process is outside any desktop.
    pub input: Vec<Sensor<Duration>>,
    /// What the screen shows. Each sensor knows only part of that, so their readings are combined.
    pub screen: Vec<Sensor<Screen>>,
    /// Who is logged in.
    pub logins: Sensor<Logins>,
    /// Whether the PC runs on a battery.
    pub on_battery: Sensor<bool>,
    /// Whether its connection is paid for by the byte.
    pub metered: Sensor<bool>,
    /// Who uses the GPUs.
    pub gpu: Sensor<Vec<GpuUse>>,
    /// The temperature in °C of the hottest GPU that the system's own sensors do not cover.
    pub gpu_temperature: Sensor<Option<f32>>,
}

/// What the screen shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Screen {
    /// It shows the lock screen or a screen saver.
    pub is_locked: bool,
    /// A program fills the screen or keeps it on, as for a film, a game or a presentation.
    pub is_watched: bool,
}

/// Who is logged in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Logins {
    /// Somebody is logged in, in any way.
    pub anyone: bool,
    /// This user has a desktop, which is not known to be locked.
    pub own_desktop: bool,
    /// This user's desktop is known to be locked.
    pub is_locked: bool,
    /// Another user has the screen, and is not known to be away.
    pub other_desktop: bool,
}

/// How all cores together have spent their time, since some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuTime {
    /// Time spent on any program, or in the system.
    pub busy: Duration,
    /// Time spent idle.
    pub idle: Duration,
}

/// One program's use of a GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GpuUse {
    /// Its process, or `None` where the system tells only the sum over all.
    pub process: Option<u32>,
    /// The share of the time for which it kept the GPU busy, from 0 to 1.
    pub load: f32,
}

/// Keeps the PC from sleeping, but not its screen, until it is dropped.
pub struct KeepAwakeGuard(#[allow(dead_code, reason = "it acts by being dropped")] Box<dyn Send>);

/// The sensors for this system, and for the desktop that this process is in.
pub fn sensors() -> Sensors {
    system::sensors()
}

/// Asks the system to stay awake. It may block, as a [`Sensor`] may.
pub fn stay_awake() -> Result<KeepAwakeGuard> {
    system::stay_awake().map(KeepAwakeGuard)
}

/// Reads the CPU's counters.
pub fn cpu_time() -> Result<CpuTime> {
    system::cpu_time()
}

/// The total time for which the PC has slept, since an arbitrary moment.
pub fn time_asleep() -> Duration {
    system::time_asleep()
}

/// Gives the agent the lowest priority for CPU and disk that still lets it interrupt its kernels.
pub fn lower_agent() {
    system::lower_agent();
}

/// Gives a kernel process, which must have no other thread yet, the lowest priority that there is.
pub fn lower_kernels() {
    system::lower_kernels();
}

/// Returns standard output as a file, and sends whatever this process or a library in it prints there
/// from now on to standard error.
pub fn take_stdout() -> std::io::Result<std::fs::File> {
    #[cfg(unix)]
    return unix::take_stdout();
    #[cfg(windows)]
    system::take_stdout()
}

/// Whether this process ignores SIGHUP, as under `nohup`.
#[cfg(unix)]
pub fn ignores_hangup() -> bool {
    unix::ignores_hangup()
}

/// Calls `stop` when the user logs off or the PC shuts down, and gives the process a few seconds to end. It is only
/// for Windows, since other systems send a signal.
pub fn on_logoff(stop: impl Fn() + Send + Sync + 'static) {
    #[cfg(windows)]
    system::on_logoff(Box::new(stop));
    #[cfg(not(windows))]
    drop(stop);
}

/// Makes the allocator cache little freed memory, so that [`trim_memory`] can return nearly all of
/// it.
pub fn limit_allocator_caching() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    system::limit_allocator_caching();
}

/// Under a limit on address space (`ulimit -v`), keeps the allocator from reserving most of it. Call it before
/// any thread is started.
pub fn fit_address_space() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    system::fit_address_space();
}

/// Returns freed memory to the system, where the allocator would keep it, and unmaps code that may not be needed
/// again. It is for a process that is about to wait.
pub fn trim_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    system::trim_memory();
}

/// If this user may not open the GPUs, a message that says how to fix that.
pub fn gpu_obstacle() -> Option<String> {
    #[cfg(target_os = "linux")]
    return system::gpu_obstacle();
    #[cfg(not(target_os = "linux"))]
    None
}
