//! Preloaded into a process, this fails its writes within `FULL_FOLDER` while the file `FULL_WHILE` exists.

use std::ffi::{c_char, c_int, c_void};
use std::{env, fs};

const ENOSPC: c_int = 28;
const RTLD_NEXT: *mut c_void = -1isize as _;

unsafe extern "C" {
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn __errno_location() -> *mut c_int;
}

fn is_full(file: c_int) -> bool {
    let folder = env::var_os("FULL_FOLDER").unwrap();
    fs::read_link(format!("/proc/self/fd/{file}")).is_ok_and(|path| path.starts_with(folder))
        && fs::exists(env::var_os("FULL_WHILE").unwrap()).unwrap()
}

macro_rules! fail {
    ($name:ident($($rest:ident: $kind:ty),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(file: c_int $(, $rest: $kind)*) -> isize {
            // SAFETY: this is the C library's function of the same name.
            unsafe {
                if is_full(file) {
                    *__errno_location() = ENOSPC;
                    return -1;
                }
                let real = dlsym(RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast());
                let real: unsafe extern "C" fn(c_int $(, $kind)*) -> isize = std::mem::transmute(real);
                real(file $(, $rest)*)
            }
        }
    };
}

fail!(write(bytes: *const c_void, length: usize));
fail!(pwrite64(bytes: *const c_void, length: usize, offset: i64));
