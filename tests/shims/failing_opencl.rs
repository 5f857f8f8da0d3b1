//! The real OpenCL library, except that jobs' launches fail while a certain file exists.
//!
//! Every other function is found in the library that this one is linked against.

use std::ffi::{c_char, c_void};

type P = *mut c_void;
type Enqueue = unsafe extern "C" fn(P, P, u32, P, P, P, u32, P, P) -> i32;

const CL_OUT_OF_RESOURCES: i32 = -5;
const RTLD_NEXT: P = -1isize as _;

unsafe extern "C" {
    fn dlsym(library: P, name: *const c_char) -> Option<Enqueue>;
}

#[link(name = "libOpenCL.so.1", modifiers = "+verbatim")]
unsafe extern "C" {
    fn clFinish(queue: P) -> i32;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clEnqueueNDRangeKernel(
    queue: P,
    a: P,
    dimensions: u32,
    c: P,
    d: P,
    e: P,
    f: u32,
    g: P,
    h: P,
) -> i32 {
    // SAFETY: the arguments are passed on unchanged, to the function of the same name.
    unsafe {
        // The known-answer kernel has one dimension.
        if dimensions == 2 && std::fs::exists(std::env::var_os("FAIL_WHILE").unwrap()).unwrap() {
            clFinish(queue);
            return CL_OUT_OF_RESOURCES;
        }
        dlsym(RTLD_NEXT, c"clEnqueueNDRangeKernel".as_ptr()).unwrap()(
            queue, a, dimensions, c, d, e, f, g, h,
        )
    }
}
