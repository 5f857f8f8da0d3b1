//! Delivers the results of a job's tasks in the order of their items: prints what they printed, and writes
//! their files.

use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use idlegrid_api::{Task, TaskState};
use idlegrid_client::rest::Client;
use idlegrid_common::JobId;
use idlegrid_files::Content;
use indicatif::ProgressBar;
use tempfile::TempDir;

use super::failures::Failures;
use super::output_folder::OutputFolder;
use crate::terminal::printable_output;

/// How long one call waits for the next result.
const POLL_TIME: Duration = Duration::from_secs(20);
const DOWNLOADS_AT_ONCE: usize = 4;
/// For a terminal, output is filtered in lines of at most this many bytes.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// What has been delivered of one job.
pub struct Delivery {
    pub folder: OutputFolder,
    pub failures: Failures,
    /// How many tasks have succeeded.
    pub done: u64,
    /// Whether what has been printed ends within a line.
    pub is_within_line: bool,
}

/// A task's standard output and files, and the temporary folder that holds them if they are large.
type Output = (Content, Option<TempDir>);

impl Delivery {
    pub fn new(folder: OutputFolder) -> Self {
        Self { folder, failures: Failures::default(), done: 0, is_within_line: false }
    }

    /// Delivers each result when its turn comes, until the job has ended. `bar` is hidden while it prints.
    pub async fn follow(&mut self, client: &Client, id: JobId, bar: &ProgressBar) -> Result<()> {
        let mut cursor = Some(0);
        while let Some(after) = cursor {
            let page = client.results(id, after, POLL_TIME).await?;
            cursor = page.next;
            self.deliver(client, id, page.items, bar).await?;
        }
        Ok(())
    }

    /// Delivers the results that a job has now, and skips the tasks that have none.
    pub async fn take_ended(&mut self, client: &Client, id: JobId) -> Result<()> {
        let mut cursor = Some(0);
        while let Some(after) = cursor {
            let page = client.results_so_far(id, after).await?;
            cursor = page.next;
            self.deliver(client, id, page.items, &ProgressBar::hidden()).await?;
        }
        Ok(())
    }

    async fn deliver(
        &mut self,
        client: &Client,
        id: JobId,
        tasks: Vec<Task>,
        bar: &ProgressBar,
    ) -> Result<()> {
        let folder = self.folder.path.clone();
        let fetch = async |mut task: Task| {
            anyhow::Ok((fetch_output(client, id, &mut task, &folder).await?, task))
        };
        let mut fetched = stream::iter(tasks).map(&fetch).buffered(DOWNLOADS_AT_ONCE);
        while let Some(next) = fetched.next().await {
            let ((output, _download), task) = next?;
            let has_log = task.state == TaskState::Done && !task.log.is_empty();
            if task.stdout_bytes > 0 || has_log {
                bar.suspend(|| self.print(&task, &output))
                    .context("cannot print the tasks' output")?;
            }
            self.folder.write(&task, &output)?;
            match task.state {
                TaskState::Done => self.done += 1,
                _ => self.failures.add(task),
            }
        }
        Ok(())
    }

    /// Prints a task's standard output as it is, but for the control characters that a terminal would obey. The
    /// log of a failed task is left for the summary.
    fn print(&mut self, task: &Task, output: &Content) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        let mut printed = BufReader::new(output.open(0)?.take(task.stdout_bytes));
        if stdout.is_terminal() {
            let mut line = Vec::new();
            while printed.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
                stdout.write_all(printable_output(&String::from_utf8_lossy(&line)).as_bytes())?;
                line.clear();
            }
        } else {
            io::copy(&mut printed, &mut stdout)?;
        }
        stdout.flush()?;
        if let Some(last) = task.stdout_bytes.checked_sub(1) {
            let mut byte = [0];
            output.open(last)?.read_exact(&mut byte)?;
            self.is_within_line = byte != *b"\n";
        }
        if task.state == TaskState::Done {
            io::stderr().write_all(printable_output(&task.log).as_bytes()).ok();
        }
        Ok(())
    }
}

/// A large output is downloaded into the output folder if it has files, so that one can be moved into place.
async fn fetch_output(
    client: &Client,
    id: JobId,
    task: &mut Task,
    folder: &Path,
) -> Result<Output> {
    let output = match task.output_hash {
        None => (Content::from(std::mem::take(&mut task.output.0)), None),
        Some(_) => {
            let parent = if task.files.is_empty() { &std::env::temp_dir() } else { folder };
            let made = std::fs::create_dir_all(parent)
                .and_then(|()| TempDir::with_prefix_in(".idlegrid-", parent));
            let download = made.with_context(|| format!("cannot write to {}", parent.display()))?;
            let path = download.path().join(format!("task-{}", task.number));
            client.download_output(id, task.number, &path).await?;
            (Content::of_file(path, None)?, Some(download))
        }
    };
    let size =
        task.files.iter().try_fold(task.stdout_bytes, |sum, file| sum.checked_add(file.bytes));
    ensure!(
        size == Some(output.0.length),
        "the output of task {} is not the size that the server gives",
        task.number
    );
    Ok(output)
}
