//! A job as a PC's slots know it, and the files that all its tasks share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use idlegrid_common::protocol::Grant;
use idlegrid_common::task::{self, Command, Manifest, is_plain_path};
use idlegrid_common::{Abilities, JobId};
use tempfile::TempDir;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::launcher::copy_input;
use super::run::TaskError;
use super::runtimes::Unpacked;
use super::slots::Slots;
use super::transfer::{TaskAddress, Traffic};
use crate::blender::{self, Installation};
use crate::context::AgentContext;
use crate::input_file::InputFile;

const MAX_MANIFEST_BYTES: u64 = 32 << 20;
/// How many of a task's files are downloaded at a time.
pub const PARALLEL_DOWNLOADS: usize = 4;

pub struct Job {
    pub id: JobId,
    pub command: Command,
    /// What each task takes. `memory` is `None` if the job does not say.
    pub cores: u32,
    pub memory: Option<u64>,
    pub gpu: bool,
    /// The Blender of this PC's own that runs it.
    pub blender: Option<&'static Installation>,
    pub traffic: Traffic,
    manifest: InputFile,
    shared: OnceCell<Arc<SharedFiles>>,
}

/// A job's shared inputs, in a folder that is deleted with this.
pub struct SharedFiles {
    folder: TempDir,
    /// Smallest first.
    pub files: Vec<task::InputFile>,
    pub folders: Vec<String>,
    /// The program for this platform, if the job has one of its own.
    pub program: Option<String>,
    /// The runtime for this platform, and the program within it.
    pub runtime: Option<(Arc<Unpacked>, String)>,
    /// The folder with the machine code of the job's module.
    pub code: Option<Arc<Unpacked>>,
}

impl SharedFiles {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Fails unless a path that the server has sent stays within a task's folder.
pub fn check_path(path: &str) -> Result<()> {
    ensure!(
        is_plain_path(path) && !(cfg!(windows) && path.contains(['\\', ':'])),
        "{path:?} cannot be a file's name here"
    );
    Ok(())
}

impl Job {
    /// The server should lease only jobs that fit a device with these `abilities`, but is not trusted to.
    pub fn new(grant: &Grant, abilities: &Abilities, manifest: InputFile) -> Result<Self> {
        let command = grant.work.command().context("the job has no command")?;
        let features = command.features(&grant.label.owner);
        let needs = idlegrid_common::Needs { features, ..grant.work.needs.clone() };
        if let Some(lack) = abilities.lack(&needs) {
            bail!("this PC lacks {lack}");
        }
        // With consent to WebAssembly alone, nothing else that a command can ask for may be carried out.
        let is_native = command.is_worker || command.blender.is_some() || needs.gpu;
        ensure!(
            command.wasi.is_none() || !is_native,
            "the job is both a module and a native program"
        );
        command.checkpoint.as_deref().map(check_path).transpose()?;
        ensure!(manifest.length <= MAX_MANIFEST_BYTES, "the job has too many files");
        let memory = Some(needs.memory).filter(|&bytes| bytes > 0);
        // Blender takes all that its slot can offer.
        let is_blender = command.blender.is_some();
        Ok(Self {
            id: grant.lease.job_id,
            command: command.clone(),
            cores: if is_blender { abilities.cores } else { needs.cores },
            memory,
            gpu: needs.gpu || (is_blender && abilities.gpu),
            blender: blender::installed().iter().find(|it| Some(it.version) == command.blender),
            traffic: Traffic::default(),
            manifest,
            shared: OnceCell::new(),
        })
    }

    /// Whether it is the same job. A restored grid can give a job's id to another.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.id, &self.command, &self.manifest.path)
            == (other.id, &other.command, &other.manifest.path)
    }

    /// The shared files, which the first caller downloads and copies into a new folder. They are copies,
    /// so that nothing that a task does can change the cache.
    pub async fn shared(
        &self,
        agent: &AgentContext,
        task: TaskAddress,
        slots: &Slots,
    ) -> Result<Arc<SharedFiles>, TaskError> {
        let fetch = async || {
            let Manifest { mut files, mut programs, folders, runtimes } =
                self.read_manifest().await?;
            if self.command.wasi.is_some() && !(runtimes.is_empty() && programs.is_empty()) {
                return Err(anyhow!("the job has both a module and native programs").into());
            }
            let runtime = match runtimes.get(&task::platform()) {
                _ if self.blender.is_some() => None,
                Some(runtime) => {
                    check_path(&runtime.program)?;
                    let fetch = |digest| task.fetch(agent, digest, &self.traffic).boxed();
                    Some((
                        slots.runtimes.get(&runtime.archives, fetch).await?,
                        runtime.program.clone(),
                    ))
                }
                None if let Some(version) = self.command.blender => {
                    return Err(TaskError::CannotRun(format!(
                        "Blender {version} is not installed, and the grid has no copy of it for {}",
                        task::platform()
                    )));
                }
                None if runtimes.is_empty() => None,
                None => {
                    return Err(TaskError::CannotRun(format!(
                        "the job has no runtime for {}",
                        task::platform()
                    )));
                }
            };
            let program = programs.remove(&task::platform());
            if let Some(program) = &program {
                // The command's own program is for another platform, and is not needed.
                let replaced = self.command.words[0].trim_start_matches("./");
                files.retain(|file| file.path != replaced && file.path != program.path);
                files.push(program.clone());
            }
            files.sort_by_key(|file| file.bytes);
            files
                .iter()
                .map(|file| &file.path)
                .chain(&folders)
                .try_for_each(|path| self.check_input_path(path))?;
            let folder = tempfile::Builder::new()
                .prefix("job-")
                .tempdir_in(&slots.folder)
                .context("cannot make a folder for a job")?;
            let by_name: BTreeMap<_, _> =
                files.iter().map(|file| (self.stored_name(file), file)).collect();
            let copies: Vec<_> = by_name
                .into_iter()
                .map(|(name, file)| {
                    fetch_copy(agent, task, &self.traffic, file.clone(), folder.path().join(name))
                })
                .collect();
            stream::iter(copies).buffer_unordered(PARALLEL_DOWNLOADS).try_collect::<()>().await?;
            let program = program.map(|file| format!("./{}", file.path));
            let mut code = None;
            if let Some(wasi) = self.command.wasi {
                let module = files.iter().find(|file| file.digest == wasi.module);
                code = Some(
                    slots
                        .compiled(module.context("the job lacks its module")?, folder.path())
                        .await?,
                );
            }
            Ok(Arc::new(SharedFiles { folder, files, folders, program, runtime, code }))
        };
        self.shared.get_or_try_init(fetch).await.cloned()
    }

    /// Fails unless the path of an input can be used here. A module's paths never reach the system.
    pub fn check_input_path(&self, path: &str) -> Result<()> {
        if self.command.wasi.is_some() && is_plain_path(path) { Ok(()) } else { check_path(path) }
    }

    /// The name of a shared file in its folder.
    fn stored_name(&self, file: &task::InputFile) -> String {
        if self.command.wasi.is_some() { file.digest.to_string() } else { file.path.clone() }
    }

    async fn read_manifest(&self) -> Result<Manifest> {
        Ok(serde_json::from_slice(&tokio::fs::read(&self.manifest.path).await?)?)
    }
}

async fn fetch_copy(
    agent: &AgentContext,
    task: TaskAddress,
    traffic: &Traffic,
    file: task::InputFile,
    path: PathBuf,
) -> Result<()> {
    let cached = task.fetch(agent, file.digest, traffic).await?;
    let copy = move || copy_input(&{ cached }.path, &path, &file);
    spawn_blocking(copy).await?.map(drop).context("cannot copy an input")
}
