//! The quirks `slow_gpu` and `fast_gpu`: a launch lasts as long as it would on a small integrated GPU or on a large
//! card, and a call that waits for it spins, as it does in NVIDIA's and Intel's drivers.
//!
//! The file that `POCL_QUIRK_LOG` names gets a line for each of these:
//!
//! - `launch BEGAN TIME WORK`, in microseconds. WORK is less than TIME if the launch does not fill the GPU.
//! - `spin MICROSECONDS`, for a wait.
//! - `read BYTES` and `write BYTES`, for a transfer.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use crate::{CL_OUT_OF_RESOURCES, P, has, real};

const SLOW_ITEM_TIME: Duration = Duration::from_micros(20);
const FAST_ITEM_TIME: Duration = Duration::from_nanos(364);
const REDUCING_ITEM_TIME: Duration = Duration::from_nanos(4);
/// On the fast GPU, a launch of fewer work-items takes as long as one of this many: 256 for each unit.
const FILLING_ITEMS: u32 = 25_600;

static LOG: LazyLock<Option<File>> = LazyLock::new(|| {
    let path = std::env::var_os("POCL_QUIRK_LOG")?;
    Some(OpenOptions::new().create(true).append(true).open(path).unwrap())
});
static LAUNCH_ENDS: Mutex<Option<Instant>> = Mutex::new(None);

fn log(line: String) {
    if let Some(mut file) = LOG.as_ref() {
        file.write_all((line + "\n").as_bytes()).unwrap();
    }
}

pub fn begin(items: usize) {
    let items = items as u32;
    let [time, work] = match (has("slow_gpu"), has("fast_gpu")) {
        (true, _) => [SLOW_ITEM_TIME * items; 2],
        (_, true) => [FAST_ITEM_TIME * items.max(FILLING_ITEMS), FAST_ITEM_TIME * items],
        _ => return,
    };
    *LAUNCH_ENDS.lock().unwrap() = Some(Instant::now() + time);
    let [began, time, work] = [UNIX_EPOCH.elapsed().unwrap(), time, work].map(|it| it.as_micros());
    log(format!("launch {began} {time} {work}"));
}

/// Adds the time of the kernel that reduces a launch's parts, whose work-items do little. It is not logged as work.
pub fn extend(items: usize) {
    if let Some(end) = LAUNCH_ENDS.lock().unwrap().as_mut() {
        *end += REDUCING_ITEM_TIME * items as u32;
    }
}

fn time_left() -> Duration {
    let end = *LAUNCH_ENDS.lock().unwrap();
    end.map_or(Duration::ZERO, |end| end.saturating_duration_since(Instant::now()))
}

fn spin() {
    if !time_left().is_zero() {
        log(format!("spin {}", time_left().as_micros()));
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
    if has("small_reads") && size > 2 << 20 {
        return CL_OUT_OF_RESOURCES;
    }
    spin();
    log(format!("read {size}"));
    // SAFETY: the arguments are passed on unchanged.
    unsafe {
        real!(clEnqueueReadBuffer(queue => P, buffer => P, blocks => u32, offset => usize, size => usize, out => P, waits => u32, wait_list => P, event => P) -> i32)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clEnqueueWriteBuffer(
    queue: P,
    buffer: P,
    blocks: u32,
    offset: usize,
    size: usize,
    from: P,
    waits: u32,
    wait_list: P,
    event: P,
) -> i32 {
    log(format!("write {size}"));
    // SAFETY: the arguments are passed on unchanged.
    unsafe {
        real!(clEnqueueWriteBuffer(queue => P, buffer => P, blocks => u32, offset => usize, size => usize, from => P, waits => u32, wait_list => P, event => P) -> i32)
    }
}
