//! The real OpenCL library, except that its device says that it is a GPU with no doubles. It refuses
//! the staged path tracer, which would take every test half a minute to compile.
//!
//! Every other function is found in the library that this one is linked against.

use std::ffi::{c_char, c_void};

type P = *mut c_void;
type Info = unsafe extern "C" fn(P, u32, usize, *mut u8, P) -> i32;
type Create = unsafe extern "C" fn(P, u32, *const *const u8, *const usize, *mut i32) -> P;

const RTLD_NEXT: P = -1isize as _;
const DEVICE_TYPE: u32 = 0x1000;
const EXTENSIONS: u32 = 0x1030;
const GPU: u8 = 4;
const OUT_OF_RESOURCES: i32 = -5;

unsafe extern "C" {
    fn dlsym(library: P, name: *const c_char) -> P;
}

#[link(name = "libOpenCL.so.1", modifiers = "+verbatim")]
unsafe extern "C" {
    fn clFinish(queue: P) -> i32;
}

/// Uses a symbol of the real library, so that the linker keeps it as a dependency.
#[used]
static LINKED: unsafe extern "C" fn(P) -> i32 = clFinish;

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetDeviceInfo(
    device: P,
    what: u32,
    size: usize,
    out: *mut u8,
    needed: P,
) -> i32 {
    // SAFETY: the arguments are passed on unchanged, and `out` has that size unless it is null.
    unsafe {
        let real: Info = std::mem::transmute(dlsym(RTLD_NEXT, c"clGetDeviceInfo".as_ptr()));
        let status = real(device, what, size, out, needed);
        match what {
            _ if out.is_null() || status != 0 => {}
            DEVICE_TYPE => *out = GPU,
            EXTENSIONS => out.write_bytes(b' ', size - 1),
            _ => {}
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clCreateProgramWithSource(
    context: P,
    count: u32,
    texts: *const *const u8,
    lengths: *const usize,
    status: *mut i32,
) -> P {
    // SAFETY: the agent always passes the texts' lengths and a place for the status.
    unsafe {
        let mut sources = (0..count as usize)
            .map(|at| std::slice::from_raw_parts(*texts.add(at), *lengths.add(at)));
        if sources.any(|source| String::from_utf8_lossy(source).contains("#define STAGED")) {
            *status = OUT_OF_RESOURCES;
            return std::ptr::null_mut();
        }
        let name = c"clCreateProgramWithSource";
        let real: Create = std::mem::transmute(dlsym(RTLD_NEXT, name.as_ptr()));
        real(context, count, texts, lengths, status)
    }
}
