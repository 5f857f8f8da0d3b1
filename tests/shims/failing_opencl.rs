//! The real OpenCL library, except that jobs' launches fail while a certain file exists.
//!
//! Every other function is found in the library that this one is linked against.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

type P = *mut c_void;
type Create = unsafe extern "C" fn(P, *const c_char, P) -> P;
type Enqueue = unsafe extern "C" fn(P, P, u32, P, P, P, u32, P, P) -> i32;

const CL_OUT_OF_RESOURCES: i32 = -5;
const RTLD_NEXT: P = -1isize as _;

/// Whether this process is the device's self-test, whose launches must succeed. The self-test is
/// recognised by its known-answer kernel, `ig_loop`.
static IS_SELF_TEST: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn dlsym(library: P, name: *const c_char) -> P;
}

#[link(name = "libOpenCL.so.1", modifiers = "+verbatim")]
unsafe extern "C" {
    fn clFinish(queue: P) -> i32;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clCreateKernel(program: P, name: *const c_char, error: P) -> P {
    // SAFETY: the arguments are passed on unchanged, to the function of the same name.
    unsafe {
        IS_SELF_TEST.fetch_or(CStr::from_ptr(name) == c"ig_loop", Ordering::Relaxed);
        let real: Create = std::mem::transmute(dlsym(RTLD_NEXT, c"clCreateKernel".as_ptr()));
        real(program, name, error)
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
    let is_failing = std::fs::exists(std::env::var_os("FAIL_WHILE").unwrap()).unwrap();
    // SAFETY: the arguments are passed on unchanged, to the function of the same name.
    unsafe {
        if is_failing && !IS_SELF_TEST.load(Ordering::Relaxed) {
            clFinish(queue);
            return CL_OUT_OF_RESOURCES;
        }
        let real: Enqueue =
            std::mem::transmute(dlsym(RTLD_NEXT, c"clEnqueueNDRangeKernel".as_ptr()));
        real(queue, a, b, c, d, e, f, g, h)
    }
}
