//! Finds the OpenCL library when it is first needed, so that the binary starts without one.
//!
//! `ocl` is linked against an empty library (see `build.rs`). The functions that it calls are
//! defined here, and forward to the real ones.

use std::ffi::{OsString, c_void};
use std::ptr;
use std::sync::LazyLock;

use libloading::Library;

use crate::{ADVICE, KernelError, NO_DRIVER};

/// The environment variable that names the library, for when the system's search does not find it.
const LIBRARY_VARIABLE: &str = "IDLEGRID_OPENCL_LIBRARY";
const LIBRARY_NAME: &str = if cfg!(windows) { "OpenCL.dll" } else { "libOpenCL.so.1" };

static LIBRARY: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    let name = std::env::var_os(LIBRARY_VARIABLE).unwrap_or_else(|| OsString::from(LIBRARY_NAME));
    // SAFETY: loading runs the library's initialisers, as linking against it would have.
    unsafe { Library::new(&name) }.map_err(|_| format!("{} cannot be loaded", name.display()))
});

/// Fails unless there is a driver. `ocl` would wait ten seconds for one to appear.
pub(super) fn require_driver() -> Result<(), KernelError> {
    let missing = |cause: &str| KernelError::NoOpenCl(format!("no OpenCL: {cause}; {ADVICE}"));
    LIBRARY.as_ref().map_err(|cause| missing(cause))?;
    let mut platforms = 0u32;
    // SAFETY: with no list to fill, it writes only the count.
    let status = unsafe { clGetPlatformIDs(0, ptr::null_mut(), (&raw mut platforms).cast()) };
    if status != 0 || platforms == 0 {
        return Err(missing(NO_DRIVER));
    }
    Ok(())
}

/// Any pointer, handle or callback.
type P = *mut c_void;

/// What a function returns if the library lacks it.
trait Missing {
    const MISSING: Self;
}

impl Missing for i32 {
    /// `CL_INVALID_OPERATION`.
    const MISSING: Self = -59;
}

impl Missing for P {
    const MISSING: Self = ptr::null_mut();
}

macro_rules! forward {
    ($($name:ident($($kind:ty),*) -> $result:ty;)*) => {
        $(forward!(@name $name [$($kind,)*] [] $result);)*
    };
    // Each step of the recursion adds an `argument`, which macro hygiene keeps distinct from the
    // others.
    (@name $name:ident [$next:ty, $($kind:ty,)*] [$($named:tt)*] $result:ty) => {
        forward!(@name $name [$($kind,)*] [$($named)* argument: $next,] $result);
    };
    (@name $name:ident [] [$($argument:ident: $kind:ty,)*] $result:ty) => {
        #[unsafe(no_mangle)]
        unsafe extern "system" fn $name($($argument: $kind),*) -> $result {
            type Real = unsafe extern "system" fn($($kind),*) -> $result;
            static REAL: LazyLock<Option<Real>> = LazyLock::new(|| {
                // SAFETY: the table below has the signatures of the OpenCL 1.2 specification.
                unsafe { LIBRARY.as_ref().ok()?.get::<Real>(stringify!($name)) }.ok().map(|real| *real)
            });
            // SAFETY: the caller's arguments are passed on unchanged.
            REAL.map_or(Missing::MISSING, |real| unsafe { real($($argument),*) })
        }
    };
}

forward! {
    clGetPlatformIDs(u32, P, P) -> i32;
    clGetPlatformInfo(P, u32, usize, P, P) -> i32;
    clGetDeviceIDs(P, u64, u32, P, P) -> i32;
    clGetDeviceInfo(P, u32, usize, P, P) -> i32;
    clRetainDevice(P) -> i32;
    clReleaseDevice(P) -> i32;
    clCreateContext(P, u32, P, P, P, P) -> P;
    clCreateContextFromType(P, u64, P, P, P) -> P;
    clRetainContext(P) -> i32;
    clReleaseContext(P) -> i32;
    clGetContextInfo(P, u32, usize, P, P) -> i32;
    clCreateCommandQueue(P, P, u64, P) -> P;
    clRetainCommandQueue(P) -> i32;
    clReleaseCommandQueue(P) -> i32;
    clGetCommandQueueInfo(P, u32, usize, P, P) -> i32;
    clCreateBuffer(P, u64, usize, P, P) -> P;
    clCreateSubBuffer(P, u64, u32, P, P) -> P;
    clCreateImage(P, u64, P, P, P, P) -> P;
    clRetainMemObject(P) -> i32;
    clReleaseMemObject(P) -> i32;
    clGetSupportedImageFormats(P, u64, u32, u32, P, P) -> i32;
    clGetMemObjectInfo(P, u32, usize, P, P) -> i32;
    clGetImageInfo(P, u32, usize, P, P) -> i32;
    clCreateSampler(P, u32, u32, u32, P) -> P;
    clRetainSampler(P) -> i32;
    clReleaseSampler(P) -> i32;
    clGetSamplerInfo(P, u32, usize, P, P) -> i32;
    clCreateProgramWithSource(P, u32, P, P, P) -> P;
    clCreateProgramWithBinary(P, u32, P, P, P, P, P) -> P;
    clRetainProgram(P) -> i32;
    clReleaseProgram(P) -> i32;
    clBuildProgram(P, u32, P, P, P, P) -> i32;
    clCompileProgram(P, u32, P, P, u32, P, P, P, P) -> i32;
    clLinkProgram(P, u32, P, P, u32, P, P, P, P) -> P;
    clGetProgramInfo(P, u32, usize, P, P) -> i32;
    clGetProgramBuildInfo(P, P, u32, usize, P, P) -> i32;
    clCreateKernel(P, P, P) -> P;
    clRetainKernel(P) -> i32;
    clReleaseKernel(P) -> i32;
    clSetKernelArg(P, u32, usize, P) -> i32;
    clGetKernelInfo(P, u32, usize, P, P) -> i32;
    clGetKernelArgInfo(P, u32, u32, usize, P, P) -> i32;
    clGetKernelWorkGroupInfo(P, P, u32, usize, P, P) -> i32;
    clWaitForEvents(u32, P) -> i32;
    clGetEventInfo(P, u32, usize, P, P) -> i32;
    clCreateUserEvent(P, P) -> P;
    clRetainEvent(P) -> i32;
    clReleaseEvent(P) -> i32;
    clSetUserEventStatus(P, i32) -> i32;
    clSetEventCallback(P, i32, P, P) -> i32;
    clGetEventProfilingInfo(P, u32, usize, P, P) -> i32;
    clFlush(P) -> i32;
    clFinish(P) -> i32;
    clEnqueueReadBuffer(P, P, u32, usize, usize, P, u32, P, P) -> i32;
    clEnqueueReadBufferRect(P, P, u32, P, P, P, usize, usize, usize, usize, P, u32, P, P) -> i32;
    clEnqueueWriteBuffer(P, P, u32, usize, usize, P, u32, P, P) -> i32;
    clEnqueueWriteBufferRect(P, P, u32, P, P, P, usize, usize, usize, usize, P, u32, P, P) -> i32;
    clEnqueueFillBuffer(P, P, P, usize, usize, usize, u32, P, P) -> i32;
    clEnqueueCopyBuffer(P, P, P, usize, usize, usize, u32, P, P) -> i32;
    clEnqueueCopyBufferRect(P, P, P, P, P, P, usize, usize, usize, usize, u32, P, P) -> i32;
    clEnqueueReadImage(P, P, u32, P, P, usize, usize, P, u32, P, P) -> i32;
    clEnqueueWriteImage(P, P, u32, P, P, usize, usize, P, u32, P, P) -> i32;
    clEnqueueFillImage(P, P, P, P, P, u32, P, P) -> i32;
    clEnqueueCopyImage(P, P, P, P, P, P, u32, P, P) -> i32;
    clEnqueueCopyImageToBuffer(P, P, P, P, P, usize, u32, P, P) -> i32;
    clEnqueueCopyBufferToImage(P, P, P, usize, P, P, u32, P, P) -> i32;
    clEnqueueMapBuffer(P, P, u32, u64, usize, usize, u32, P, P, P) -> P;
    clEnqueueMapImage(P, P, u32, u64, P, P, P, P, u32, P, P, P) -> P;
    clEnqueueUnmapMemObject(P, P, P, u32, P, P) -> i32;
    clEnqueueMigrateMemObjects(P, u32, P, u64, u32, P, P) -> i32;
    clEnqueueNDRangeKernel(P, P, u32, P, P, P, u32, P, P) -> i32;
    clEnqueueTask(P, P, u32, P, P) -> i32;
    clEnqueueMarkerWithWaitList(P, u32, P, P) -> i32;
    clEnqueueBarrierWithWaitList(P, u32, P, P) -> i32;
    clGetExtensionFunctionAddressForPlatform(P, P) -> P;
    clEnqueueAcquireGLObjects(P, u32, P, u32, P, P) -> i32;
    clEnqueueReleaseGLObjects(P, u32, P, u32, P, P) -> i32;
    clCreateFromGLBuffer(P, u64, u32, P) -> P;
    clCreateFromGLRenderbuffer(P, u64, u32, P) -> P;
    clCreateFromGLTexture(P, u64, u32, i32, u32, P) -> P;
    clCreateFromGLTexture2D(P, u64, u32, i32, u32, P) -> P;
    clCreateFromGLTexture3D(P, u64, u32, i32, u32, P) -> P;
}
