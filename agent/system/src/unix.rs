//! What Linux and macOS do alike.

use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};

pub fn user() -> u32 {
    // SAFETY: it has no arguments, and cannot fail.
    unsafe { libc::geteuid() }
}

pub fn ignores_hangup() -> bool {
    // SAFETY: zeros are a valid `sigaction`. With no new action, the call only writes the present one.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut present);
        present.sa_sigaction == libc::SIG_IGN
    }
}

pub fn take_stdout() -> io::Result<fs::File> {
    let taken = io::stdout().as_fd().try_clone_to_owned()?;
    // SAFETY: it takes only numbers, and standard output stays open.
    if unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(taken.into())
}

/// Converts a count of the clock ticks in which the system measures CPU time.
pub fn ticks(count: u64) -> Duration {
    // SAFETY: it takes no pointer.
    let each_second = unsafe { libc::sysconf(libc::_SC_CLK_TCK) };
    Duration::from_secs(count) / each_second.max(1) as u32
}

/// How far one clock is ahead of another.
pub fn clock_difference(ahead: libc::clockid_t, behind: libc::clockid_t) -> Duration {
    let read = |clock| {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it writes only the `timespec`.
        unsafe { libc::clock_gettime(clock, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    // Take the least of three, since preemption between the two readings would look like a sleep.
    let once = |_| {
        let behind = read(behind);
        read(ahead).saturating_sub(behind)
    };
    (0..3).map(once).min().unwrap_or_default()
}

/// The terminal and the origin of each login.
pub fn login_records() -> Vec<(String, String)> {
    static TABLE: Mutex<()> = Mutex::new(());
    let _mine = TABLE.lock().unwrap_or_else(PoisonError::into_inner);
    let text = |field: &[libc::c_char]| {
        field.iter().take_while(|&&byte| byte != 0).map(|&byte| byte as u8 as char).collect()
    };
    let mut records = Vec::new();
    // SAFETY: the lock keeps other threads from the table, and a record is copied before the next call.
    unsafe {
        libc::setutxent();
        while let Some(record) = libc::getutxent().as_ref() {
            if record.ut_type == libc::USER_PROCESS {
                records.push((text(&record.ut_line), text(&record.ut_host)));
            }
        }
        libc::endutxent();
    }
    records
}

/// Makes a process outlive the terminal.
pub fn detach(command: &mut Command) {
    // SAFETY: `setsid` may be called between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::setsid();
            Ok(())
        });
    }
}

/// Writes a file that the system's manager reads.
pub fn write_entry(path: &Path, contents: &str) -> Result<()> {
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::write(path, contents)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o644))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Removes a file if it exists, and then up to `folders` of its parent folders if they are empty.
pub fn remove_entry(path: &Path, folders: usize) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            return Err(error).with_context(|| format!("cannot remove {}", path.display()));
        }
        _ => {}
    }
    path.ancestors().skip(1).take(folders).try_for_each(fs::remove_dir).ok();
    Ok(())
}

/// Does nothing, since systemd and launchd use only signals and exit codes.
pub struct ServiceHandle;

impl ServiceHandle {
    pub fn start(_: Box<dyn Fn() + Send>) -> Self {
        Self
    }

    pub fn report_clean_exit(self) {}
}

pub fn require_root() -> Result<()> {
    anyhow::ensure!(user() == 0, "only root can set up a service; try sudo");
    Ok(())
}
