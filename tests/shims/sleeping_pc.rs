//! Simulates system sleep: one minute for each byte in the file `SLEEPS`. When preloaded, this
//! advances `CLOCK_BOOTTIME`. When used as the OpenCL library, it fails every launch of a process
//! whose first launch came before a sleep.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

type P = *mut c_void;
type Clock = unsafe extern "C" fn(c_int, *mut i64) -> c_int;
type Enqueue = unsafe extern "C" fn(P, P, u32, P, P, P, u32, P, P) -> i32;

const CLOCK_BOOTTIME: c_int = 7;
const CL_INVALID_CONTEXT: i32 = -34;
const RTLD_NEXT: P = -1isize as _;

unsafe extern "C" {
    fn dlsym(library: P, name: *const c_char) -> P;
}

#[link(name = "libOpenCL.so.1", modifiers = "+verbatim")]
unsafe extern "C" {
    fn clFinish(queue: P) -> i32;
}

fn sleeps() -> u64 {
    std::fs::metadata(std::env::var_os("SLEEPS").unwrap()).map_or(0, |file| file.len())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: c_int, seconds: *mut i64) -> c_int {
    // SAFETY: this is the C library's function of the same name, and a timespec starts with its seconds.
    unsafe {
        let real: Clock = std::mem::transmute(dlsym(RTLD_NEXT, c"clock_gettime".as_ptr()));
        let status = real(clock, seconds);
        if clock == CLOCK_BOOTTIME {
            *seconds += 60 * sleeps() as i64;
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clEnqueueNDRangeKernel(
    queue: P,
    a: P,
    b: u32,
    c: P,
    d: P,
    e: P,
    f: u32,
    g: P,
    h: P,
) -> i32 {
    static AT_FIRST: OnceLock<u64> = OnceLock::new();
    // SAFETY: the arguments are passed on unchanged, to the function of the same name.
    unsafe {
        if *AT_FIRST.get_or_init(sleeps) != sleeps() {
            clFinish(queue);
            return CL_INVALID_CONTEXT;
        }
        let real: Enqueue =
            std::mem::transmute(dlsym(RTLD_NEXT, c"clEnqueueNDRangeKernel".as_ptr()));
        real(queue, a, b, c, d, e, f, g, h)
    }
}
