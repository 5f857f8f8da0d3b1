//! The entries of a zip of a job's results: `stdout.txt`, the returned files under `files/`, and `failures.txt`.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use idlegrid_api::{Task, TaskState};
use idlegrid_common::JobId;
use idlegrid_common::protocol::plain_lines;
use idlegrid_common::task::ReturnedFile;
use idlegrid_files::{Content, Entry, OutputPaths};
use tokio::runtime::Handle;

use super::TaskReader;
use crate::blobs::Blobs;

const PAGE: u32 = 1000;

/// Reads a page of results whenever it needs one, so it must be iterated on a thread that may block.
pub fn entries(
    reader: Arc<TaskReader>,
    blobs: Blobs,
    id: JobId,
) -> impl Iterator<Item = io::Result<Entry>> + Send {
    let runtime = Handle::current();
    let tasks = {
        let runtime = runtime.clone();
        move || ended_tasks(Arc::clone(&reader), id, runtime.clone())
    };
    let output = move |task: &Task| match task.output_hash {
        Some(blob) => runtime.block_on(blobs.content(blob)),
        None => Ok(Content::from(task.output.0.clone())),
    };
    let stdout = {
        let output = output.clone();
        move |task: Task| match task.stdout_bytes {
            0 => Ok(Vec::new()),
            bytes => Ok(vec![Entry::appended("stdout.txt", output(&task)?, 0..bytes)]),
        }
    };
    let mut paths = OutputPaths::for_any_system();
    let files = move |task: Task| {
        let mut entries = Vec::new();
        for (file, range) in ReturnedFile::places(&task.files, task.stdout_bytes) {
            let path = paths.place(&file.path, task.number, |_, _| false);
            entries.push(Entry::part(format!("files/{path}"), output(&task)?, range));
        }
        Ok(entries)
    };
    let failures = |task: Task| {
        let Some(problem) = task.problem.filter(|_| task.state == TaskState::Failed) else {
            return Ok(Vec::new());
        };
        let text = format!("Task {} {:?} {problem}\n{}", task.number, task.item, task.log);
        let text = Content::from((plain_lines(&text, usize::MAX) + "\n\n").into_bytes());
        Ok(vec![Entry::appended("failures.txt", text.clone(), 0..text.length)])
    };
    each(tasks(), stdout).chain(each(tasks(), files)).chain(each(tasks(), failures))
}

fn each(
    tasks: impl Iterator<Item = Result<Task>>,
    mut entries: impl FnMut(Task) -> Result<Vec<Entry>>,
) -> impl Iterator<Item = io::Result<Entry>> {
    tasks.flat_map(move |task| match task.and_then(&mut entries) {
        Ok(entries) => entries.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(io::Error::other(error))],
    })
}

/// The tasks that have results now, by number.
fn ended_tasks(
    reader: Arc<TaskReader>,
    id: JobId,
    runtime: Handle,
) -> impl Iterator<Item = Result<Task>> {
    let mut cursor = Some(0);
    let pages = std::iter::from_fn(move || {
        let page = runtime.block_on(reader.ended_after(id, cursor.take()?, PAGE));
        Some(match page {
            Ok(page) => {
                cursor = page.next;
                page.items.into_iter().map(Ok).collect()
            }
            Err(error) => vec![Err(error)],
        })
    });
    pages.flatten()
}
