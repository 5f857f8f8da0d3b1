//! The battery, sleep, and staying awake.

use std::ptr::null;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use windows_sys::Win32::System::Power::*;
use windows_sys::Win32::System::SystemInformation::GetTickCount64;
use windows_sys::Win32::System::WindowsProgramming::QueryUnbiasedInterruptTime;

use super::check;

pub fn on_battery() -> Result<bool> {
    let mut status = SYSTEM_POWER_STATUS::default();
    // SAFETY: it writes only the status.
    check(unsafe { GetSystemPowerStatus(&mut status) })?;
    Ok(status.ACLineStatus == 0)
}

/// Whether a program keeps the screen on, as one that plays a film in a window does.
pub fn is_screen_kept_on() -> bool {
    let mut state: EXECUTION_STATE = 0;
    // SAFETY: it writes the four bytes that it is told of.
    unsafe { CallNtPowerInformation(SystemExecutionState, null(), 0, (&raw mut state).cast(), 4) };
    state & ES_DISPLAY_REQUIRED != 0
}

/// Windows ties the request to a thread, so one is started that lives until the guard is dropped.
pub fn stay_awake() -> Result<Box<dyn Send>> {
    let (guard, dropped) = mpsc::channel::<()>();
    std::thread::Builder::new().spawn(move || {
        // SAFETY: it takes no pointer.
        unsafe { SetThreadExecutionState(ES_CONTINUOUS | ES_SYSTEM_REQUIRED) };
        dropped.recv().ok();
    })?;
    Ok(Box::new(guard))
}

pub fn time_asleep() -> Duration {
    // Take the least of three, since preemption between the two readings would look like a sleep.
    let once = |_| {
        let mut awake = 0;
        // SAFETY: it writes only the time, in units of 100 ns.
        let all = unsafe {
            QueryUnbiasedInterruptTime(&mut awake);
            GetTickCount64()
        };
        Duration::from_millis(all.saturating_sub(awake / 10_000))
    };
    (0..3).map(once).min().unwrap_or_default()
}
