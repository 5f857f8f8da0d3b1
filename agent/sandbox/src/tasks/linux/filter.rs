//! The system calls that tasks may not make. Programs make too many others to list those.

use std::collections::BTreeMap;
use std::io;

use libc::*;
use seccompiler::{
    SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::system::calls::install as install_filter;

#[rustfmt::skip]
const FORBIDDEN: &[c_long] = &[
    // Reaching into other processes, and making namespaces, which opens much of the kernel to attack. `clone3`
    // hides its flags from a filter, and C libraries fall back on `clone`.
    SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd, SYS_unshare, SYS_setns, SYS_clone3,
    // Parts of the kernel that no namespace separates.
    SYS_keyctl, SYS_add_key, SYS_request_key, SYS_syslog, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd,
    SYS_io_uring_setup,
    // Memory that would be counted for no process.
    SYS_memfd_create, SYS_shmget,
];

pub fn install(has_network: bool) -> io::Result<()> {
    let first_argument =
        |test, value: c_int| SeccompCondition::new(0, SeccompCmpArgLen::Dword, test, value as u64);
    install_filter(|| {
        let mut rules: BTreeMap<_, _> = FORBIDDEN.iter().map(|&call| (call, Vec::new())).collect();
        let new_user = first_argument(SeccompCmpOp::MaskedEq(CLONE_NEWUSER as u64), CLONE_NEWUSER)?;
        rules.insert(SYS_clone, vec![SeccompRule::new(vec![new_user])?]);
        // The PC's network comes with its abstract Unix sockets, such as that of the user's desktop.
        let families =
            [AF_INET, AF_INET6, AF_NETLINK].into_iter().chain((!has_network).then_some(AF_UNIX));
        let other_family = families.map(|family| first_argument(SeccompCmpOp::Ne, family));
        rules.insert(SYS_socket, vec![SeccompRule::new(other_family.collect::<Result<_, _>>()?)?]);
        deny(rules, ENOSYS)
    })?;
    // A new session would get a share of the CPU of its own, whatever its priority. So that call does nothing.
    install_filter(|| deny([(SYS_setsid, Vec::new())].into(), 0))?;
    forbid_x32()
}

fn deny(
    rules: BTreeMap<c_long, Vec<SeccompRule>>,
    error: c_int,
) -> Result<SeccompFilter, seccompiler::Error> {
    let arch = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(error as u32), arch)?)
}

/// x86-64 has every call a second time, under a number with bit 30 set, which the rules above would miss.
fn forbid_x32() -> io::Result<()> {
    let step = |code: u32, skip_if_false, k| seccompiler::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k,
    };
    let program = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JGE | BPF_K, 1, 1 << 30),
        step(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | ENOSYS as u32),
        step(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW),
    ];
    seccompiler::apply_filter(&program)
        .map_err(|error| io::Error::other(format!("seccomp: {error}")))
}
