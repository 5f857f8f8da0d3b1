//! Programs that are WebAssembly modules for WASI preview 1.
//!
//! Agents, browser tabs and the server give such a program exactly the same answers, so its results can be compared
//! bit for bit. Any change to those answers needs a new [`FEATURE`].

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Command, Fingerprint, InputFile, Item};
use crate::Digest;

/// The feature of a slot that runs modules.
pub const FEATURE: &str = "wasi/1";
/// What a module names as the source of its imports.
pub const IMPORT_MODULE: &str = "wasi_snapshot_preview1";
/// The memory of a task whose job does not say.
pub const DEFAULT_MEMORY: u64 = 1 << 30;
/// The time limit of a task whose job does not say, so that an endless loop does not hold a volunteer's core for ever.
pub const DEFAULT_TIME_LIMIT: std::time::Duration = std::time::Duration::from_secs(24 * 3600);
/// The file, in a worker's own folder, through which it and its launcher pass a task's checkpoint.
pub const STATE_FILE: &str = "module.state";
/// The most memory that 32 bits can address.
pub const MAX_MEMORY: u64 = 4 << 30;
/// The most elements in a table, which is what browsers allow.
pub const MAX_TABLE_ELEMENTS: u64 = 10_000_000;
/// The first argument that makes `idlegrid` act as the server's referee. A [`RefereeStart`] follows it.
pub const REFEREE_FLAG: &str = "--wasi-referee";

/// The functions that a module may import: all of WASI but those for sockets. Each has a letter for each of its
/// parameters: `i` for an `i32`, and `l` for an `i64`. All but `proc_exit` return an `i32`.
#[rustfmt::skip]
pub const FUNCTIONS: [(&str, &str); 42] = [
    ("args_get", "ii"), ("args_sizes_get", "ii"), ("clock_res_get", "ii"), ("clock_time_get", "ili"),
    ("environ_get", "ii"), ("environ_sizes_get", "ii"), ("fd_advise", "illi"), ("fd_allocate", "ill"),
    ("fd_close", "i"), ("fd_datasync", "i"), ("fd_fdstat_get", "ii"), ("fd_fdstat_set_flags", "ii"),
    ("fd_fdstat_set_rights", "ill"), ("fd_filestat_get", "ii"), ("fd_filestat_set_size", "il"),
    ("fd_filestat_set_times", "illi"), ("fd_pread", "iiili"), ("fd_prestat_dir_name", "iii"),
    ("fd_prestat_get", "ii"), ("fd_pwrite", "iiili"), ("fd_read", "iiii"), ("fd_readdir", "iiili"),
    ("fd_renumber", "ii"), ("fd_seek", "ilii"), ("fd_sync", "i"), ("fd_tell", "ii"), ("fd_write", "iiii"),
    ("path_create_directory", "iii"), ("path_filestat_get", "iiiii"), ("path_filestat_set_times", "iiiilli"),
    ("path_link", "iiiiiii"), ("path_open", "iiiiillii"), ("path_readlink", "iiiiii"),
    ("path_remove_directory", "iii"), ("path_rename", "iiiiii"), ("path_symlink", "iiiii"),
    ("path_unlink_file", "iii"), ("poll_oneoff", "iiii"), ("proc_exit", "i"), ("proc_raise", "i"),
    ("random_get", "ii"), ("sched_yield", ""),
];

/// What a command has if its program is a module.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Wasi {
    /// The hash of the module, which is one of the shared files.
    pub module: Digest,
    /// With a task's number, it decides the task's clock and random numbers.
    pub seed: u32,
    /// The most bytes of the module's memory. The files that it writes may take as many again.
    pub memory: u64,
}

/// What is the same for all tasks. It is the first message to a process that runs a module.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    /// The command.
    pub command: Command,
    /// The shared files. Each is stored under its hash, since not every system tells `a` from `A`.
    pub files: Vec<InputFile>,
    /// The folders to make.
    pub folders: Vec<String>,
}

/// How the server starts a referee: a child process that runs tasks so that hosts' results can be judged.
///
/// The referee sends `true` once it is confined. It then reads a [`Job`], sends `true` again once it has compiled the
/// module, and answers each [`RefereeTask`] with a [`RefereeResult`]. Each message is a [frame](crate::frame).
#[derive(Serialize, Deserialize)]
pub struct RefereeStart {
    /// Its own folder. The subfolder `shared` has every file that a task reads, under its hash.
    pub folder: std::path::PathBuf,
    /// Whether it enters the system's sandbox.
    pub is_sandboxed: bool,
    /// How it compiles the module.
    pub build: Build,
}

/// How a module is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Build {
    /// As agents compile it.
    Plain,
    /// It traps when it computes a NaN. The bits of such a NaN are all that may differ between honest hosts.
    TrapsOnNan,
    /// It counts its instructions, and stops after so many.
    Metered(u64),
}

/// A task for a referee.
#[derive(Serialize, Deserialize)]
pub struct RefereeTask {
    /// Its position in its job.
    pub position: u64,
    /// Its item.
    pub item: Item,
}

/// What a referee has found.
#[derive(Clone, Serialize, Deserialize)]
pub struct RefereeResult {
    /// `None` if the task met a limit that differs between hosts, such as the size of the stack.
    pub fingerprint: Option<Fingerprint>,
    /// How many instructions it ran, if they were counted.
    pub instructions: u64,
    /// The bytes of the module's memory at its end.
    pub memory: u64,
}

/// Whether a program of this name is a module.
pub fn is_module(program: &str) -> bool {
    program.to_ascii_lowercase().ends_with(".wasm")
}
