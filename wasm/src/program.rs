//! Compiles a job's module, and runs its tasks. Each gets a new instance and a new folder.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use idlegrid_common::ByteSize;
use idlegrid_common::task::returns::ReturnFilter;
use idlegrid_common::task::template::Template;
use idlegrid_common::task::wasi::{self, Build, Job, MAX_TABLE_ELEMENTS};
use idlegrid_common::task::{InputFile, MAX_RETURNED_FILES, ReturnedFile};
use wasmtime::{Config, Engine, InstancePre, Module, ResourceLimiter, Store, Trap, WasmBacktrace};

use crate::checkpoint::{self, Saver};
use crate::errno::Halt;
use crate::file_system::{FileSystem, Inode, Listed, ROOT};
use crate::wasi::{Console, Stream, Wasi, start_of};
use crate::{imports, nan_traps};

/// The stack for a module's calls. It is more than browsers have, so what succeeds there does not overflow here.
const MODULE_STACK_BYTES: usize = 16 << 20;
pub const THREAD_STACK_BYTES: usize = MODULE_STACK_BYTES + (2 << 20);

/// What the functions that a module imports can reach.
pub struct State {
    pub wasi: Wasi,
    /// Only if the job has checkpoints.
    pub saver: Option<Saver>,
    limits: Limits,
}

struct Limits {
    /// The most bytes that the module's memory may have, and the bytes that it has.
    memory: u64,
    granted: u64,
    has_refused_memory: bool,
}

impl ResourceLimiter for Limits {
    fn memory_growing(
        &mut self,
        _: usize,
        wanted: usize,
        own_limit: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.has_refused_memory |= wanted as u64 > self.memory;
        let is_granted =
            wanted as u64 <= self.memory && own_limit.is_none_or(|limit| wanted <= limit);
        if is_granted {
            self.granted = wanted as u64;
        }
        Ok(is_granted)
    }

    /// The system has refused memory that other hosts would give. The program must not go on without it.
    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> wasmtime::Result<()> {
        Err(Halt::Host(io::Error::other(format!("{error:#}"))).into())
    }

    fn table_growing(
        &mut self,
        _: usize,
        wanted: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(wanted as u64 <= MAX_TABLE_ELEMENTS)
    }
}

/// How a task has ended. Each text follows "the task".
pub enum End {
    Exited(i32),
    /// It would fail in this way on any host.
    Trapped(String),
    /// It might succeed on another host.
    Stopped(String),
}

/// A task that has ended.
pub struct Ran {
    pub end: End,
    /// What it returns. Only a task that has succeeded returns any.
    pub files: Vec<ReturnedFile>,
    /// How many instructions it ran, if they were counted.
    pub instructions: u64,
    /// The bytes of its module's memory at its end.
    pub memory: u64,
    inodes: Vec<Inode>,
    file_system: FileSystem,
}

impl Ran {
    fn new(end: End, file_system: FileSystem) -> Self {
        Self { end, files: Vec::new(), instructions: 0, memory: 0, inodes: Vec::new(), file_system }
    }

    /// Calls `send` with the contents of its files, in order.
    pub fn read_files(&mut self, mut send: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        self.inodes.iter().try_for_each(|&inode| self.file_system.read_whole(inode, &mut send))
    }
}

fn config(build: Build) -> Config {
    let mut config = Config::new();
    config.max_wasm_stack(MODULE_STACK_BYTES).async_stack_size(THREAD_STACK_BYTES);
    config.wasm_relaxed_simd(false).consume_fuel(matches!(build, Build::Metered(_)));
    // The sandbox has no Mach ports.
    config.macos_use_mach_ports(false);
    config
}

/// The machine code of a module, for this PC.
pub fn compile(module: &[u8]) -> Result<Vec<u8>> {
    Ok(Engine::new(&config(Build::Plain))?.precompile_module(module)?)
}

pub struct Program {
    instance: InstancePre<State>,
    build: Build,
    job: Job,
    settings: wasi::Wasi,
    template: Template,
    /// The folder that has the shared files, under their hashes.
    shared: PathBuf,
}

impl Program {
    /// `code` must be what [`compile`] gave on this PC.
    #[allow(unsafe_code, reason = "loads machine code")]
    pub fn load(code: &Path, job: Job, shared: &Path) -> Result<Self> {
        let engine = Engine::new(&config(Build::Plain))?;
        // SAFETY: the agent has had this program compile the file, and keeps it where tasks cannot write.
        let module = unsafe {
            // Windows would need leave to run the file in order to map it, so there it is read.
            match cfg!(windows) {
                true => Module::deserialize(&engine, std::fs::read(code)?)?,
                false => Module::deserialize_file(&engine, code)?,
            }
        };
        Self::new(&module, Build::Plain, job, shared)
    }

    /// Compiles the module, which is among the shared files.
    pub fn compile(build: Build, mut job: Job, shared: &Path) -> Result<Self> {
        // The server runs each task from its start.
        job.command.checkpoint = None;
        let settings = job.command.wasi.context("the job has no module")?;
        let mut bytes = std::fs::read(shared.join(settings.module.to_string()))?;
        if build == Build::TrapsOnNan {
            bytes = nan_traps::insert(&bytes)?;
        }
        // The sandbox forbids the memory files that this would otherwise make.
        let engine = Engine::new(config(build).memory_init_cow(false))?;
        Self::new(&Module::new(&engine, bytes)?, build, job, shared)
    }

    fn new(module: &Module, build: Build, job: Job, shared: &Path) -> Result<Self> {
        Ok(Self {
            instance: imports::linker(module.engine())?.instantiate_pre(module)?,
            build,
            settings: job.command.wasi.context("the job has no module")?,
            template: job.command.template(),
            job,
            shared: shared.into(),
        })
    }

    /// Runs the task at `position`. `own` are its own files, each with where it is.
    pub fn run<'a>(
        &'a self,
        position: u64,
        values: &[String],
        own: impl Iterator<Item = (&'a InputFile, PathBuf)>,
        console: Box<dyn Console>,
    ) -> Ran {
        let command = &self.job.command;
        let start = start_of(self.settings.seed, position + 1);
        let shared = self.job.files.iter().map(|it| (it, self.shared.join(it.digest.to_string())));
        let mut inputs: Vec<_> = own.chain(shared).collect();
        inputs.sort_by(|a, b| a.0.path.cmp(&b.0.path));
        let files =
            FileSystem::new(inputs.into_iter(), &self.job.folders, self.settings.memory, start.0);
        let find_file = |path: String| {
            let inode = files.find(ROOT, &path).ok().and_then(|place| place.inode);
            inode.filter(|&it| !files.is_folder(it)).ok_or(path)
        };
        let stdin = match self.template.stdin(values, position).map(find_file).transpose() {
            Ok(stdin) => stdin,
            Err(path) => {
                let end = End::Trapped(format!("has no file {path:?} for its standard input"));
                return Ran::new(end, files);
            }
        };
        let arguments = self.template.expand(values, position);
        let variables = command.environment.iter().map(|(name, value)| format!("{name}={value}"));
        let mut wasi = Wasi::new(files, console, arguments, variables.collect(), stdin, start);
        if command.checkpoint.is_some()
            && let Err(error) = checkpoint::restore(&mut wasi)
        {
            let end = End::Stopped(format!("could not start from its checkpoint: {error:?}"));
            return Ran::new(end, wasi.files);
        }
        let mut ran = self.execute(wasi);
        if matches!(ran.end, End::Exited(0)) {
            match returned_files(&ran.file_system, &ReturnFilter::new(command, values, position)) {
                Ok(found) => (ran.files, ran.inodes) = found.into_iter().unzip(),
                Err(cause) => ran.end = End::Trapped(cause),
            }
        }
        ran
    }

    fn execute(&self, wasi: Wasi) -> Ran {
        let command = &self.job.command;
        let saver = command.checkpoint.clone().map(|path| Saver::new(path, command.max_output));
        let limits = Limits { memory: self.settings.memory, granted: 0, has_refused_memory: false };
        let mut store = Store::new(self.instance.module().engine(), State { wasi, saver, limits });
        store.limiter(|state| &mut state.limits);
        let fuel = if let Build::Metered(most) = self.build { most } else { 0 };
        let mut start = || {
            if fuel > 0 {
                store.set_fuel(fuel)?;
            }
            let instance = self.instance.instantiate(&mut store)?;
            #[cfg(target_os = "linux")]
            if let Some(memory) = instance.get_memory(&mut store, "memory") {
                prefer_huge_pages(memory.data_ptr(&store), self.settings.memory);
            }
            instance.get_typed_func::<(), ()>(&mut store, "_start")?.call(&mut store, ())
        };
        let error = start().err();
        let instructions = if fuel > 0 { fuel - store.get_fuel().unwrap_or(0) } else { 0 };
        let State { mut wasi, limits, .. } = store.into_data();
        let end = error.as_ref().map_or(End::Exited(0), end_of);
        let mut notes = String::new();
        if let (End::Trapped(_) | End::Stopped(_), Some(calls)) =
            (&end, error.as_ref().and_then(|it| it.downcast_ref::<WasmBacktrace>()))
        {
            notes += &format!("{calls}\n");
        }
        if limits.has_refused_memory && !matches!(end, End::Exited(0)) {
            let limit = ByteSize(limits.memory);
            notes += &format!(
                "idlegrid: it asked for more than its {limit} of memory; `memory` sets that\n"
            );
        }
        wasi.console.print(Stream::Stderr, notes.as_bytes()).ok();
        Ran { instructions, memory: limits.granted, ..Ran::new(end, wasi.files) }
    }
}

/// Has Linux use large pages for a memory, as it grows. That speeds up programs that reach all over it.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "calls the operating system")]
fn prefer_huge_pages(start: *mut u8, limit: u64) {
    // SAFETY: this advice changes no contents. Wasmtime has reserved all the addresses that 32 bits can reach.
    unsafe {
        libc::madvise(start.cast(), limit.min(wasi::MAX_MEMORY) as usize, libc::MADV_HUGEPAGE)
    };
}

fn end_of(error: &wasmtime::Error) -> End {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(&Halt::Exit(status)), _) => End::Exited(status),
        (Some(halt @ Halt::Fault(_)), _) => End::Trapped(halt.to_string()),
        (Some(halt @ Halt::Host(_)), _) => End::Stopped(halt.to_string()),
        (_, Some(Trap::StackOverflow)) => End::Stopped("overflowed its stack".into()),
        (_, Some(Trap::OutOfFuel)) => End::Stopped("ran too many instructions".into()),
        (_, Some(Trap::UnreachableCodeReached)) => {
            End::Trapped("trapped: it aborted, or reached `unreachable`".into())
        }
        (_, Some(trap)) => End::Trapped(trap.to_string().replace("wasm trap:", "trapped:")),
        (None, None) => End::Stopped(format!("could not be started: {error:#}")),
    }
}

/// The error follows "the task".
fn returned_files(
    files: &FileSystem,
    filter: &ReturnFilter,
) -> Result<Vec<(ReturnedFile, Inode)>, String> {
    let too_long = |path| format!("made {path:?}, whose path is too long");
    let mut changed = files.listing().map_err(too_long)?;
    changed.retain(|it| it.is_changed && !files.is_folder(it.inode) && filter.passes(&it.path));
    if changed.len() > MAX_RETURNED_FILES {
        return Err(format!("made over {MAX_RETURNED_FILES} files; put them in an archive"));
    }
    let describe = |Listed { path, inode, .. }| {
        (ReturnedFile { path, bytes: files.size(inode), executable: false }, inode)
    };
    Ok(changed.into_iter().map(describe).collect())
}
