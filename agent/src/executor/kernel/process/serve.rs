//! The kernel process's side: it handles one request at a time.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use idlegrid_common::{JobId, frame};
use idlegrid_kernels::{Device, Input, Session};

use super::command::{CHILD_FLAG, LOWEST_PRIORITY_FLAG};
use super::messages::Envelope;
use super::{DeviceSetup, Reply, Request};

/// If this process was started as a kernel process, it serves requests
/// and never returns.
pub fn serve_if_kernel_process() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|argument| argument != CHILD_FLAG) {
        return;
    }
    let arguments: Vec<_> = arguments.collect();
    if arguments.iter().any(|argument| argument == LOWEST_PRIORITY_FLAG) {
        idlegrid_system::lower_kernels();
    }
    let memory = arguments.iter().find_map(|limit| limit.to_str()?.parse().ok());
    std::process::exit(serve(memory).is_err().into());
}

fn serve(memory: Option<u64>) -> Result<()> {
    let entered = memory.map(idlegrid_sandbox::enter).transpose();
    // Whatever a driver prints must not get among the replies.
    let mut replies = idlegrid_system::take_stdout()?;
    let mut reply = |reply: &Reply, payload: &[u8]| {
        replies.write_all(&frame::head(reply, payload.len())?)?;
        replies.write_all(payload)?;
        anyhow::Ok(replies.flush()?)
    };
    if let Err(error) = entered {
        return reply(&Reply::Failed(format!("the sandbox cannot be set up: {error}")), &[]);
    }
    let (sender, requests) = mpsc::channel();
    // Input is read on its own thread, so that the agent's death ends even a launch that hangs.
    std::thread::Builder::new().spawn(move || {
        while read_request().is_ok_and(|request| sender.send(request).is_ok()) {}
        std::process::exit(0);
    })?;
    let mut state = State { is_sandboxed: memory.is_some(), ..State::default() };
    for (request, files) in requests {
        match files.context("cannot hold an input").and_then(|files| state.handle(request, files)) {
            Ok(Some((answer, payload))) => reply(&answer, payload)?,
            Ok(None) => {}
            Err(error) => reply(&Reply::Failed(format!("{error:#}")), &[])?,
        }
    }
    Ok(())
}

/// Reads a request and its files. The inner error means that there was no memory for the files.
fn read_request() -> Result<(Request, io::Result<Vec<Input>>)> {
    let mut pipe = io::stdin().lock();
    let mut head = [0; frame::HEAD_BYTES];
    pipe.read_exact(&mut head)?;
    let mut bytes = head.to_vec();
    bytes.resize(frame::length(&head)?, 0);
    pipe.read_exact(&mut bytes[frame::HEAD_BYTES..])?;
    let ((request, lengths), _): (Envelope, _) = frame::decode(&bytes)?;
    let mut files = pipe.take(lengths.iter().sum());
    match lengths
        .into_iter()
        .map(|length| Input::read(length, &mut files))
        .collect::<io::Result<_>>()
    {
        Err(error) if error.kind() != io::ErrorKind::OutOfMemory => Err(error.into()),
        read => Ok(io::copy(&mut files, &mut io::sink()).map(|_| (request, read))?),
    }
}

#[derive(Default)]
struct State {
    is_sandboxed: bool,
    device: Option<Device>,
    sessions: HashMap<JobId, Session>,
}

impl State {
    fn handle(
        &mut self,
        request: Request,
        mut files: Vec<Input>,
    ) -> Result<Option<(Reply, &[u8])>> {
        let began = Instant::now();
        let payload = match request {
            Request::FindPlatforms => {
                return Ok(Some((Reply::Platforms(idlegrid_kernels::find_platforms()?), &[])));
            }
            Request::FindDevices { platform } => {
                return Ok(Some((Reply::Devices(idlegrid_kernels::devices_of(platform)?), &[])));
            }
            Request::SelfTest(test) => {
                test.run(self.device.as_mut().context("no device is open")?)?.as_bytes()
            }
            Request::Probe { file, port } => {
                let leak = |way| anyhow!("the sandbox does not hold: {way}");
                idlegrid_sandbox::probe(&file, port).map_err(leak)?;
                &[]
            }
            Request::Open(DeviceSetup { place, threads, kernel_cache }) => {
                self.device = Some(Device::open(place, threads, kernel_cache)?);
                return Ok(None);
            }
            Request::Unload(job_id) => {
                self.sessions.remove(&job_id);
                return Ok(None);
            }
            Request::Load { job_id, work, seal } => {
                ensure!(
                    self.is_sandboxed || !work.needs.custom,
                    "an owner's kernel needs the sandbox"
                );
                let session =
                    self.device.as_mut().context("no device is open")?.load(work, files)?;
                if seal {
                    idlegrid_sandbox::seal().context("the sandbox cannot be sealed")?;
                }
                self.sessions.entry(job_id).insert_entry(session).into_mut().build_log.as_bytes()
            }
            Request::LoadSlice { job_id, slice, slot } => {
                self.session(job_id)?.place(slice, slot, files.pop().unwrap_or_default())?;
                return Ok(None);
            }
            Request::Launch { job_id, parts } => self.session(job_id)?.launch(parts)?,
            Request::LaunchItems { job_id, blocks } => self
                .session(job_id)?
                .launch_items(&blocks, files.pop().unwrap_or_default().as_ref())?,
            Request::Superstep(job_id, superstep) => {
                let input = files.pop().unwrap_or_default();
                self.session(job_id)?.run_superstep(&superstep, input.as_ref())?
            }
        };
        Ok(Some((Reply::Done { busy: began.elapsed().into() }, payload)))
    }

    fn session(&mut self, job_id: JobId) -> Result<&mut Session> {
        self.sessions.get_mut(&job_id).context("the job is not loaded")
    }
}
