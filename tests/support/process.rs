//! Child processes that are stopped when their test ends.

use std::ffi::OsStr;
use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::drivers::Driver;
use super::until;

/// `idlegrid`, unaffected by the developer's own grid.
pub fn idlegrid(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_idlegrid"));
    command.args(arguments).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    command.env("XDG_CONFIG_HOME", concat!(env!("CARGO_TARGET_TMPDIR"), "/no-login"));
    isolate(&mut command).envs(super::s3::KEYS);
    command
}

/// `idlegrid`, with the results of a system call changed. `fault` is in the syntax of `strace -e inject`.
pub fn idlegrid_with_fault(fault: &str, arguments: &[&str]) -> Command {
    let call = fault.split(':').next().unwrap();
    let mut command = Command::new("strace");
    // With -D the process that is started is `idlegrid` itself, so that signals reach it.
    command.args([
        "-Dfqq",
        "-o/dev/null",
        &format!("-etrace={call}"),
        &format!("-einject={fault}"),
    ]);
    isolate(command.arg(env!("CARGO_BIN_EXE_idlegrid")).args(arguments));
    command
}

/// The fault that makes `statfs` give these words at the start of its answer: the file system's type, its
/// block size, and its total, free and available blocks.
pub fn statfs_giving(words: &[u64]) -> String {
    let hex: String = words.iter().map(|word| format!("{:016x}", word.swap_bytes())).collect();
    format!("statfs:poke_exit=@arg2={hex}")
}

/// Hides the developer's own grid, desktop, daemons, drivers and proxy from a program.
pub fn isolate(command: &mut Command) -> &mut Command {
    let is_own = |name: &str| {
        ["IDLEGRID_", "AWS_", "XDG_SESSION", "XDG_RUNTIME", "SSH_"]
            .iter()
            .any(|start| name.starts_with(start))
            || ["DISPLAY", "_PROXY"].iter().any(|end| name.ends_with(end))
    };
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| is_own(&name.to_string_lossy().to_uppercase()))
    {
        command.env_remove(name);
    }
    command.env("IDLEGRID_BLENDER", "none");
    Driver::Pocl
        .alone(command)
        .env("POCL_CACHE_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/pocl"));
    command.envs(
        ["SESSION", "SYSTEM"].map(|bus| (format!("DBUS_{bus}_BUS_ADDRESS"), "unix:path=/absent")),
    )
}

/// The same command, which heeds SIGHUP even if the tests run under `nohup`.
pub fn heeding_hangup(command: &Command) -> Command {
    let mut wrapped = Command::new("env");
    wrapped.arg("--default-signal=HUP").arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => wrapped.env(name, value),
            None => wrapped.env_remove(name),
        };
    }
    if let Some(folder) = command.get_current_dir() {
        wrapped.current_dir(folder);
    }
    wrapped
}

pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    may_panic: bool,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::reading(command, Stdio::null())
    }

    pub fn reading(command: &mut Command, input: impl Into<Stdio>) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let child = command
            .stdin(input)
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")),
            stdout,
            stderr,
            may_panic: false,
        }
    }

    /// Runs a command to its end, which must have this exit code.
    #[track_caller]
    pub fn ends_with(command: &mut Command, code: i32) -> Self {
        let mut process = Self::start(command);
        assert_eq!(process.wait().code(), Some(code), "{command:?}");
        process
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    /// Parses the last line of standard output as JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(self.stdout().lines().last().unwrap()).unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        until(&format!("the log says {text:?}"), || self.log().contains(text).then_some(()));
    }

    /// Waits for the process to panic, and keeps that panic from failing the test.
    #[track_caller]
    pub fn expect_panic(&mut self) {
        self.wait_for_log("panicked");
        self.may_panic = true;
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn wait(&mut self) -> ExitStatus {
        until("the process ends", || self.child.try_wait().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn end(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The process's peak resident memory, in bytes.
    pub fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        kib.parse::<u64>().unwrap() << 10
    }

    /// The processes that it has started.
    pub fn children(&self) -> Vec<Pid> {
        let pids = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?));
        pids.filter(|&pid| parent_of_living(pid) == Some(self.child.id())).collect()
    }
}

/// The id of a process's parent, or `None` if the process has ended.
pub fn parent_of_living(pid: Pid) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z").and_then(|_| fields.next()?.parse().ok())
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("--- the log of process {}\n{}", self.child.id(), self.log());
        } else {
            assert!(self.may_panic || !self.log().contains("panicked"), "{}", self.log());
        }
    }
}
