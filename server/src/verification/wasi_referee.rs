//! Runs single tasks of a WebAssembly job, in a child process that is confined as an agent's is.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use idlegrid_common::task::wasi::{
    Build, Job, REFEREE_FLAG, RefereeResult, RefereeStart, RefereeTask,
};
use idlegrid_common::task::{InputFile, Manifest};
use idlegrid_common::{BlockRange, Digest, HashingWriter, JobId, Work, frame};
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::LostFile;
use crate::blobs::Blobs;
use crate::store::Store;

const COMPILING_TIME: Duration = Duration::from_secs(300);

/// Why a task has no result.
pub enum NoResult {
    TimedOut,
    /// The process could not be started, or has died.
    Failed,
}

pub struct WasiReferee {
    pub job: JobId,
    pub build: Build,
    setup: Job,
    store: Arc<Store>,
    blobs: Blobs,
    /// It is started for the first task, and killed if a task takes too long.
    process: Option<Child>,
    /// The position of the last task, and its result. Each host's run of a task is compared with that.
    last: Option<(u64, RefereeResult)>,
    folder: TempDir,
}

impl WasiReferee {
    pub async fn new(
        job: JobId,
        work: &Work,
        build: Build,
        store: &Arc<Store>,
        blobs: &Blobs,
    ) -> Result<Self> {
        let command = work.command().context("the job has no command")?.clone();
        let manifest = blobs.get(*work.inputs.first().ok_or(LostFile)?).await?.ok_or(LostFile)?;
        let Manifest { files, folders, .. } = serde_json::from_slice(&manifest)?;
        let folder = TempDir::with_prefix_in("referee-", std::path::absolute(blobs.drafts())?)?;
        fs::create_dir(folder.path().join("shared"))?;
        let setup = Job { command, files, folders };
        let store = Arc::clone(store);
        let referee = Self {
            job,
            build,
            setup,
            store,
            blobs: blobs.clone(),
            process: None,
            last: None,
            folder,
        };
        referee.copy_in(&referee.setup.files).await?;
        Ok(referee)
    }

    /// The job's limit on a task's time.
    pub fn time_limit(&self) -> Option<Duration> {
        self.setup.command.time_limit.map(Into::into)
    }

    pub async fn run(
        &mut self,
        position: u64,
        limit: Duration,
    ) -> Result<Result<RefereeResult, NoResult>> {
        if let Some((_, result)) = self.last.as_ref().filter(|(last, _)| *last == position) {
            return Ok(Ok(result.clone()));
        }
        let items =
            self.store.items(self.job, &BlockRange::new(position, position + 1).into()).await?;
        let task = RefereeTask { position, item: items.into_iter().next().ok_or(LostFile)? };
        let copied = self.copy_in(&task.item.files).await?;
        let answer = self.ask(&task, limit).await.unwrap_or_else(|error| {
            tracing::warn!(
                "the server cannot run task {} of job {}: {error:#}",
                position + 1,
                self.job
            );
            Err(NoResult::Failed)
        });
        for digest in copied {
            fs::remove_file(self.folder.path().join("shared").join(digest.to_string())).ok();
        }
        self.last = answer.as_ref().ok().map(|result| (position, result.clone()));
        Ok(answer)
    }

    /// Copies the files that the process does not have yet, and returns their hashes. A damaged file must not get a
    /// host blamed, so each is hashed on the way.
    async fn copy_in(&self, files: &[InputFile]) -> Result<HashSet<Digest>> {
        let mut copied = HashSet::new();
        for &InputFile { digest, .. } in files {
            let path = self.folder.path().join("shared").join(digest.to_string());
            if !path.exists() {
                let content = self.blobs.find(digest).await?.ok_or(LostFile)?;
                let copy = move || {
                    let mut writer = HashingWriter::new(File::create(path)?);
                    io::copy(&mut content.open(0)?, &mut writer).map(|_| writer.digest())
                };
                ensure!(spawn_blocking(copy).await?? == digest, LostFile);
                copied.insert(digest);
            }
        }
        Ok(copied)
    }

    /// The process is kept only if it answers.
    async fn ask(
        &mut self,
        task: &RefereeTask,
        limit: Duration,
    ) -> Result<Result<RefereeResult, NoResult>> {
        let mut process = match self.process.take() {
            Some(process) => process,
            None => timeout(COMPILING_TIME, self.compile())
                .await
                .context("it takes too long to compile")??,
        };
        send(&mut process, frame::encode(task, &[])?).await?;
        let Ok(result) = timeout(limit, receive(&mut process)).await else {
            return Ok(Err(NoResult::TimedOut));
        };
        let result = result?;
        self.process = Some(process);
        Ok(Ok(result))
    }

    async fn compile(&self) -> Result<Child> {
        // Where the system has no sandbox, Wasmtime alone confines a module, as it does on such a host.
        let mut process = match self.start(true).await {
            Ok(process) => process,
            Err(_) => {
                tracing::info!(
                    "a module runs without the sandbox, which this system does not allow"
                );
                self.start(false).await?
            }
        };
        send(&mut process, frame::encode(&self.setup, &[])?).await?;
        receive::<bool>(&mut process).await?;
        Ok(process)
    }

    async fn start(&self, is_sandboxed: bool) -> Result<Child> {
        let start =
            RefereeStart { folder: self.folder.path().into(), is_sandboxed, build: self.build };
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args([REFEREE_FLAG, &serde_json::to_string(&start)?])
            .env_clear()
            .kill_on_drop(true);
        command.envs(std::env::var_os("SYSTEMROOT").map(|folder| ("SYSTEMROOT", folder)));
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        receive::<bool>(&mut process).await?;
        Ok(process)
    }
}

async fn send(process: &mut Child, frame: Vec<u8>) -> Result<()> {
    let pipe = process.stdin.as_mut().context("the process has no pipe")?;
    pipe.write_all(&frame).await?;
    Ok(pipe.flush().await?)
}

async fn receive<T: DeserializeOwned>(process: &mut Child) -> Result<T> {
    let pipe = process.stdout.as_mut().context("the process has no pipe")?;
    let mut head = [0; frame::HEAD_BYTES];
    pipe.read_exact(&mut head).await.context("its process has ended")?;
    let mut whole = head.to_vec();
    whole.resize(frame::length(&head)?, 0);
    pipe.read_exact(&mut whole[frame::HEAD_BYTES..]).await?;
    Ok(frame::decode(&whole)?.0)
}
