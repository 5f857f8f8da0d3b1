//! Priorities. Linux keeps them for each thread, and new threads inherit them.

use std::time::Duration;
use std::{fs, io, thread};

const IOPRIO_WHO_PROCESS: libc::c_int = 1;
const IOPRIO_IDLE: libc::c_int = 3 << 13;

pub fn lower_agent() {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    threads.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).for_each(lower_thread);
    // SAFETY: neither takes a pointer.
    if unsafe { libc::getsid(0) == libc::getpid() } {
        lower_session();
    }
}

pub fn lower_kernels() {
    lower_thread(0);
    // SAFETY: the parameters are valid for the call, and `setsid` takes none.
    let has_own_session = unsafe {
        libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed());
        libc::setsid() >= 0
    };
    if has_own_session {
        lower_session();
    }
}

fn lower_thread(thread: u32) {
    // SAFETY: neither takes a pointer.
    unsafe {
        libc::setpriority(libc::PRIO_PROCESS, thread, 19);
        libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, thread, IOPRIO_IDLE);
    }
}

/// Lowers this session's autogroup. Most Linux kernels divide the CPU among sessions first,
/// whatever the priorities within them.
fn lower_session() {
    // Retry, because Linux allows only ten such writes a second across the whole system.
    for _ in 0..50 {
        match fs::write("/proc/self/autogroup", "19") {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_millis(40));
            }
            _ => return,
        }
    }
}
