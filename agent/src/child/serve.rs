//! The child's side: it does as it is asked, one request at a time.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::sync::{LazyLock, mpsc};
use std::time::Instant;

use anyhow::{Context, Result};
use idlegrid_common::{RoundId, frame};
use idlegrid_kernels::{Device, Input, Session};

use super::{MARK, PROGRAM, Reply, Request, Setup};

/// Call this first in `main`. If this process was started as a child, it does not return.
pub fn serve_if_asked() {
    if std::env::args_os().nth(1).is_none_or(|argument| argument != MARK) {
        LazyLock::force(&PROGRAM);
        return;
    }
    let (sender, requests) = mpsc::channel();
    // Input is read on its own thread, so that the agent's death ends even a launch that hangs.
    std::thread::spawn(move || {
        while read_request().is_ok_and(|request| sender.send(request).is_ok()) {}
        std::process::exit(0);
    });
    std::process::exit(serve(requests).is_err().into());
}

fn read_request() -> Result<Request> {
    let mut head = [0; frame::HEAD_BYTES];
    io::stdin().read_exact(&mut head)?;
    let mut bytes = head.to_vec();
    bytes.resize(frame::length(&head)?, 0);
    io::stdin().read_exact(&mut bytes[frame::HEAD_BYTES..])?;
    Ok(frame::decode(&bytes)?.0)
}

/// Takes the pipe for replies, and sends whatever a driver prints to standard error instead.
#[cfg(unix)]
fn reply_pipe() -> io::Result<impl Write> {
    let pipe = std::fs::File::from(rustix::io::fcntl_dupfd_cloexec(io::stdout(), 0)?);
    rustix::stdio::dup2_stdout(io::stderr())?;
    Ok(pipe)
}

#[cfg(not(unix))]
fn reply_pipe() -> io::Result<impl Write> {
    Ok(io::stdout())
}

fn serve(requests: mpsc::Receiver<Request>) -> Result<()> {
    let mut replies = reply_pipe()?;
    let mut state = State::default();
    for request in requests {
        let outcome = state
            .handle(request)
            .unwrap_or_else(|error| Some((Reply::Failed(format!("{error:#}")), Vec::new())));
        if let Some((reply, payload)) = outcome {
            replies.write_all(&frame::encode(&reply, &payload)?)?;
            replies.flush()?;
        }
    }
    Ok(())
}

#[derive(Default)]
struct State {
    device: Option<Device>,
    sessions: HashMap<RoundId, Session>,
}

impl State {
    fn handle(&mut self, request: Request) -> Result<Option<(Reply, Vec<u8>)>> {
        let began = Instant::now();
        let payload = match request {
            Request::FindDevices => {
                return Ok(Some((Reply::Devices(idlegrid_kernels::find_devices()?), Vec::new())));
            }
            Request::Open(Setup { place, threads, kernel_cache }) => {
                self.device = Some(Device::open(place, threads, kernel_cache)?);
                return Ok(None);
            }
            Request::Unload(of) => {
                self.sessions.remove(&of);
                return Ok(None);
            }
            Request::Load { of, work, inputs } => {
                let inputs = inputs
                    .iter()
                    .map(|path| Input::read(path))
                    .collect::<io::Result<_>>()
                    .context("cannot read an input")?;
                self.sessions.insert(
                    of,
                    self.device.as_mut().context("no device is open")?.load(work, inputs)?,
                );
                Vec::new()
            }
            Request::Launch { of, parts } => {
                self.sessions.get_mut(&of).context("the job is not loaded")?.launch(parts)?
            }
        };
        Ok(Some((Reply::Done { busy: began.elapsed().into() }, payload)))
    }
}
