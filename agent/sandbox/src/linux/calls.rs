//! The system calls that are allowed. Any other fails with `ENOSYS`, which libraries handle
//! gracefully.
//!
//! Landlock does not cover a file's mode, owner or times, nor every kind of socket. So no call that
//! changes those or reaches a peer is allowed.

use std::collections::BTreeMap;
use std::io;

use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// A system call, and optionally a condition `(index, mask, value)` on one argument. A call that is
/// listed several times must meet any one of its conditions.
pub type Allowed = (c_long, Option<(u8, c_int, c_int)>);

const ALL_BITS: c_int = -1;

/// What computing needs: memory, threads, time, and the pipes that are open.
#[rustfmt::skip]
const COMPUTING: &[c_long] = &[
    SYS_read, SYS_readv, SYS_write, SYS_writev, SYS_close, SYS_ppoll, SYS_fstat,
    SYS_brk, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_membarrier,
    SYS_futex, SYS_set_robust_list, SYS_rseq, SYS_sched_yield, SYS_sched_getaffinity, SYS_getcpu,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall,
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday,
    SYS_getpid, SYS_gettid, SYS_getrandom, SYS_getrusage, SYS_exit, SYS_exit_group,
];

/// What compiling and GPUs need as well: files, a process for the linker, and devices.
#[rustfmt::skip]
const BUILDING: &[c_long] = &[
    SYS_openat, SYS_lseek, SYS_pread64, SYS_pwrite64, SYS_getdents64, SYS_getcwd, SYS_chdir,
    SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, SYS_faccessat2, SYS_readlinkat,
    SYS_mkdirat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_ftruncate, SYS_fsync, SYS_fdatasync,
    SYS_flock, SYS_umask, SYS_dup, SYS_dup3, SYS_pipe2, SYS_eventfd2, SYS_memfd_create, SYS_ioctl,
    SYS_mmap, SYS_mlock, SYS_munlock, SYS_msync, SYS_mincore, SYS_mbind, SYS_get_mempolicy,
    SYS_execve, SYS_wait4, SYS_waitid, SYS_set_tid_address, SYS_seccomp,
    SYS_uname, SYS_sysinfo, SYS_times, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getppid,
    SYS_sched_getparam, SYS_sched_getscheduler, SYS_sched_get_priority_min, SYS_sched_get_priority_max,
    // NVIDIA's driver must be able to listen on a local socket, although it never needs a caller.
    SYS_bind, SYS_listen, SYS_setsockopt,
];

/// The legacy forms of the calls in `BUILDING`, which x86-64 still has.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const BUILDING_OLD: &[c_long] = &[
    SYS_open, SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_mkdir, SYS_rmdir, SYS_unlink,
    SYS_rename, SYS_dup2, SYS_pipe, SYS_poll, SYS_fork, SYS_vfork, SYS_arch_prctl, SYS_time,
];
#[cfg(not(target_arch = "x86_64"))]
const BUILDING_OLD: &[c_long] = &[];

/// The calls for a sealed process. It can open no file, process or socket, and map no memory that
/// the limit would not count.
pub fn for_computing() -> Vec<Allowed> {
    let mut allowed: Vec<_> = COMPUTING.iter().map(|&call| (call, None)).collect();
    allowed.extend([
        (SYS_mmap, Some((3, MAP_SHARED | MAP_GROWSDOWN, 0))),
        (SYS_clone, Some((0, CLONE_THREAD, CLONE_THREAD))),
        // For any thread but the caller, `ignore_pinning` makes this do nothing.
        (SYS_sched_setaffinity, None),
        (SYS_tgkill, Some((0, ALL_BITS, std::process::id().cast_signed()))),
    ]);
    allowed
}

pub fn for_building() -> Vec<Allowed> {
    let namespaces = CLONE_NEWNS | CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC;
    let mut allowed = for_computing();
    allowed.extend(BUILDING.iter().chain(BUILDING_OLD).map(|&call| (call, None)));
    allowed.extend([
        (SYS_clone, Some((0, namespaces, 0))),
        (SYS_socket, Some((0, ALL_BITS, AF_UNIX))),
        // Limits may only be read.
        (SYS_prlimit64, Some((2, ALL_BITS, 0))),
    ]);
    let options = [PR_SET_NAME, PR_GET_NAME, PR_SET_NO_NEW_PRIVS, PR_CAPBSET_READ];
    allowed.extend(options.map(|option| (SYS_prctl, Some((0, ALL_BITS, option)))));
    // This leaves out the commands that can have a signal sent to another process.
    let commands =
        [F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_SETLK, F_SETLKW];
    allowed.extend(commands.map(|command| (SYS_fcntl, Some((1, ALL_BITS, command)))));
    allowed
}

/// Makes pinning another thread to some cores succeed, and do nothing. ROCm pins each thread that it
/// starts, and gives up if it cannot. The call cannot be allowed, since a filter cannot tell this
/// process's threads from the user's programs.
pub fn ignore_pinning() -> io::Result<()> {
    install(|| {
        let is_another = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, 0)?;
        let rules = [(SYS_sched_setaffinity, vec![SeccompRule::new(vec![is_another])?])];
        let arch = std::env::consts::ARCH.try_into()?;
        Ok(SeccompFilter::new(rules.into(), SeccompAction::Allow, SeccompAction::Errno(0), arch)?)
    })
}

/// Installs the filter on every thread of this process. That cannot be undone.
pub fn allow_only(allowed: Vec<Allowed>) -> io::Result<()> {
    install(|| {
        let mut rules: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (call, (index, mask, value)) in
            allowed.iter().filter_map(|&(call, test)| Some((call, test?)))
        {
            // Compare all 64 bits of a pointer. For an integer argument, the system reads only the
            // low 32.
            let width = if call == SYS_prlimit64 {
                SeccompCmpArgLen::Qword
            } else {
                SeccompCmpArgLen::Dword
            };
            let masked = SeccompCmpOp::MaskedEq(i64::from(mask).cast_unsigned());
            let condition =
                SeccompCondition::new(index, width, masked, value.cast_unsigned().into())?;
            rules.entry(call).or_default().push(SeccompRule::new(vec![condition])?);
        }
        rules.extend(
            allowed.iter().filter(|(_, test)| test.is_none()).map(|&(call, _)| (call, Vec::new())),
        );
        let refusal = SeccompAction::Errno(ENOSYS as u32);
        let arch = std::env::consts::ARCH.try_into()?;
        Ok(SeccompFilter::new(rules, refusal, SeccompAction::Allow, arch)?)
    })
}

pub fn install(
    filter: impl FnOnce() -> Result<SeccompFilter, seccompiler::Error>,
) -> io::Result<()> {
    filter()
        .and_then(|filter| seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?))
        .map_err(|error| io::Error::other(format!("seccomp: {error}")))
}
