//! Runs one task after another: fills its folder, starts its program, and sends what it has made.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use glob::{MatchOptions, Pattern};
use idlegrid_common::task::template::{Template, Word};
use idlegrid_common::task::{Ending, MAX_RETURNED_FILES, Outcome, ReturnedFile, is_plain_path};

use super::Launcher;
use super::control::Ended;
use super::folder::{self, Placed};
use super::output::{PIECE_BYTES, Printed, Reader, Stream};
use crate::executor::task::messages::{Reply, Task};

/// Where programs are looked for in the sandbox.
const PATH: &str = "/usr/local/bin:/opt/homebrew/bin:/usr/bin:/bin";
/// The variables by which numeric libraries are told how many threads to start.
const THREAD_VARIABLES: [&str; 5] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "IDLEGRID_CORES",
];
/// What the system prints when it cannot load a program.
const LOADER_ERRORS: [&str; 4] = [
    "error while loading shared libraries",
    "not found (required by",
    "/usr/bin/env: ",
    "Library not loaded",
];
/// The most of a script's first line that the system reads.
const SHEBANG_BYTES: u64 = 256;
/// The statuses of a Windows program that lacks a library or one of its functions, or is for another processor.
const WINDOWS_LOADER_STATUSES: [u32; 3] = [0xC000_0135, 0xC000_0139, 0xC000_007B];
/// Without the sandbox, a process can leave its task and keep the task's pipes open. They are read for this long.
const ESCAPED_PROCESS_WAIT: Duration = Duration::from_secs(10);

pub struct Runner {
    launcher: Arc<Launcher>,
    template: Template,
    returns: Vec<Word>,
    stdout: Reader,
    stderr: Reader,
    /// The last program that was looked up, and where it is.
    found: Option<(String, PathBuf)>,
    /// Whether a task has got as far as running its program's own code.
    has_program_run: bool,
}

impl Runner {
    pub fn new(launcher: Arc<Launcher>) -> io::Result<Self> {
        let command = &launcher.setup.command;
        Ok(Self {
            template: Template::parse(&command.words, &command.columns),
            returns: command.returns.iter().map(|it| Word::parse(it, &command.columns)).collect(),
            stdout: Reader::start(&launcher, Stream::Stdout)?,
            stderr: Reader::start(&launcher, Stream::Stderr)?,
            found: None,
            has_program_run: false,
            launcher,
        })
    }

    /// Runs a task, and sends its last reply.
    pub fn run(&mut self, task: &Task) {
        let (reply, payload) = self
            .try_to_run(task)
            .unwrap_or_else(|error| (Reply::Failed(format!("{error:#}")), Vec::new()));
        self.launcher.replies.send(&reply, &payload);
        // This is done while the agent reads the reply. If it fails, the next task finds out.
        self.empty_folders().ok();
    }

    fn empty_folders(&self) -> io::Result<()> {
        folder::empty(&self.launcher.folders.temporary)?;
        folder::empty(&self.launcher.folders.task)
    }

    fn try_to_run(&mut self, task: &Task) -> Result<(Reply, Vec<u8>)> {
        let placed = self.place_inputs(task).context("cannot put the task's files in place")?;
        let arguments = self.template.expand(&task.values, task.position);
        let program = arguments.first().context("the task has no program")?;
        // If each task names its own program, one that cannot run says nothing about this PC.
        let is_same_for_all = !self.template.words()[0].has_placeholder();
        let started = self
            .command(&arguments)
            .and_then(|mut it| self.launcher.control.spawn(&mut it, task.position));
        let mut child = match started {
            Ok(child) => child,
            Err(error)
                if is_same_for_all && !self.has_program_run && is_about_the_program(&error) =>
            {
                return Ok((Reply::CannotRun(self.explain(program, &error)), Vec::new()));
            }
            Err(error) => {
                let outcome = Outcome::stopped(format!(
                    "could not be started: {}",
                    self.explain(program, &error)
                ));
                return Ok((Reply::Ended(outcome), Vec::new()));
            }
        };
        self.stdout.read(child.stdout.take().context("the task has no pipe")?);
        self.stderr.read(child.stderr.take().context("the task has no pipe")?);
        let Ended { exit, time, cause } = self.launcher.control.wait(child)?;
        let mut printed = self.finish_reading()?;

        let ending = cause
            .or(self.launcher.output.excess(printed.bytes()))
            .map_or(ending_of(exit.status), Ending::Stopped);
        let mut outcome = Outcome {
            ending,
            time: time.into(),
            memory: exit.peak_memory,
            log: printed.log(),
            ..Outcome::default()
        };
        if is_same_for_all
            && !self.has_program_run
            && let Some(cause) = loader_error(program, &self.find(program)?, &outcome, &printed)
        {
            return Ok((
                Reply::CannotRun(format!("`{program}` cannot be loaded: {cause}")),
                Vec::new(),
            ));
        }
        self.has_program_run = true;
        if !matches!(outcome.ending, Ending::Stopped(_)) {
            outcome.stdout = printed.stdout_bytes;
        }
        if outcome.ending.is_success()
            && let Err(error) = self.return_files(task, &placed, &mut outcome, &mut printed)
        {
            outcome = Outcome {
                ending: Ending::Stopped(format!("{error:#}")),
                stdout: 0,
                files: Vec::new(),
                ..outcome
            };
        }
        Ok((Reply::Ended(outcome), printed.unsent))
    }

    fn place_inputs(&self, task: &Task) -> io::Result<Placed> {
        let Launcher { folders, setup, .. } = &*self.launcher;
        if fs::read_dir(&folders.task)?.next().is_some() {
            self.empty_folders()?;
        }
        let mut placed = Placed::default();
        for (index, file) in task.files.iter().enumerate() {
            placed.add_copy(
                &folders.own_inputs.join(index.to_string()),
                folders.task.join(&file.path),
                file,
            )?;
        }
        placed.add_shared(&folders.task, &folders.shared_inputs, &setup.files)?;
        for path in &setup.folders {
            fs::create_dir_all(folders.task.join(path))?;
        }
        Ok(placed)
    }

    fn command(&mut self, arguments: &[String]) -> io::Result<Command> {
        let mut command = Command::new(self.find(&arguments[0])?);
        let Launcher { folders, setup, is_sandboxed, .. } = &*self.launcher;
        #[cfg(unix)]
        std::os::unix::process::CommandExt::arg0(&mut command, &arguments[0]);
        command.args(&arguments[1..]).current_dir(&folders.task);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.envs(["HOME", "TMPDIR", "TEMP", "TMP"].map(|name| (name, &folders.temporary)));
        command.envs(THREAD_VARIABLES.map(|name| (name, setup.cores.to_string())));
        if cfg!(unix) {
            command.envs(
                [("LANG", "C.UTF-8")].into_iter().chain(is_sandboxed.then_some(("PATH", PATH))),
            );
        }
        // Python would otherwise leave compiled modules among the files that are returned.
        command.env("PYTHONDONTWRITEBYTECODE", "1");
        command.envs(&setup.command.environment);
        Ok(command)
    }

    /// The whole path of a program: one in the task's folder, or one that is installed.
    fn find(&mut self, name: &str) -> io::Result<PathBuf> {
        if name.contains('/') || cfg!(windows) && name.contains('\\') {
            return Ok(self.launcher.folders.task.join(name));
        } else if let Some((_, path)) = self.found.as_ref().filter(|(known, _)| known == name) {
            return Ok(path.clone());
        } else if cfg!(windows) {
            return Ok(name.into());
        }
        let own = self.launcher.setup.command.environment.get("PATH").map(Into::into);
        let usual = || {
            if self.launcher.is_sandboxed {
                PATH.into()
            } else {
                std::env::var_os("PATH").unwrap_or_default()
            }
        };
        let is_program = |path: &PathBuf| {
            path.metadata().is_ok_and(|it| it.is_file() && folder::is_executable(&it))
        };
        let search = own.unwrap_or_else(usual);
        let mut candidates =
            std::env::split_paths(&search).map(|it| self.launcher.folders.task.join(it).join(name));
        let path = candidates.find(is_program).ok_or(io::ErrorKind::NotFound)?;
        self.found = Some((name.into(), path.clone()));
        Ok(path)
    }

    /// Why a program could not be started.
    fn explain(&self, program: &str, error: &io::Error) -> String {
        let is_sent = self.launcher.folders.task.join(program).is_file();
        match error.kind() {
            io::ErrorKind::NotFound if is_sent && !program.contains('/') => {
                format!(
                    "there is no command `{program}`; to run the file of that name, write ./{program}"
                )
            }
            io::ErrorKind::NotFound if is_sent => format!(
                "`{program}` needs an interpreter or a loader that is missing; a script's first line must name one, \
                 and must not end as on Windows"
            ),
            io::ErrorKind::NotFound => format!("there is no command `{program}`"),
            _ if is_about_the_program(error) => format!(
                "`{program}` is no program for {}, nor a script that starts with #!",
                idlegrid_common::task::platform()
            ),
            _ => format!("`{program}`: {error}"),
        }
    }

    /// Waits until both pipes have been read to their ends.
    fn finish_reading(&mut self) -> io::Result<Printed> {
        for (reader, stream) in
            [(&mut self.stdout, Stream::Stdout), (&mut self.stderr, Stream::Stderr)]
        {
            let patience =
                if self.launcher.is_sandboxed { Duration::MAX } else { ESCAPED_PROCESS_WAIT };
            if reader.ended.recv_timeout(patience).is_err() {
                *reader = Reader::start(&self.launcher, stream)?;
            }
        }
        Ok(self.launcher.output.take())
    }

    /// Lists the files that the task has made or changed, and sends them after its standard output. An error is in
    /// words that follow "the task".
    fn return_files(
        &self,
        task: &Task,
        placed: &Placed,
        outcome: &mut Outcome,
        printed: &mut Printed,
    ) -> Result<()> {
        let root = &self.launcher.folders.task;
        let patterns = self.patterns(task);
        let checkpoint =
            self.launcher.setup.command.checkpoint.as_ref().map(|name| root.join(name));
        let mut made = Vec::new();
        let mut collect = |path: PathBuf, metadata: fs::Metadata| {
            // A checkpoint that was put back is the task's own work too.
            let is_made =
                !placed.has_unchanged(&path, &metadata) || checkpoint.as_ref() == Some(&path);
            made.extend(is_made.then_some((path, metadata)));
            Ok(())
        };
        folder::walk(root, &mut collect).context("left files that cannot be read")?;
        made.sort_by(|a, b| a.0.cmp(&b.0));
        for (path, metadata) in made {
            let relative = path.strip_prefix(root)?;
            let name = relative.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
            if !self.is_returned(&name, &patterns) {
                continue;
            } else if !metadata.is_file() {
                if outcome.log.len() < 2 * idlegrid_common::task::MAX_LOG_BYTES {
                    outcome.log += &format!(
                        "idlegrid: {name:?} is a link or a special file, and is not returned\n"
                    );
                }
                continue;
            }
            ensure!(
                relative.to_str().is_some() && is_plain_path(&name),
                "made {name:?}, whose name is not UTF-8 or is too long"
            );
            ensure!(
                outcome.files.len() < MAX_RETURNED_FILES,
                "made over {MAX_RETURNED_FILES} files; put them in an archive"
            );
            outcome.files.push(ReturnedFile {
                path: name,
                bytes: metadata.len(),
                executable: folder::is_executable(&metadata),
            });
        }
        if let Some(cause) = self.launcher.output.excess(outcome.output_bytes()) {
            bail!(cause);
        }
        for file in &outcome.files {
            let sent = self.send_file(&root.join(&file.path), file.bytes, &mut printed.unsent);
            sent.with_context(|| format!("made {:?}, which cannot be read", file.path))?;
        }
        Ok(())
    }

    fn patterns(&self, task: &Task) -> Vec<Pattern> {
        if self.returns.is_empty() {
            return Vec::new();
        }
        let values: Vec<_> = task.values.iter().map(|value| Pattern::escape(value)).collect();
        let pattern = |word: &Word| {
            let text = word.expand(&values, task.position);
            let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
            Pattern::new(&parts.join("/")).ok()
        };
        self.returns.iter().filter_map(pattern).collect()
    }

    /// A pattern matches a file's path, or a folder above it. One with no `/` also matches a name at any depth.
    fn is_returned(&self, path: &str, patterns: &[Pattern]) -> bool {
        if self.returns.is_empty() {
            return true;
        }
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let folders = path.match_indices('/').map(|(slash, _)| &path[..slash]);
        let mut candidates = folders.chain([path]).chain(path.rsplit('/').next());
        candidates.any(|candidate| {
            patterns.iter().any(|pattern| pattern.matches_with(candidate, options))
        })
    }

    /// Adds a file to `unsent`, and sends that whenever it is large.
    fn send_file(&self, path: &Path, bytes: u64, unsent: &mut Vec<u8>) -> io::Result<()> {
        let mut file = File::open(path)?.take(bytes);
        while file.limit() > 0 {
            if (&mut file).take(PIECE_BYTES as u64).read_to_end(unsent)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            } else if unsent.len() >= PIECE_BYTES {
                self.launcher.control.wait_until_thawed();
                self.launcher.replies.send(&Reply::Output, unsent);
                unsent.clear();
            }
        }
        Ok(())
    }
}

/// Whether starting a program failed because it is missing, or is for another system.
fn is_about_the_program(error: &io::Error) -> bool {
    // ENOEXEC; or ERROR_BAD_EXE_FORMAT and ERROR_EXE_MACHINE_TYPE_MISMATCH.
    let wrong_formats: &[i32] = if cfg!(windows) { &[193, 216] } else { &[8] };
    error.kind() == io::ErrorKind::NotFound
        || error.raw_os_error().is_some_and(|code| wrong_formats.contains(&code))
}

fn ending_of(status: ExitStatus) -> Ending {
    #[cfg(unix)]
    match std::os::unix::process::ExitStatusExt::signal(&status) {
        Some(signal) if signal == rustix::process::Signal::XFSZ.as_raw() => {
            return Ending::Stopped("wrote a file that is too large for its host's disk".into());
        }
        Some(signal) => return Ending::Signalled(signal),
        None => {}
    }
    Ending::Exited(status.code().unwrap_or(-1))
}

/// What the system said, if a task ended before its program's own code began.
fn loader_error(
    program: &str,
    path: &Path,
    outcome: &Outcome,
    printed: &Printed,
) -> Option<String> {
    let first_line = outcome.log.lines().next().unwrap_or_default();
    match outcome.ending {
        Ending::Exited(status)
            if cfg!(windows) && WINDOWS_LOADER_STATUSES.contains(&status.cast_unsigned()) =>
        {
            Some(format!("a library that it needs is missing (status {status:#X})"))
        }
        Ending::Exited(1 | 127) | Ending::Signalled(6) if printed.stdout_bytes == 0 => {
            // The same message about another program, which this one has started, may be the fault of one item.
            let mut start = Vec::new();
            File::open(path).and_then(|file| file.take(SHEBANG_BYTES).read_to_end(&mut start)).ok();
            let shebang =
                start.strip_prefix(b"#!").and_then(|rest| rest.split(|&byte| byte == b'\n').next());
            let shebang = String::from_utf8_lossy(shebang.unwrap_or_default());
            let mut own = [program].into_iter().chain(shebang.split_whitespace());
            let is_own = own.any(|name| first_line.starts_with(&format!("{name}: ")))
                || first_line.starts_with("dyld");
            (is_own && LOADER_ERRORS.iter().any(|it| first_line.contains(it)))
                .then(|| first_line.into())
        }
        _ => None,
    }
}
