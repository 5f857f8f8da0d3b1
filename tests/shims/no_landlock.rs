//! A Linux without Landlock, for a program that calls it through `syscall`.

use std::ffi::{c_char, c_int, c_long, c_void};

type Syscall =
    unsafe extern "C" fn(c_long, c_long, c_long, c_long, c_long, c_long, c_long) -> c_long;

const RTLD_NEXT: *mut c_void = -1isize as _;
const LANDLOCK_CALLS: std::ops::RangeInclusive<c_long> = 444..=446;
const ENOSYS: c_int = 38;

unsafe extern "C" {
    fn dlsym(library: *mut c_void, name: *const c_char) -> Option<Syscall>;
    fn __errno_location() -> *mut c_int;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    n: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    // SAFETY: errno is this thread's own, and the arguments are passed on unchanged.
    unsafe {
        if LANDLOCK_CALLS.contains(&n) {
            *__errno_location() = ENOSYS;
            return -1;
        }
        dlsym(RTLD_NEXT, c"syscall".as_ptr()).unwrap()(n, a, b, c, d, e, f)
    }
}
