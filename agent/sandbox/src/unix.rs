//! What Linux and macOS do alike.

use std::io;

/// The largest file that a compiler may write.
const MAX_FILE_BYTES: u64 = 256 << 20;

#[cfg(all(target_os = "linux", target_env = "gnu"))]
type Resource = libc::__rlimit_resource_t;
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
type Resource = libc::c_int;

/// Sets resource limits for a kernel's process and its children, and closes all descriptors but the
/// standard three.
pub fn restrict(memory: u64) -> io::Result<()> {
    close_inherited_files()?;
    set_limit(libc::RLIMIT_FSIZE, MAX_FILE_BYTES)?;
    set_limit(libc::RLIMIT_CORE, 0)?;
    // Address space is not limited, since GPU drivers reserve terabytes of it. macOS refuses a limit
    // on data below what its loader has already reserved.
    if cfg!(target_os = "linux") { set_limit(libc::RLIMIT_DATA, memory) } else { Ok(()) }
}

/// Closes all descriptors but the standard three. Call it before this process opens any file that it keeps.
pub fn close_inherited_files() -> io::Result<()> {
    let open: Vec<libc::c_int> = std::fs::read_dir("/dev/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: nothing in this process has yet opened a file that it still holds.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// Lowers a limit for good.
pub fn set_limit(resource: Resource, most: u64) -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: each is given a valid `rlimit`.
    let status = unsafe {
        libc::getrlimit(resource, &mut limit);
        let most = most.min(limit.rlim_max);
        libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most })
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
