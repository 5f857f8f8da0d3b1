//! What the agent asks of Windows, macOS and Linux.
//!
//! [`sensors`] gives the ways to learn whether the PC is wanted for something else. The rest keeps the
//! agent out of the way, and has the system [start](startup) it. Nothing here decides anything, and
//! there is no C dependency, so that the crate can be type-checked for every system.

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

/// One way to learn one thing. Reading it may block for ever, so it belongs on one of tokio's
/// blocking threads.
pub struct Sensor<T> {
    /// What the volunteer is told that it is.
    pub name: &'static str,
    read: Box<dyn FnMut() -> Result<T> + Send>,
}

impl<T> Sensor<T> {
    /// A sense that calls `read`.
    pub fn new(name: &'static str, read: impl FnMut() -> Result<T> + Send + 'static) -> Self {
        Self { name, read: Box::new(read) }
    }

    /// A sense that keeps a connection, and makes a new one after an error.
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

/// All that this system can tell.
pub struct Sensors {
    /// The time since the last key or move of the mouse, best source first. There is none if this
    /// process is outside any desktop.
    pub input: Vec<Sensor<Duration>>,
    /// What the screen shows. Each source knows some of it.
    pub screen: Vec<Sensor<Screen>>,
    /// Who is logged in.
    pub logins: Sensor<Logins>,
    /// Whether the PC runs on a battery.
    pub on_battery: Sensor<bool>,
    /// Whether its connection is paid for by the byte.
    pub metered: Sensor<bool>,
    /// Who uses the GPUs.
    pub gpu: Sensor<Vec<GpuUse>>,
    /// The hottest GPU that the system's own sensors miss, in °C.
    pub gpu_temperature: Sensor<Option<f32>>,
}

/// What the screen shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Screen {
    /// The lock screen or a screen saver.
    pub is_locked: bool,
    /// A film, a game or a talk: a program fills it, or keeps it from going dark.
    pub is_watched: bool,
}

/// Who is logged in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Logins {
    /// Anybody, in any way.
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
    /// On any program, or on the system.
    pub busy: Duration,
    /// On nothing.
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

/// The senses of this process's surroundings.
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

/// A clock that runs only while the PC sleeps.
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

/// Has the allocator keep little for later, so that [`trim_memory`] can return nearly all.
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

/// Returns freed memory to the system, where the allocator would keep it.
pub fn trim_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    system::trim_memory();
}

/// What keeps this user from the GPUs, and how to mend it.
pub fn gpu_obstacle() -> Option<String> {
    #[cfg(target_os = "linux")]
    return system::gpu_obstacle();
    #[cfg(not(target_os = "linux"))]
    None
}
