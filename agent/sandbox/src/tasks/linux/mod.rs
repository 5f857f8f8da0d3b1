//! Linux: new namespaces give tasks their own files, processes and network, and seccomp forbids the calls that
//! would reach past those.
//!
//! The process that starts tasks is the first of its PID namespace. So it can signal all of a task's processes at
//! once, no task can signal it, and they all die with it.

mod filter;
mod mounts;
mod processes;

use std::{fs, io};

use libc::*;

pub use self::processes::usage;
use super::{Confinement, Folders};
use crate::unix::{close_inherited_files, set_limit};

pub const HAS_OWN_PIDS: bool = true;
/// The user and the group that tasks see themselves as. It is not 0, so that a program starts with no capability.
const ID: u32 = 1000;
/// The most processes and threads. Linux does not apply this to an agent that runs as root.
const MAX_THREADS: u64 = 2048;

pub fn enter(confinement: &Confinement) -> io::Result<Folders> {
    close_inherited_files()?;
    // If memory runs out, Linux is to kill a task before any program of the user's.
    fs::write("/proc/self/oom_score_adj", "1000")?;
    new_namespaces(confinement.network).map_err(|error| {
        io::Error::other(format!(
            "this user may not make namespaces ({error}); see \"Programs on Linux\" in the manual's page on the sandbox"
        ))
    })?;
    continue_in_child()?;
    let folders = mounts::build_root(confinement)?;
    if !confinement.network {
        start_loopback()?;
    }
    set_limit(RLIMIT_CORE, 0)?;
    set_limit(RLIMIT_FSIZE, confinement.max_file_bytes)?;
    set_limit(RLIMIT_NPROC, MAX_THREADS)?;
    drop_capabilities()?;
    filter::install(confinement.network)?;
    Ok(folders)
}

fn check(status: impl Into<i64>) -> io::Result<()> {
    if status.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn new_namespaces(keeps_network: bool) -> io::Result<()> {
    let network = if keeps_network { 0 } else { CLONE_NEWNET };
    // SAFETY: they take only numbers.
    let (user, group) = unsafe { (geteuid(), getegid()) };
    // SAFETY: likewise.
    check(unsafe {
        unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | network)
    })?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{ID} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{ID} {group} 1"))?;
    let name = b"idlegrid";
    // SAFETY: the name has the length that is stated.
    check(unsafe { sethostname(name.as_ptr().cast(), name.len()) })
}

/// Returns in a child, since only a child is in the new PID namespace. This process waits for it, and exits.
fn continue_in_child() -> io::Result<()> {
    // SAFETY: this process has one thread, so the child may do anything. No call takes a pointer but `waitpid`,
    // which writes `status`.
    unsafe {
        let child = fork();
        check(child)?;
        if child == 0 {
            return check(prctl(PR_SET_PDEATHSIG, SIGKILL as c_ulong));
        }
        let mut status = 0;
        waitpid(child, &mut status, 0);
        _exit((status != 0).into())
    }
}

/// Lets a task's processes reach each other over TCP. The network namespace has no other interface.
fn start_loopback() -> io::Result<()> {
    let socket = std::net::UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: zeros are a valid `ifreq`, and the call only reads it.
    unsafe {
        let mut request: ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as c_char, b'o' as c_char]);
        request.ifr_ifru.ifru_flags = (IFF_UP | IFF_LOOPBACK) as c_short;
        check(ioctl(std::os::fd::AsRawFd::as_raw_fd(&socket), SIOCSIFFLAGS as _, &request))
    }
}

fn drop_capabilities() -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let header = [VERSION_3, 0];
    let empty_sets = [0u32; 6];
    // SAFETY: both arrays have the layout of that version, and `prctl` takes only numbers.
    unsafe {
        check(syscall(SYS_capset, &header, &empty_sets))?;
        // Tasks run as the same user, and could otherwise open this process's memory and pipes through /proc.
        check(prctl(PR_SET_DUMPABLE, 0 as c_ulong))
    }
}
