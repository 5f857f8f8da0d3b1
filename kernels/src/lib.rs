//! The built-in kernels, and the code that runs a launch of any kernel on one device.
//!
//! Each built-in kernel has one OpenCL C source under `cl/`, which also compiles as C++ into this crate.
//! [`find_devices`] lists what can run them, and a [`Session`] runs a job's blocks on one device.
//!
//! A driver may crash or hang, and a kernel trusts the indices in its inputs, so the agent calls
//! this crate only from a child process. The server traces paths only in scenes that it compiled
//! itself.

mod adaptive_sampling;
mod builtin;
pub mod custom;
mod description;
mod device;
pub mod heat;
mod input;
pub mod mandelbrot;
pub mod matmul;
#[allow(unsafe_code, reason = "calls the kernels that were compiled as C++")]
mod native;
#[allow(unsafe_code, reason = "calls the OpenCL driver")]
mod opencl;
#[allow(unsafe_code, reason = "calls the kernels that were compiled as C++")]
mod path_probe;
pub mod pathtrace;
pub mod self_test;
mod session;
pub mod sleep;
mod slots;
mod stepping;
pub mod tiles;

pub use builtin::features;
pub use description::{DeviceDescription, DeviceKind, Form, Place, UNIT_WIDTH};
pub use device::{Device, devices_of, find_devices, find_platforms};
pub use input::Input;
pub use opencl::run_plainly;
pub use path_probe::PathProbe;
pub use session::Session;
pub use slots::Slots;
pub use stepping::Superstep;

/// Advice for users on installing OpenCL.
pub const ADVICE: &str = if cfg!(windows) {
    "install the graphics card's driver from its maker, or for the CPU \"Intel CPU Runtime for OpenCL \
     Applications\" from intel.com"
} else {
    "install the graphics card's OpenCL driver, or PoCL for the CPU: `apt install pocl-opencl-icd` \
     on Debian and Ubuntu, `dnf install pocl ocl-icd` on Fedora, `pacman -S pocl` on Arch"
};

/// Advice for users on installing OpenCL for the CPU, which only owners' kernels need.
pub const CPU_ADVICE: &str = if cfg!(windows) {
    "install \"Intel CPU Runtime for OpenCL Applications\" from intel.com. Graphics drivers do not \
     include it, and Microsoft's OpenCL Compatibility Pack is no substitute"
} else if cfg!(target_os = "macos") {
    "macOS has one only on Intel processors"
} else {
    "install PoCL: `apt install pocl-opencl-icd` on Debian and Ubuntu, `dnf install pocl ocl-icd` on \
     Fedora, `pacman -S pocl` on Arch"
};

/// The text of the error when the OpenCL library loads but finds no driver.
pub const NO_DRIVER: &str = "the library lists no driver";

/// Why a kernel could not be loaded or launched.
#[derive(Debug, thiserror::Error)]
pub enum KernelError {
    /// The job needs a kernel from another release.
    #[error("this agent has no kernel {0:?}; it needs the same release as the server")]
    UnknownKernel(String),
    /// The job's description does not fit its kernel, or a launch does not fit the job.
    #[error("{0}")]
    Mismatch(String),
    /// There is no OpenCL library, or it lists no driver.
    #[error("{0}")]
    NoOpenCl(String),
    /// The compiler refused the source, and this is its log.
    #[error("the kernel does not build:\n{0}")]
    Build(String),
    /// The driver refused or failed.
    #[error("OpenCL: {0}")]
    Driver(String),
    /// The device failed a [self-test](self_test).
    #[error("{0}")]
    Wrong(String),
    /// An input could not be read, or threads could not be started.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
