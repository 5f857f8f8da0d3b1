//! The operating system's sandbox around the process that runs an owner's kernel. That for an owner's
//! programs is in [`tasks`].
//!
//! The agent starts the process through [`isolate`], and the process calls [`enter`] before
//! anything else. It then has its pipes, the system's drivers and a scratch folder, and nothing
//! more. The agent trusts the sandbox only after [`probe`] has failed to get out of it.
//!
//! There is no C dependency here, so that the crate can be type-checked for every system.

#[cfg(windows)]
#[allow(unsafe_code, reason = "calls the operating system")]
mod access_list;
#[cfg_attr(
    all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")),
    path = "linux/mod.rs"
)]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
#[allow(unsafe_code, reason = "calls the operating system")]
mod system;
pub mod tasks;
#[cfg(unix)]
#[allow(unsafe_code, reason = "calls the operating system")]
mod unix;
#[cfg(windows)]
#[allow(unsafe_code, reason = "calls the operating system")]
mod window_station;

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

/// Prefixes of the environment variables that are kept. They say where drivers are and how they
/// should run.
const KEPT_VARIABLES: [&str; 21] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "IDLEGRID_OPENCL_LIBRARY",
    "OCL_ICD_",
    "OPENCL_VENDOR_PATH",
    "POCL_",
    "RUSTICL_",
    "LP_CL",
    "CL_CONFIG_",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "GPU_MAX_",
    "GPU_SINGLE_ALLOC_PERCENT",
    "ZE_AFFINITY_MASK",
    "DRI_PRIME",
    "HSA_",
    "SYSTEMROOT",
    "WINDIR",
    "LOCALAPPDATA",
];

/// Clears a command's environment of all that drivers do not need, and points the folders that
/// drivers write to at `scratch`, an absolute path.
pub fn isolate(command: &mut Command, scratch: &Path) {
    let kept = std::env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy().to_uppercase();
        KEPT_VARIABLES.iter().any(|start| name.starts_with(start))
    });
    let folders = ["HOME", "TMPDIR", "XDG_CACHE_HOME", "POCL_CACHE_DIR"];
    command.env_clear().envs(kept).envs(folders.map(|name| (name, scratch))).current_dir(scratch);
}

/// Confines this process, which must have no other thread yet, to its current folder and to so many
/// bytes of memory.
pub fn enter(memory: u64) -> io::Result<()> {
    system::enter(&std::env::current_dir()?, memory)
}

/// Forbids what only the compiler needed. Call it for a CPU device, where the kernel's code runs in
/// this process.
pub fn seal() -> io::Result<()> {
    system::seal()
}

/// Removes the profiles that Windows keeps for the sandboxes. Other systems keep nothing.
pub fn remove_profile() {
    #[cfg(windows)]
    system::remove_profile();
}

/// Tries to open a file and a port on loopback that are known to exist, and fails if it can open
/// either.
pub fn probe(file: &Path, port: u16) -> Result<(), &'static str> {
    if File::open(file).is_ok() {
        return Err("it can open the agent's files");
    }
    let address = (Ipv4Addr::LOCALHOST, port).into();
    match TcpStream::connect_timeout(&address, Duration::from_secs(1)) {
        Ok(_) => Err("it can use the network"),
        Err(_) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn the_probe_notices_each_way_out() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let file = std::env::current_exe().unwrap();
        let port = listener.local_addr().unwrap().port();
        assert_eq!(probe(&file, port), Err("it can open the agent's files"));
        assert_eq!(probe(&file.join("absent"), port), Err("it can use the network"));
    }
}
