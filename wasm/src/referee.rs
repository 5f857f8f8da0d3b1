//! The server's child process, which runs single tasks so that hosts' results can be judged and paid for.

use std::cell::RefCell;
use std::fs;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc;

use anyhow::Result;
use idlegrid_common::protocol::MAX_SLOTS;
use idlegrid_common::task::wasi::{Build, Job, RefereeResult, RefereeStart, RefereeTask};
use idlegrid_common::task::{Ending, Fingerprint};
use idlegrid_common::{Digest, frame};
use idlegrid_sandbox::tasks::{Confinement, Folders};

use crate::program::{End, Program};
use crate::wasi::{Console, Stream};

/// Takes a task's output, and stops the task once that is too much.
struct Tally {
    output: blake3::Hasher,
    /// Its log counts too, as on a host. `None` once it has given too much.
    room: Option<u64>,
}

impl Console for Rc<RefCell<Tally>> {
    fn print(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let tally = &mut *self.borrow_mut();
        if stream == Stream::Stdout {
            tally.output.update(bytes);
        }
        tally.room = tally.room.and_then(|room| room.checked_sub(bytes.len() as u64));
        tally.room.map(drop).ok_or(io::ErrorKind::FileTooLarge.into())
    }
}

pub fn serve(start: &str) -> Result<()> {
    let RefereeStart { folder, is_sandboxed, build } = serde_json::from_str(start)?;
    let shared = if is_sandboxed {
        enter_sandbox(&folder, build)?.shared_inputs
    } else {
        folder.join("shared")
    };
    let mut replies = idlegrid_system::take_stdout()?;
    frame::write(&mut replies, &true, &[])?;
    let (job, _): (Job, _) = frame::read(&mut io::stdin())?;
    let (sender, tasks) = mpsc::channel();
    // A task may never end, so another thread notices that the server has gone.
    std::thread::Builder::new().spawn(move || {
        while frame::read(&mut io::stdin()).is_ok_and(|(task, _)| sender.send(task).is_ok()) {}
        std::process::exit(0);
    })?;
    crate::with_large_stack(move || {
        let max_output = job.command.max_output;
        let program = Program::compile(build, job, &shared)?;
        frame::write(&mut replies, &true, &[])?;
        for task in tasks {
            frame::write(&mut replies, &run(&program, &task, &shared, max_output)?, &[])?;
        }
        Ok(())
    })
}

fn enter_sandbox(folder: &Path, build: Build) -> io::Result<Folders> {
    let [task, temporary, shared_inputs, own_inputs] =
        ["task", "tmp", "shared", "inputs"].map(|name| folder.join(name));
    [&task, &temporary, &own_inputs].into_iter().try_for_each(fs::create_dir_all)?;
    let slot = match build {
        Build::Plain => MAX_SLOTS + 1,
        Build::TrapsOnNan => MAX_SLOTS + 2,
        Build::Metered(_) => MAX_SLOTS + 3,
    };
    idlegrid_sandbox::tasks::enter(&Confinement {
        folders: Folders { task, temporary, shared_inputs, own_inputs, runtime: None },
        slot,
        network: false,
        gpu: false,
        host_folders: Vec::new(),
        max_file_bytes: 0,
    })
}

fn run(
    program: &Program,
    task: &RefereeTask,
    shared: &Path,
    max_output: u64,
) -> io::Result<RefereeResult> {
    let mut tally =
        Rc::new(RefCell::new(Tally { output: blake3::Hasher::new(), room: Some(max_output) }));
    let own = task.item.files.iter().map(|file| (file, shared.join(file.digest.to_string())));
    let mut ran = program.run(task.position, &task.item.values, own, Box::new(Rc::clone(&tally)));
    let read = ran.read_files(|piece| tally.print(Stream::Stdout, piece));
    let ending = match ran.end {
        _ if tally.borrow().room.is_none() => Some(Ending::Stopped("gave too much output".into())),
        End::Exited(status) => read.map(|()| Some(Ending::Exited(status)))?,
        End::Trapped(cause) => Some(Ending::Stopped(cause)),
        End::Stopped(_) => None,
    };
    let output = Digest(tally.borrow().output.finalize());
    let fingerprint = ending.map(|ending| Fingerprint { ending, files: ran.files, output });
    Ok(RefereeResult { fingerprint, instructions: ran.instructions, memory: ran.memory })
}
