//! What Linux and macOS do alike.

use std::io;

/// The largest file that a compiler may write.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// Sets resource limits for this process and its children, and closes all descriptors but the
/// standard three.
pub fn restrict(memory: u64) -> io::Result<()> {
    let open: Vec<libc::c_int> = std::fs::read_dir("/dev/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: nothing in this process has yet opened a file that it still holds.
        unsafe { libc::close(descriptor) };
    }
    // Address space is not limited, since GPU drivers reserve terabytes of it. macOS refuses a limit
    // on data below what its loader has already reserved.
    let data = cfg!(target_os = "linux").then_some((libc::RLIMIT_DATA, memory));
    for (resource, most) in
        [(libc::RLIMIT_FSIZE, MAX_FILE_BYTES), (libc::RLIMIT_CORE, 0)].into_iter().chain(data)
    {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: each is given a valid `rlimit`.
        let status = unsafe {
            libc::getrlimit(resource, &mut limit);
            let most = most.min(limit.rlim_max);
            libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most })
        };
        if status != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
