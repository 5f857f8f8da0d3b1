//! The tasks of a job that runs a program.

use idlegrid_common::task::ReturnedFile;
use idlegrid_common::{Digest, HostId, Packed};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How many of a job's tasks are in each state. Its `blocks` are all its tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TaskCounts {
    /// Those whose program exited with 0.
    pub done: u64,
    /// Those that have failed, with no retry left.
    pub failed: u64,
    /// Whether more may be added.
    pub open: bool,
}

/// Where a task stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum TaskState {
    /// It has no result, and no host has said that it is running it.
    #[default]
    Waiting,
    /// A host is running it.
    Running,
    /// Its program exited with 0.
    Done,
    /// It has failed, with no retry left.
    Failed,
}

impl std::fmt::Display for TaskState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// One run of a job's program on one item.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Task {
    /// Its place among the job's items, from 1.
    #[schema(required = true)]
    pub number: u64,
    /// Its item, or the cells of its row.
    #[schema(required = true)]
    pub item: Vec<String>,
    /// Where it stands.
    #[schema(required = true)]
    pub state: TaskState,
    /// How many of its runs have failed.
    pub failures: u32,
    /// The host that runs it, or whose result counts.
    pub host: Option<HostId>,
    /// That host's name.
    pub host_name: Option<String>,
    /// How long it has run, without any time for which it was frozen.
    pub seconds: Option<f64>,
    /// The bytes of memory that it uses, or at most used.
    pub memory: Option<u64>,
    /// Its program's exit status, if that exited by itself.
    pub exit_status: Option<i32>,
    /// Why it failed, in words that follow "the task".
    pub problem: Option<String>,
    /// The size of its standard output.
    pub stdout_bytes: u64,
    /// The files that it has returned.
    pub files: Vec<ReturnedFile>,
    /// The last 64 KiB of its standard error. While it runs, the last 4 KiB of all that it has printed. The
    /// table of tasks leaves this out.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub log: String,
    /// Its standard output followed by its files, if they are small. The table of tasks leaves this out.
    #[serde(skip_serializing_if = "Packed::is_empty")]
    pub output: Packed,
    /// The BLAKE3 hash of that output, if it is not small and must be downloaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_hash: Option<Digest>,
}

/// What to change when a job's unfinished tasks are run again. What is left out stays.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RetryChanges {
    /// How often a failed task is tried again.
    pub retries: Option<u32>,
    /// The longest that a task may run; `none` for no limit.
    pub timeout: Option<String>,
    /// The cores that a task takes.
    pub cores: Option<u32>,
    /// The memory that a task takes; `none` to leave it to the host.
    pub memory: Option<String>,
    /// The most that a task may print and return.
    pub max_output: Option<String>,
    /// Whether the job stops if its first tasks all fail alike.
    pub stop_early: Option<bool>,
}
