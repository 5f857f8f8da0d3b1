//! Runs one task after another: fills its folder, starts its program or calls its worker, and sends its outcome.

use std::process::{Child, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use idlegrid_common::task::template::Template;
use idlegrid_common::task::{Ending, Outcome, blender};

use super::control::Ran;
use super::folder::{self, Placed};
use super::output::{Printed, Reader, Stream};
use super::program::{Programs, is_about_the_program};
use super::worker::Worker;
use super::{Launcher, checkpoint, returned};
use crate::executor::task::messages::{Reply, Task};
use crate::executor::task::wasi;

/// Without the sandbox, a process can leave its task and keep the task's pipes open. They are read for this long.
const ESCAPED_PROCESS_WAIT: Duration = Duration::from_secs(10);

pub struct Runner {
    launcher: Arc<Launcher>,
    template: Template,
    programs: Programs,
    stdout: Reader,
    stderr: Reader,
    /// The job's worker, while it lives.
    worker: Option<Worker>,
    /// Whether a task has got as far as running its program's own code.
    has_program_run: bool,
}

impl Runner {
    pub fn new(launcher: Arc<Launcher>) -> io::Result<Self> {
        Ok(Self {
            template: launcher.setup.command.template(),
            programs: Programs::new(Arc::clone(&launcher)),
            stdout: Reader::start(&launcher, Stream::Stdout)?,
            stderr: Reader::start(&launcher, Stream::Stderr)?,
            worker: None,
            has_program_run: false,
            launcher,
        })
    }

    /// Runs a task, and sends its last reply.
    pub fn run(&mut self, task: &Task) {
        // A worker that has died between two tasks is no fault of this one.
        let has_died = self.worker.is_some() && self.launcher.control.clear_up_after_worker();
        // A task with checkpoints starts with an empty folder, and so with a new worker.
        let has_checkpoints = self.launcher.setup.command.checkpoint.is_some();
        if let Some(worker) = self.worker.take_if(|_| has_died || has_checkpoints) {
            self.wait(worker.into_process()).ok();
        }
        let ran = match self.worker.take() {
            Some(worker) => {
                self.launcher.control.begin(task.position);
                self.call(worker, task)
                    .map(|(outcome, printed)| (Reply::Ended(outcome), printed.unsent))
            }
            None => self.start_and_run(task),
        };
        let (reply, payload) =
            ran.unwrap_or_else(|error| (Reply::Failed(format!("{error:#}")), Vec::new()));
        self.launcher.replies.send(&reply, &payload);
        // This is done while the agent reads the reply. If it fails, the next task finds out.
        if self.worker.is_none() {
            self.empty_folders().ok();
        }
    }

    fn empty_folders(&self) -> io::Result<()> {
        folder::empty(&self.launcher.folders.temporary)?;
        folder::empty(&self.launcher.folders.task)
    }

    fn start_and_run(&mut self, task: &Task) -> Result<(Reply, Vec<u8>)> {
        let launcher = Arc::clone(&self.launcher);
        let command = &launcher.setup.command;
        let stopped = |cause| {
            launcher.output.take();
            Ok((Reply::Ended(Outcome::stopped(cause)), Vec::new()))
        };
        self.place_inputs(task).context("cannot put the task's files in place")?;
        if let Err(error) = checkpoint::prepare(&launcher, task) {
            return stopped(format!("could not start from its checkpoint: {error}"));
        }
        let stdin = match self.stdin(task) {
            Ok(stdin) => stdin,
            Err(path) => return stopped(format!("has no file {path:?} for its standard input")),
        };
        let arguments = match command.is_worker {
            true if command.wasi.is_some() => wasi::worker_arguments(&launcher.folders)?,
            true => command.words.clone(),
            false => self.template.expand(&task.values, task.position),
        };
        let program = arguments.first().context("the task has no program")?;
        // If each task names its own program, one that cannot run says nothing about this PC.
        let is_untried = self.template.has_fixed_program() && !self.has_program_run;
        let mut child = match self.spawn(&arguments, stdin, task.position) {
            Ok(child) => child,
            Err(error) if is_untried && is_about_the_program(&error) => {
                return Ok((Reply::CannotRun(self.programs.explain(program, &error)), Vec::new()));
            }
            Err(error) => {
                return stopped(format!(
                    "could not be started: {}",
                    self.programs.explain(program, &error)
                ));
            }
        };
        self.stderr.read(child.stderr.take().context("the task has no pipe")?);
        let (mut outcome, mut printed) = if command.is_worker {
            let mut worker = Worker::new(child)?;
            if command.wasi.is_some() {
                worker.send_setup(&wasi::job(&launcher.setup));
            }
            if command.blender.is_some() && !worker.await_greeting(blender::GREETING) {
                let (Outcome { ending, log, .. }, _) = self.wait(worker.into_process())?;
                let said = log.lines().last().unwrap_or_default();
                return Ok((
                    Reply::CannotRun(format!("Blender {ending} as it started: {said}")),
                    Vec::new(),
                ));
            }
            self.call(worker, task)?
        } else {
            self.stdout.read(child.stdout.take().context("the task has no pipe")?);
            self.wait(child)?
        };
        if is_untried && let Some(cause) = self.programs.loader_error(program, &outcome, &printed) {
            return Ok((
                Reply::CannotRun(format!("`{program}` cannot be loaded: {cause}")),
                Vec::new(),
            ));
        }
        self.has_program_run = true;
        if outcome.ending.is_success()
            && !command.is_worker
            && let Err(error) = returned::send(&launcher, task, &mut outcome, &mut printed)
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

    fn place_inputs(&self, task: &Task) -> io::Result<()> {
        let Launcher { folders, setup, .. } = &*self.launcher;
        // A module's folder is in its worker's memory, and only its checkpoint is written to disk.
        let is_module = setup.command.wasi.is_some();
        let uses_disk = !is_module || setup.command.checkpoint.is_some();
        if uses_disk && fs::read_dir(&folders.task)?.next().is_some() {
            self.empty_folders()?;
        }
        if is_module {
            return Ok(());
        }
        let mut placed = Placed::default();
        // A worker reads a task's own files where they are.
        for (index, file) in task.files.iter().enumerate().filter(|_| !setup.command.is_worker) {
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
        *self.launcher.placed() = placed;
        Ok(())
    }

    /// The error is the name of a file that cannot be read.
    fn stdin(&self, task: &Task) -> Result<Stdio, String> {
        let open = |name: &str| {
            let path = self.launcher.folders.task.join(name);
            path.is_file().then(|| fs::File::open(path).ok()).flatten()
        };
        match self.template.stdin(&task.values, task.position) {
            _ if self.launcher.setup.command.is_worker => Ok(Stdio::piped()),
            Some(name) => open(&name).map(Stdio::from).ok_or(name),
            None => Ok(Stdio::null()),
        }
    }

    fn spawn(&mut self, arguments: &[String], stdin: Stdio, position: u64) -> io::Result<Child> {
        self.launcher.control.spawn(self.programs.command(arguments)?.stdin(stdin), position)
    }

    /// Has a worker run a task, and keeps the worker if it survives that.
    fn call(&mut self, mut worker: Worker, task: &Task) -> Result<(Outcome, Printed)> {
        if let Some((ending, files)) = worker.call(&self.launcher, task)
            && let Some(ran) = self.launcher.control.end_unless_killed()
        {
            self.worker = Some(worker);
            let (mut outcome, printed) = self.outcome(ending, ran);
            if matches!(outcome.ending, Ending::Exited(_)) {
                outcome.stdout -= files.iter().map(|file| file.bytes).sum::<u64>();
                outcome.files = files;
            }
            return Ok((outcome, printed));
        }
        let (mut outcome, printed) = self.wait(worker.into_process())?;
        // What it has sent so far is no whole answer.
        outcome.stdout = 0;
        if outcome.ending.is_success() {
            outcome.ending = Ending::Stopped("exited with status 0 before it had answered".into());
        }
        Ok((outcome, printed))
    }

    /// Waits until a program has ended, and its pipes have been read to their ends.
    fn wait(&mut self, child: Child) -> io::Result<(Outcome, Printed)> {
        let (status, ran) = self.launcher.control.wait(child)?;
        let patience =
            if self.launcher.is_sandboxed { Duration::MAX } else { ESCAPED_PROCESS_WAIT };
        let stdout =
            (!self.launcher.setup.command.is_worker).then_some((&mut self.stdout, Stream::Stdout));
        for (reader, stream) in stdout.into_iter().chain([(&mut self.stderr, Stream::Stderr)]) {
            if reader.ended.recv_timeout(patience).is_err() {
                *reader = Reader::start(&self.launcher, stream)?;
            }
        }
        Ok(self.outcome(ending_of(status), ran))
    }

    fn outcome(&self, ending: Ending, Ran { time, peak_memory, cause }: Ran) -> (Outcome, Printed) {
        let mut printed = self.launcher.output.take();
        let ending =
            cause.or(self.launcher.output.excess(printed.bytes())).map_or(ending, Ending::Stopped);
        let outcome = Outcome {
            stdout: if matches!(ending, Ending::Stopped(_)) { 0 } else { printed.stdout_bytes },
            ending,
            time: time.into(),
            memory: peak_memory,
            log: printed.log(),
            ..Outcome::default()
        };
        (outcome, printed)
    }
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
