//! The battery, sleep, and staying awake.

use std::os::windows::io::{FromRawHandle, OwnedHandle};
use std::ptr::null;
use std::time::Duration;

use anyhow::Result;
use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Power::*;
use windows_sys::Win32::System::SystemInformation::GetTickCount64;
use windows_sys::Win32::System::Threading::{
    POWER_REQUEST_CONTEXT_SIMPLE_STRING, REASON_CONTEXT, REASON_CONTEXT_0,
};
use windows_sys::Win32::System::WindowsProgramming::QueryUnbiasedInterruptTime;
use windows_sys::w;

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

/// The requests end when the guard closes their handle.
pub fn stay_awake() -> Result<Box<dyn Send>> {
    let reason = REASON_CONTEXT {
        Version: 0,
        Flags: POWER_REQUEST_CONTEXT_SIMPLE_STRING,
        Reason: REASON_CONTEXT_0 { SimpleReasonString: w!("idlegrid is computing").cast_mut() },
    };
    // SAFETY: the text is static and is only read. The handle is checked, and nothing else owns it.
    unsafe {
        let request = PowerCreateRequest(&reason);
        check((request != INVALID_HANDLE_VALUE).into())?;
        let guard = OwnedHandle::from_raw_handle(request);
        check(PowerSetRequest(request, PowerRequestSystemRequired))?;
        // Without this, Modern Standby suspends programs once the screen is off.
        PowerSetRequest(request, PowerRequestExecutionRequired);
        Ok(Box::new(guard))
    }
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
