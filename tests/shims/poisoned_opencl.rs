//! The real OpenCL library, except that the process dies when a launch includes a certain block.
//!
//! Every other function is found in the library that this one is linked against.

use std::ffi::{c_char, c_void};

type P = *mut c_void;
type Write = unsafe extern "C" fn(P, P, u32, usize, usize, P, u32, P, P) -> i32;

const RTLD_NEXT: P = -1isize as _;

unsafe extern "C" {
    fn dlsym(library: P, name: *const c_char) -> Option<Write>;
}

#[link(name = "libOpenCL.so.1", modifiers = "+verbatim")]
unsafe extern "C" {
    fn clFinish(queue: P) -> i32;
}

/// The only buffer that is ever written is a launch's list of blocks and parts.
#[unsafe(no_mangle)]
unsafe extern "C" fn clEnqueueWriteBuffer(
    queue: P,
    a: P,
    b: u32,
    c: usize,
    bytes: usize,
    list: P,
    d: u32,
    e: P,
    f: P,
) -> i32 {
    let poison: u32 = std::env::var("POISONED_BLOCK").unwrap().parse().unwrap();
    // SAFETY: the list has that many bytes, and the arguments are passed on unchanged.
    unsafe {
        let parts = std::slice::from_raw_parts(list.cast::<[u32; 2]>(), bytes / 8);
        if parts.iter().any(|&[block, _]| block == poison) {
            clFinish(queue);
            std::process::exit(139);
        }
        dlsym(RTLD_NEXT, c"clEnqueueWriteBuffer".as_ptr()).unwrap()(
            queue, a, b, c, bytes, list, d, e, f,
        )
    }
}
