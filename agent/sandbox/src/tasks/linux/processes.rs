//! What a task's processes use, from /proc.

use std::fs;
use std::time::Duration;

use crate::tasks::Usage;

/// The unit of CPU times in /proc, on every processor that is supported.
const TICK: Duration = Duration::from_millis(10);

/// The usage of a process group, or with `None` of every other process that can be seen.
pub fn usage(group: Option<i32>, memory_limit: u64) -> Usage {
    // SAFETY: it takes only a number.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.cast_unsigned();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut usage = Usage::default();
    let mut members = Vec::new();
    for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()) {
        let Some(Stat { process_group, ticks, pages }) = Stat::read(pid) else { continue };
        let is_own = pid == std::process::id();
        let is_member =
            !is_own && group.is_none_or(|group| group != 0 && process_group == group as u64);
        if is_own || is_member {
            usage.cpu += TICK * ticks as u32;
        }
        if is_member {
            usage.memory += pages * page_bytes;
            members.push(pid);
        }
    }
    usage.processes = members.len() as u64;
    // Forked workers share most of their pages. Finding out how many takes long, so it is done only if it matters.
    if usage.memory > memory_limit && members.len() > 1 {
        let shares = members.iter().map(|&pid| {
            proportional_memory(pid).or_else(|| Some(Stat::read(pid)?.pages * page_bytes))
        });
        usage.memory = shares.flatten().sum();
    }
    usage
}

struct Stat {
    process_group: u64,
    /// The CPU time of the process, and of the children that it has waited for.
    ticks: u64,
    /// Its resident pages.
    pages: u64,
}

impl Stat {
    fn read(pid: u32) -> Option<Self> {
        let text = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The second field is the process's name, which may have any bytes.
        let after_name = &text[text.iter().rposition(|&byte| byte == b')')? + 1..];
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        // The numbers are those of proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            process_group: field(5)?,
            ticks: (14..=17).map(field).sum::<Option<_>>()?,
            pages: field(24)?,
        })
    }
}

/// A process's memory, with each shared page divided among those who share it.
fn proportional_memory(pid: u32) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    let kib: u64 = text.split_once("\nPss:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kib << 10)
}
