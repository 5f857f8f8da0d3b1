//! PoCL, made to behave as some other driver does. `POCL_QUIRK` says how; the sandbox passes that
//! variable on, as it does all of PoCL's.
//!
//! | quirk | the driver |
//! |---|---|
//! | `rounding` | promises neither correct rounding nor `fma`, flushes denormals, and is off as far as OpenCL allows |
//! | `contracting` | fuses products and sums although the source forbids it |
//! | `black` | gets small kernels right, and draws nothing with the path tracer |
//! | `hanging` | never finishes a launch of the Mandelbrot kernel |
//! | `rocm` | pins each new thread to a core, and reads the files that CUDA reads |
//! | `confined` | needs a file that the sandbox hides, but only when a kernel is launched |
//! | `rasteriser` | says that it is Microsoft's software rasteriser |
//! | `single` | has no doubles |
//! | `updated` | is the same driver on a later version of its platform |
//! | `renamed` | does not call itself PoCL, so the agent caches its binaries as it does other drivers' |
//! | `gpu` | says that it is a GPU of 100 units, and logs what crosses its bus; see [`timing`] |
//! | `slow_gpu` | is such a GPU, on which each work-item takes 20 µs |
//! | `fast_gpu` | is such a GPU, on which each takes 364 ns. It makes up the pixels of a large launch |
//! | `small_reads` | fails to read more than 2 MiB from the device at once |
//! | `unstaged` | fails to build the staged path tracer |
//! | `slow_single` | is much slower with the single kernel than with the staged form |
//!
//! Every other function is found in the library that this one is linked against.

#[path = "quirky_opencl/source.rs"]
mod source;
#[path = "quirky_opencl/timing.rs"]
mod timing;

use std::ffi::{CStr, CString, c_char, c_void};
use std::{fs, ptr};

type P = *mut c_void;

const RTLD_NEXT: P = -1isize as _;
const CL_OUT_OF_RESOURCES: i32 = -5;
const CL_INVALID_BUILD_OPTIONS: i32 = -43;

unsafe extern "C" {
    fn dlsym(library: P, name: *const c_char) -> P;
    fn gettid() -> i32;
    fn sched_getaffinity(thread: i32, size: usize, cores: *mut u8) -> i32;
    fn sched_setaffinity(thread: i32, size: usize, cores: *const u8) -> i32;
}

#[link(name = "libOpenCL.so.1", modifiers = "+verbatim")]
unsafe extern "C" {
    fn clFinish(queue: P) -> i32;
}

/// Calls the real function of this name.
macro_rules! real {
    ($name:ident($($argument:expr => $kind:ty),*) -> $result:ty) => {{
        let name = concat!(stringify!($name), "\0").as_ptr().cast();
        let real: unsafe extern "C" fn($($kind),*) -> $result =
            std::mem::transmute($crate::dlsym($crate::RTLD_NEXT, name));
        real($($argument),*)
    }};
}
pub(crate) use real;

fn has(quirk: &str) -> bool {
    std::env::var("POCL_QUIRK").is_ok_and(|quirks| quirks.split(',').any(|it| it == quirk))
}

fn is_gpu() -> bool {
    has("gpu") || has("slow_gpu") || has("fast_gpu")
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetPlatformInfo(
    platform: P,
    what: u32,
    size: usize,
    out: *mut u8,
    needed: P,
) -> i32 {
    const VERSION: u32 = 0x0901;
    const NAME: u32 = 0x0902;
    // SAFETY: the arguments are passed on unchanged, and `out` has that size unless it is null.
    unsafe {
        let status = real!(clGetPlatformInfo(platform => P, what => u32, size => usize, out => *mut u8, needed => P) -> i32);
        match what {
            _ if out.is_null() || status != 0 => {}
            VERSION if has("updated") => *out.add(size - 2) = b'+',
            NAME if has("renamed") => *out = b'X',
            _ => {}
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetDeviceInfo(
    device: P,
    what: u32,
    size: usize,
    out: *mut u8,
    needed: P,
) -> i32 {
    const TYPE: u32 = 0x1000;
    const VENDOR_ID: u32 = 0x1001;
    const COMPUTE_UNITS: u32 = 0x1002;
    const SINGLE_FP_CONFIG: u32 = 0x101b;
    const EXTENSIONS: u32 = 0x1030;
    const GPU: u8 = 4;
    const INFINITIES_AND_ROUNDING_TO_NEAREST: u8 = 6;
    // SAFETY: the arguments are passed on unchanged, and `out` has that size unless it is null.
    unsafe {
        let status = real!(clGetDeviceInfo(device => P, what => u32, size => usize, out => *mut u8, needed => P) -> i32);
        match what {
            _ if out.is_null() || status != 0 => {}
            SINGLE_FP_CONFIG if has("rounding") => *out = INFINITIES_AND_ROUNDING_TO_NEAREST,
            VENDOR_ID if has("rasteriser") => out.cast::<u32>().write_unaligned(0x1414),
            EXTENSIONS if has("single") => out.write_bytes(b' ', size - 1),
            TYPE if is_gpu() => *out = GPU,
            COMPUTE_UNITS if is_gpu() => out.cast::<u32>().write_unaligned(100),
            _ => {}
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clCreateProgramWithSource(
    context: P,
    count: u32,
    strings: *const *const u8,
    lengths: *const usize,
    error: P,
) -> P {
    assert_eq!(count, 1);
    // SAFETY: `ocl` passes the length of its one string, and the new one outlives the call.
    unsafe {
        let text = String::from_utf8_lossy(std::slice::from_raw_parts(*strings, *lengths));
        let text = source::rewritten(text.into_owned());
        real!(clCreateProgramWithSource(context => P, 1 => u32, &text.as_ptr() => *const *const u8, &text.len() => *const usize, error => P) -> P)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clBuildProgram(
    program: P,
    count: u32,
    devices: P,
    options: *const c_char,
    notify: P,
    data: P,
) -> i32 {
    // SAFETY: `ocl` always passes options. The other arguments are passed on unchanged.
    unsafe {
        let mut options = CStr::from_ptr(options).to_string_lossy().into_owned();
        if has("rounding") {
            if options.contains("correctly-rounded") {
                return CL_INVALID_BUILD_OPTIONS;
            }
            options += " -cl-denorms-are-zero";
        }
        let options = CString::new(options).unwrap();
        real!(clBuildProgram(program => P, count => u32, devices => P, options.as_ptr() => *const c_char, notify => P, data => P) -> i32)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clCreateKernel(program: P, name: *const c_char, error: *mut i32) -> P {
    // SAFETY: the arguments are passed on unchanged, and `ocl` always asks for the error.
    unsafe {
        let files = ["/proc/devices", "/proc/sys/vm/mmap_min_addr"];
        if has("rocm") && files.iter().any(|file| fs::read(file).is_err()) {
            *error = CL_OUT_OF_RESOURCES;
            return ptr::null_mut();
        }
        real!(clCreateKernel(program => P, name => *const c_char, error => *mut i32) -> P)
    }
}

/// What `pthread_create` does for a thread that is given an affinity.
fn can_pin_a_thread() -> bool {
    let mut cores = [0; 128];
    // SAFETY: both calls are given the size of `cores`.
    unsafe {
        sched_getaffinity(0, cores.len(), cores.as_mut_ptr());
        sched_setaffinity(gettid(), cores.len(), cores.as_ptr()) == 0
    }
}

/// # Safety
///
/// `kernel` must be a kernel of the real driver.
unsafe fn name_of(kernel: P) -> String {
    const FUNCTION_NAME: u32 = 0x1190;
    let mut name = [0u8; 256];
    // SAFETY: the driver writes at most the size that it is given.
    unsafe {
        real!(clGetKernelInfo(kernel => P, FUNCTION_NAME => u32, name.len() => usize, name.as_mut_ptr() => *mut u8, ptr::null_mut() => P) -> i32)
    };
    CStr::from_bytes_until_nul(&name).unwrap().to_string_lossy().into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clEnqueueNDRangeKernel(
    queue: P,
    kernel: P,
    dimensions: u32,
    offset: P,
    global: *const usize,
    local: P,
    waits: u32,
    wait_list: P,
    event: P,
) -> i32 {
    if (has("rocm") && !can_pin_a_thread())
        || (has("confined") && fs::File::open("/etc/passwd").is_err())
    {
        return CL_OUT_OF_RESOURCES;
    }
    // SAFETY: `global` has a size for each dimension, and the arguments are passed on unchanged.
    unsafe {
        let items = std::slice::from_raw_parts(global, dimensions as usize).iter().product();
        if name_of(kernel) == "reduce_parts" {
            timing::extend(items)
        } else {
            timing::begin(items)
        }
        let status = real!(clEnqueueNDRangeKernel(queue => P, kernel => P, dimensions => u32, offset => P, global => *const usize, local => P, waits => u32, wait_list => P, event => P) -> i32);
        // Calling this also makes the linker keep the real library as a dependency.
        clFinish(queue);
        status
    }
}
