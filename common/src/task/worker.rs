//! What a launcher and a worker say to each other.
//!
//! A worker is a program that is slow to start, and so stays alive between tasks. It reads one [`Request`] from its
//! standard input, answers on its standard output, and reads the next. Each message is a [frame](crate::frame).

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{InputFile, ReturnedFile};

/// A task for a worker. Its payload is empty.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The task's number, from 1.
    pub number: u64,
    /// Its item.
    pub values: Vec<String>,
    /// Where each of its own files can be read until it ends, by the file's name.
    pub files: BTreeMap<String, PathBuf>,
    /// The sizes and the times of those files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<InputFile>,
}

/// Part of a worker's answer. Its payload is more of the task's standard output.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// The task's exit status. The reply that has one is the task's last.
    pub status: Option<i32>,
    /// With the status, why the task has failed without output, in words that follow "the task".
    pub problem: Option<String>,
    /// Whether the payload is text that the task's live log is to show.
    pub is_printed: bool,
    /// How many bytes the task has written to standard error, so that the launcher can wait for them.
    pub logged: u64,
    /// The files that it returns. Their contents are the end of all the task's payloads, in this order.
    pub files: Vec<ReturnedFile>,
    /// With the status, bytes of memory that the task is known to have had.
    pub memory: u64,
    /// Whether a module's worker has written its [state](super::wasi::STATE_FILE), for the launcher to store.
    pub has_saved_state: bool,
}
