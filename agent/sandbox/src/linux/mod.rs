//! Linux: Landlock decides which files, and seccomp which system calls.

pub mod calls;
pub mod files;

use std::io;
use std::path::Path;

pub fn enter(scratch: &Path, memory: u64) -> io::Result<()> {
    crate::unix::restrict(memory)?;
    // SAFETY: it takes only numbers. It has this process killed when the agent dies.
    if unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) } != 0 {
        return Err(io::Error::last_os_error());
    }
    files::restrict(scratch)?;
    calls::ignore_pinning()?;
    calls::allow_only(calls::for_building())
}

pub fn seal() -> io::Result<()> {
    calls::allow_only(calls::for_computing())
}
