//! Notices that the session is ending. Windows tells that only to windows, so the agent has a hidden one.

use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::time::Duration;

use windows_sys::Win32::Foundation::{HWND, LPARAM, LRESULT, WPARAM};
use windows_sys::Win32::UI::WindowsAndMessaging::*;
use windows_sys::w;

type Stop = Box<dyn Fn() + Send + Sync>;

/// After five seconds, Windows would tell the user that this program holds the logoff up.
const STOPPING_TIME: Duration = Duration::from_millis(4500);
static STOP: OnceLock<Stop> = OnceLock::new();

pub fn on_logoff(stop: Stop) {
    // A service is told by the service manager.
    if super::sessions::own() != 0 && STOP.set(stop).is_ok() {
        std::thread::Builder::new().spawn(run_window).ok();
    }
}

fn run_window() {
    let name = w!("idlegrid-agent");
    let class =
        WNDCLASSW { lpfnWndProc: Some(on_message), lpszClassName: name, ..Default::default() };
    let mut message = MSG::default();
    // SAFETY: the name is static and ends in a zero, the other pointers are optional, and only the message is written.
    unsafe {
        RegisterClassW(&class);
        CreateWindowExW(0, name, name, 0, 0, 0, 0, 0, null_mut(), null_mut(), null_mut(), null());
        while GetMessageW(&mut message, null_mut(), 0, 0) > 0 {
            DispatchMessageW(&message);
        }
    }
}

unsafe extern "system" fn on_message(
    window: HWND,
    message: u32,
    is_ending: WPARAM,
    detail: LPARAM,
) -> LRESULT {
    if let Some(stop) = STOP.get().filter(|_| message == WM_ENDSESSION && is_ending != 0) {
        stop();
        // Windows ends the process as soon as this returns.
        std::thread::sleep(STOPPING_TIME);
    }
    // SAFETY: these are the arguments that Windows gave.
    unsafe { DefWindowProcW(window, message, is_ending, detail) }
}
