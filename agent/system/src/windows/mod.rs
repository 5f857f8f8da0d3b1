//! Windows.

mod gpu;
mod logoff;
mod power;
mod service;
mod sessions;
pub mod startup;
mod stdout;

use std::ffi::{CStr, c_void};
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use windows_sys::Win32::Foundation::{FILETIME, RECT};
use windows_sys::Win32::Graphics::Gdi::{
    GetMonitorInfoW, MONITOR_DEFAULTTONEAREST, MONITORINFO, MonitorFromWindow,
};
use windows_sys::Win32::Networking::WinSock::*;
use windows_sys::Win32::System::LibraryLoader::*;
use windows_sys::Win32::System::SystemInformation::GetTickCount;
use windows_sys::Win32::System::Threading::*;
use windows_sys::Win32::UI::Input::KeyboardAndMouse::{GetLastInputInfo, LASTINPUTINFO};
use windows_sys::Win32::UI::Shell::*;
use windows_sys::Win32::UI::WindowsAndMessaging::{
    GetClassNameW, GetForegroundWindow, GetWindowRect,
};
use windows_sys::core::BOOL;

pub use self::logoff::on_logoff;
pub use self::power::{stay_awake, time_asleep};
pub use self::stdout::take_stdout;
use crate::{CpuTime, Screen, Sensor, Sensors};

pub fn sensors() -> Sensors {
    // Services live in session 0, which gets no input.
    let (input, screen) = match sessions::own() {
        0 => (Vec::new(), Vec::new()),
        _ => {
            (vec![Sensor::new("Windows's last input", input)], vec![Sensor::new("Windows", screen)])
        }
    };
    Sensors {
        input,
        screen,
        logins: Sensor::new("Windows's sessions", sessions::logins),
        on_battery: Sensor::new("Windows's power status", power::on_battery),
        metered: Sensor::new("Windows's connectivity hint", metered),
        gpu: gpu::load(),
        gpu_temperature: crate::nvidia::temperature(),
    }
}

fn check(succeeded: BOOL) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Looks up a function that not every version of Windows has.
fn function(library: &CStr, name: &CStr) -> Option<unsafe extern "system" fn() -> isize> {
    // SAFETY: both names end in a zero, and the library stays loaded.
    unsafe {
        let library = LoadLibraryExA(
            library.as_ptr().cast(),
            std::ptr::null_mut(),
            LOAD_LIBRARY_SEARCH_SYSTEM32,
        );
        GetProcAddress(library, name.as_ptr().cast())
    }
}

fn input() -> Result<Duration> {
    let mut last = LASTINPUTINFO { cbSize: size_of::<LASTINPUTINFO>() as u32, dwTime: 0 };
    // SAFETY: it writes only the structure, whose size it is told.
    let now = unsafe {
        check(GetLastInputInfo(&mut last))?;
        GetTickCount()
    };
    // The ticks wrap round, and an event may be stamped a little ahead of them.
    let idle = now.wrapping_sub(last.dwTime);
    Ok(Duration::from_millis(if idle > u32::MAX - 60_000 { 0 } else { idle.into() }))
}

fn screen() -> Result<Screen> {
    let mut state = 0;
    // SAFETY: it writes only the state.
    let status = unsafe { SHQueryUserNotificationState(&mut state) };
    ensure!(status >= 0, "Windows does not say what the screen shows (error {status:#x})");
    // An overlay, such as NVIDIA's, can leave the state at `QUNS_BUSY` for good.
    let is_full = [QUNS_RUNNING_D3D_FULL_SCREEN, QUNS_PRESENTATION_MODE].contains(&state)
        || (state == QUNS_BUSY && foreground_fills_screen());
    Ok(Screen {
        is_locked: state == QUNS_NOT_PRESENT,
        is_watched: is_full || power::is_screen_kept_on(),
    })
}

fn foreground_fills_screen() -> bool {
    let mut bounds = RECT::default();
    let mut monitor = MONITORINFO { cbSize: size_of::<MONITORINFO>() as u32, ..Default::default() };
    let mut class = [0; 16];
    // SAFETY: each call writes only the structure or the buffer whose size it is told. A bad handle is only an error.
    let (is_known, length) = unsafe {
        let window = GetForegroundWindow();
        let is_known = GetWindowRect(window, &mut bounds) != 0
            && GetMonitorInfoW(MonitorFromWindow(window, MONITOR_DEFAULTTONEAREST), &mut monitor)
                != 0;
        (is_known, GetClassNameW(window, class.as_mut_ptr(), class.len() as i32))
    };
    let is_desktop =
        matches!(&*String::from_utf16_lossy(&class[..length as usize]), "Progman" | "WorkerW");
    let screen = monitor.rcMonitor;
    let covers_width = bounds.left <= screen.left && bounds.right >= screen.right;
    is_known
        && !is_desktop
        && covers_width
        && bounds.top <= screen.top
        && bounds.bottom >= screen.bottom
}

fn metered() -> Result<bool> {
    type Hint = unsafe extern "system" fn(*mut NL_NETWORK_CONNECTIVITY_HINT) -> u32;
    let found = function(c"iphlpapi.dll", c"GetNetworkConnectivityHint")
        .context("it needs Windows 10 of 2020 or later")?;
    let mut hint = NL_NETWORK_CONNECTIVITY_HINT::default();
    // SAFETY: that is its signature, and it writes only the hint.
    let status = unsafe {
        std::mem::transmute::<unsafe extern "system" fn() -> isize, Hint>(found)(&mut hint)
    };
    ensure!(status == 0, io::Error::from_raw_os_error(status.cast_signed()));
    let costs = [NetworkConnectivityCostHintFixed, NetworkConnectivityCostHintVariable];
    Ok(costs.contains(&hint.ConnectivityCost) || hint.Roaming || hint.OverDataLimit)
}

/// Uses `GetSystemTimes`, because the performance counters are damaged on many PCs.
pub fn cpu_time() -> Result<CpuTime> {
    let [mut idle, mut kernel, mut user] = [FILETIME::default(); 3];
    // SAFETY: it writes only the three times.
    check(unsafe { GetSystemTimes(&mut idle, &mut kernel, &mut user) })?;
    let length = |time: FILETIME| {
        Duration::from_nanos(u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime))
            * 100
    };
    // The kernel's time includes idling.
    Ok(CpuTime {
        busy: (length(kernel) + length(user)).saturating_sub(length(idle)),
        idle: length(idle),
    })
}

pub fn lower_agent() {
    lower(BELOW_NORMAL_PRIORITY_CLASS);
}

pub fn lower_kernels() {
    lower(IDLE_PRIORITY_CLASS);
}

/// Sets a priority class, and the lowest I/O priority. The documented background mode is not used,
/// since it also limits the process to 32 MiB of memory.
fn lower(class: PROCESS_CREATION_FLAGS) {
    type Set = unsafe extern "system" fn(*mut c_void, u32, *const u32, u32) -> i32;
    const IO_PRIORITY: u32 = 33;
    const VERY_LOW: u32 = 0;
    // SAFETY: that is its signature, and it reads the four bytes that it is told of.
    unsafe {
        SetPriorityClass(GetCurrentProcess(), class);
        if let Some(found) = function(c"ntdll.dll", c"NtSetInformationProcess") {
            let set = std::mem::transmute::<unsafe extern "system" fn() -> isize, Set>(found);
            set(GetCurrentProcess(), IO_PRIORITY, &VERY_LOW, 4);
        }
    }
}
