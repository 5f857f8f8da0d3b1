//! An agent's processes: the compiler, and the [worker](idlegrid_common::task::worker) that runs what it has made.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use idlegrid_common::frame;
use idlegrid_common::task::worker::{Reply, Request};

use crate::program::{self, End, Program};
use crate::wasi::{Console, Stream};

/// What a task prints is sent in pieces of at most this size.
const PIECE_BYTES: usize = 256 << 10;

pub fn compile(module: &Path) -> Result<()> {
    let code = program::compile(&std::fs::read(module)?)?;
    Ok(idlegrid_system::take_stdout()?.write_all(&code)?)
}

/// The pipe to the launcher.
struct Pipe {
    replies: File,
    /// How many bytes the present task has written to standard error.
    logged: u64,
}

impl Console for Rc<RefCell<Pipe>> {
    fn print(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let pipe = &mut *self.borrow_mut();
        if stream == Stream::Stderr {
            pipe.logged += bytes.len() as u64;
            return io::stderr().write_all(bytes);
        }
        let reply = Reply { is_printed: true, ..Reply::default() };
        bytes
            .chunks(PIECE_BYTES)
            .try_for_each(|piece| frame::write(&mut pipe.replies, &reply, piece))
    }

    fn announce_state(&mut self) -> io::Result<()> {
        let reply = Reply { has_saved_state: true, ..Reply::default() };
        frame::write(&mut self.borrow_mut().replies, &reply, &[])
    }
}

pub fn serve(code: &Path, shared: &Path) -> Result<()> {
    let requests = &mut io::stdin().lock();
    let program = Program::load(code, frame::read(requests)?.0, shared)?;
    let replies = idlegrid_system::take_stdout()?;
    let pipe = Rc::new(RefCell::new(Pipe { replies, logged: 0 }));
    while let Ok((Request { number, values, files, inputs }, _)) = frame::read(requests) {
        let own = inputs.iter().filter_map(|input| Some((input, files.get(&input.path)?.clone())));
        let mut ran = program.run(number - 1, &values, own, Box::new(Rc::clone(&pipe)));
        let Pipe { replies, logged } = &mut *pipe.borrow_mut();
        ran.read_files(|piece| frame::write(replies, &Reply::default(), piece))?;
        let (status, problem) = match ran.end {
            End::Exited(status) => (status, None),
            End::Trapped(cause) | End::Stopped(cause) => (1, Some(cause)),
        };
        let logged = std::mem::take(logged);
        let reply = Reply {
            status: Some(status),
            problem,
            logged,
            files: ran.files,
            memory: ran.memory,
            ..Reply::default()
        };
        frame::write(replies, &reply, &[])?;
    }
    Ok(())
}
