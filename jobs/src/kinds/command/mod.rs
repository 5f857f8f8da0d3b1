//! `kind = "command"`: a program that is run once for each item.
//!
//! `items` and `table` read the items, and `paths` finds the files that arguments name. The command line uses
//! those too, to decide what to upload. `module` checks a program that is WebAssembly.

pub(super) mod inputs;
pub mod items;
mod module;
pub mod paths;
mod table;

use std::io;
use std::path::Path;

use idlegrid_api::spec::{CommandSpec, Hosts, SpecError};
use idlegrid_common::task::template::Template;
use idlegrid_common::task::wasi::{self, Wasi};
use idlegrid_common::task::{Command, Item, Manifest};
use idlegrid_common::{BlockRange, ByteSize, Digest, Work};
use idlegrid_files::{JobError, Result, Upload, refuse};

pub use self::inputs::Attributes;
use self::inputs::InputFiles;
use crate::array::ArrayReader;
use crate::kind::{Assembler, ItemPages, Kind, Planned, Prepared, Results, TaskPlan};

/// What a native task is paid as. Only its host knows what it really took, and a host may overstate that.
const OPERATIONS_PER_TASK: f64 = 1e9;
/// What a module's task is paid as, unless the server has counted the instructions of a few.
const OPERATIONS_PER_UNCOUNTED_TASK: f64 = 1e6;

impl Kind for CommandSpec {
    fn plan(&mut self, reader: &ArrayReader) -> Result<Planned> {
        let upload = reader.upload;
        let inputs = InputFiles::new(upload, self.attributes.as_deref())?;
        let source = self.list.as_ref().or(self.table.as_ref());
        let file = source.map(|name| inputs.get(name)).transpose()?;
        // The text is in memory twice while it is decoded.
        upload.afford(file.map_or(0, |file| 3 * file.length))?;
        let text = file.map(|file| file.bytes()).transpose()?.unwrap_or_default();
        let source = items::Source::open(self, &text)?;
        let warnings = source.check_columns(self)?;

        let template = self.template();
        let manifest = manifest(self, &inputs, &template)?;
        let mut pages = ItemPages::default();
        source.for_each(|values| {
            let named = match self.worker {
                true => paths::named_for_worker(&values),
                false => {
                    paths::named_by_task(&template, &values, self.earlier_items + pages.count())
                }
            };
            let files = inputs.named(named)?;
            pages.push(&Item { values, files, checkpoint: None })?;
            upload.afford(text.len() as u64 + pages.bytes())
        })?;
        if pages.count() == 0 && !self.open {
            refuse!("items: there are none");
        }
        let module = self.is_module().then(|| checked_module(self, &inputs, upload)).transpose()?;
        let (command, memory) = self::command(self, module).map_err(invalid)?;
        let cores = self.cores;
        Ok(Planned::Tasks(TaskPlan {
            command,
            manifest,
            pages,
            cores,
            gpu: self.gpu,
            memory,
            is_open: self.open,
            own_files: Vec::new(),
            warnings,
        }))
    }

    fn operations(&self, job: &Prepared) -> f64 {
        let is_counted = self.is_module() && job.spec.hosts == Some(Hosts::Any);
        let each = if is_counted { OPERATIONS_PER_UNCOUNTED_TASK } else { OPERATIONS_PER_TASK };
        job.work.order.blocks as f64 * each
    }

    /// The server compares tasks by their outcomes, and never asks this.
    fn results_agree(&self, _job: &Prepared, _results: Results) -> io::Result<bool> {
        Ok(true)
    }

    fn server_can_compute(&self) -> bool {
        self.is_module()
    }

    fn assembler(&self, _: &Work, _: BlockRange, _: &Path) -> Result<Box<dyn Assembler>> {
        refuse!("the results of tasks are sent as they are stored, and never assembled")
    }
}

fn invalid(error: SpecError) -> JobError {
    JobError::Invalid(error.to_string())
}

/// The hash of a job's module. It is refused if hosts could not run it.
fn checked_module(spec: &CommandSpec, inputs: &InputFiles, upload: &Upload) -> Result<Digest> {
    let name = &spec.command[0];
    let file = inputs.get(name)?;
    if file.length > module::MAX_BYTES {
        refuse!("command: {name:?} is over {}", ByteSize(module::MAX_BYTES));
    }
    upload.afford(4 * file.length)?;
    let memory = spec.limits().map_err(invalid)?.memory.unwrap_or(wasi::DEFAULT_MEMORY);
    if let Err(problem) = module::check(&file.bytes()?, memory) {
        refuse!("command: {name:?} {problem}");
    }
    Ok(file.digest()?)
}

/// What agents are told to run, and the memory that each task takes, or 0 if the job does not say. `module` is the
/// hash of its program, if that is WebAssembly.
pub fn command(spec: &CommandSpec, module: Option<Digest>) -> Result<(Command, u64), SpecError> {
    let limits = spec.limits()?;
    let access = spec.access();
    let command = Command {
        words: spec.command.clone(),
        columns: spec.columns.clone(),
        environment: spec.env.clone(),
        returns: spec.returns.clone(),
        checkpoint: spec.checkpoint.clone(),
        time_limit: limits.time.or(module.map(|_| wasi::DEFAULT_TIME_LIMIT)).map(Into::into),
        max_output: limits.output,
        runs_once: access.has_side_effects() && !spec.repeat_lost,
        access,
        is_worker: spec.worker,
        stdin: spec.stdin.clone(),
        blender: None,
        wasi: module.map(|module| Wasi {
            module,
            seed: spec.seed.unwrap_or(0),
            memory: limits.memory.unwrap_or(wasi::DEFAULT_MEMORY),
        }),
    };
    Ok((command, limits.memory.unwrap_or(0)))
}

/// The files that every task gets.
fn manifest(spec: &CommandSpec, inputs: &InputFiles, template: &Template) -> Result<Manifest> {
    for pattern in &spec.returns {
        if let Err(error) = glob::Pattern::new(pattern) {
            refuse!("return: {pattern:?} is not a pattern: {}", error.msg);
        }
    }
    let mut named = paths::named_by_command(template);
    for path in &spec.with {
        match paths::normalised(path) {
            Some(plain) if inputs.has(&plain) => named.push(plain),
            _ => refuse!("with: {path:?} is missing from the upload"),
        }
    }
    let mut files = inputs.named(named)?;
    let program = paths::normalised(&spec.command[0]).filter(|_| template.has_fixed_program());
    match files.iter_mut().find(|file| Some(&file.path) == program.as_ref()) {
        Some(file) => file.executable = true,
        // Items that are added to an open job come without its program.
        None if program.is_some()
            && spec.command[0].contains('/')
            && spec.programs.is_empty()
            && spec.runtimes.is_empty()
            && !spec.open =>
        {
            refuse!("command: the program {:?} is missing from the upload", spec.command[0])
        }
        None => {}
    }
    let mut manifest =
        Manifest { files, folders: spec.make_folders.clone(), ..Manifest::default() };
    for (platform, path) in &spec.programs {
        manifest.programs.insert(platform.clone(), inputs.program(path)?);
    }
    manifest.runtimes = inputs.runtimes(&spec.runtimes)?;
    Ok(manifest)
}
