//! Preloaded into a process, this puts its time of day a month ahead while a certain file exists.

use std::ffi::{c_char, c_int, c_void};

const CLOCK_REALTIME: c_int = 0;
const RTLD_NEXT: *mut c_void = -1isize as _;

unsafe extern "C" {
    fn dlsym(
        library: *mut c_void,
        name: *const c_char,
    ) -> Option<unsafe extern "C" fn(c_int, *mut i64) -> c_int>;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: c_int, seconds: *mut i64) -> c_int {
    // SAFETY: this is the C library's function of the same name, and a timespec starts with its seconds.
    unsafe {
        let status = dlsym(RTLD_NEXT, c"clock_gettime".as_ptr()).unwrap()(clock, seconds);
        if clock == CLOCK_REALTIME
            && std::fs::exists(std::env::var_os("JUMP_WHILE").unwrap()).unwrap()
        {
            *seconds += 31 * 24 * 3600;
        }
        status
    }
}
