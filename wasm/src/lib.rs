//! Runs WASI programs on Wasmtime, always in a child process.
//!
//! A task's result follows from its module, its inputs and its number alone. So `wasi` does not ask the operating
//! system anything: its clock and its random numbers are computed, and its `file_system` is in memory.
//! `web/site/lend/` has the same two for browsers, and must give the same answers.
//!
//! `program` compiles a module and runs one task. The processes are an agent's `worker`, and the server's `referee`.

mod checkpoint;
mod errno;
mod file_system;
mod guest_memory;
mod imports;
mod nan_traps;
mod program;
mod referee;
mod wasi;
mod worker;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use idlegrid_common::task::wasi::REFEREE_FLAG;

/// The first argument of a process that compiles the module whose path follows, and prints the machine code.
pub const COMPILER_FLAG: &str = "--wasi-compiler";
/// The first argument of a [worker](idlegrid_common::task::worker). The paths of the machine code and of the shared
/// files' folder follow it. Its first message is a [`Job`](idlegrid_common::task::wasi::Job).
pub const WORKER_FLAG: &str = "--wasi-worker";

/// If this process was started as a compiler, a worker or a referee, it does that work and never returns.
pub fn serve_if_wasi_process() {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(Into::into).collect();
    let Some((flag, rest)) = arguments.split_first() else { return };
    let outcome = match (flag.to_str(), rest) {
        (Some(COMPILER_FLAG), [module]) => worker::compile(module),
        (Some(WORKER_FLAG), [code, shared]) => with_large_stack(|| worker::serve(code, shared)),
        (Some(REFEREE_FLAG), [start]) => referee::serve(&start.to_string_lossy()),
        _ => return,
    };
    if let Err(error) = &outcome {
        eprintln!("{error:#}");
    }
    std::process::exit(outcome.is_err().into());
}

/// Calls `run` on a thread whose stack has room for a module's.
fn with_large_stack(run: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(program::THREAD_STACK_BYTES);
        thread.spawn_scoped(scope, run)?.join().map_err(|_| anyhow!("it has crashed"))?
    })
}
