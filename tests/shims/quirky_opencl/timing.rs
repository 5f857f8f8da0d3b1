//! The quirk `slow_gpu`: a launch lasts as long as it would on a small integrated GPU, and a call that
//! waits for it spins, as it does in NVIDIA's and Intel's drivers.
//!
//! The file that `POCL_QUIRK_LOG` names gets a line for each launch, `launch MILLISECONDS`, and one
//! for each wait, `spin MILLISECONDS`.

use std::fs::OpenOptions;
use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::{P, has, real};

const ITEM_TIME: Duration = Duration::from_micros(20);

static LAUNCH_ENDS: Mutex<Option<Instant>> = Mutex::new(None);

fn log(what: &str, time: Duration) {
    if let Some(path) = std::env::var_os("POCL_QUIRK_LOG") {
        let mut file = OpenOptions::new().create(true).append(true).open(path).unwrap();
        file.write_all(format!("{what} {}\n", time.as_millis()).as_bytes()).unwrap();
    }
}

pub fn begin(items: usize) {
    if has("slow_gpu") {
        let time = ITEM_TIME * items as u32;
        log("launch", time);
        *LAUNCH_ENDS.lock().unwrap() = Some(Instant::now() + time);
    }
}

fn time_left() -> Duration {
    let end = *LAUNCH_ENDS.lock().unwrap();
    end.map_or(Duration::ZERO, |end| end.saturating_duration_since(Instant::now()))
}

fn spin() {
    if !time_left().is_zero() {
        log("spin", time_left());
    }
    while !time_left().is_zero() {}
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetEventInfo(event: P, what: u32, size: usize, out: P, needed: P) -> i32 {
    const EXECUTION_STATUS: u32 = 0x11d3;
    const RUNNING: i32 = 1;
    // SAFETY: the arguments are passed on unchanged, and a status is one `i32`.
    unsafe {
        let status = real!(clGetEventInfo(event => P, what => u32, size => usize, out => P, needed => P) -> i32);
        if what == EXECUTION_STATUS && !out.is_null() && !time_left().is_zero() {
            *out.cast() = RUNNING;
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clWaitForEvents(count: u32, events: P) -> i32 {
    spin();
    // SAFETY: the arguments are passed on unchanged.
    unsafe { real!(clWaitForEvents(count => u32, events => P) -> i32) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clEnqueueReadBuffer(
    queue: P,
    buffer: P,
    blocks: u32,
    offset: usize,
    size: usize,
    out: P,
    waits: u32,
    wait_list: P,
    event: P,
) -> i32 {
    spin();
    // SAFETY: the arguments are passed on unchanged.
    unsafe {
        real!(clEnqueueReadBuffer(queue => P, buffer => P, blocks => u32, offset => usize, size => usize, out => P, waits => u32, wait_list => P, event => P) -> i32)
    }
}
