//! The real OpenCL library, except that one bit of each result is wrong.
//!
//! Every other function is found in the library that this one is linked against.

use std::ffi::{c_char, c_void};

type P = *mut c_void;
type Read = unsafe extern "C" fn(P, P, u32, usize, usize, *mut u8, u32, P, P) -> i32;

const RTLD_NEXT: P = -1isize as _;

unsafe extern "C" {
    fn dlsym(library: P, name: *const c_char) -> Option<Read>;
}

#[link(name = "libOpenCL.so.1", modifiers = "+verbatim")]
unsafe extern "C" {
    fn clFinish(queue: P) -> i32;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clEnqueueReadBuffer(
    queue: P,
    a: P,
    b: u32,
    c: usize,
    d: usize,
    out: *mut u8,
    e: u32,
    f: P,
    g: P,
) -> i32 {
    // SAFETY: the arguments are passed on unchanged, and a read fills at least one byte.
    unsafe {
        let status = dlsym(RTLD_NEXT, c"clEnqueueReadBuffer".as_ptr()).unwrap()(
            queue, a, b, c, d, out, e, f, g,
        );
        clFinish(queue);
        *out ^= 1;
        status
    }
}
