//! Tasks: blocks that are each one run of a program on one item.
//!
//! A [`Command`] says what to run, a [`Manifest`] which files every task gets, and an [`Item`] what one task
//! gets. A task ends with an [`Outcome`].

pub mod blender;
mod outcome;
pub mod returns;
pub mod template;
pub mod wasi;
pub mod worker;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::outcome::{
    Ending, Fingerprint, MAX_LOG_BYTES, MAX_OUTCOME_BYTES, MAX_RETURNED_FILES, Outcome,
    ReturnedFile, outcomes,
};
use self::template::Template;
use crate::protocol::Micros;
use crate::{Digest, Features};

/// The feature of a device that runs commands.
pub const FEATURE: &str = "command/1";
/// How the name of a feature begins if it is a PC's leave to use its network or one of its folders.
pub const ACCESS_PREFIX: &str = "access/";
/// The most tasks in one lease, and so in one report.
pub const MAX_TASKS_IN_LEASE: u64 = 4096;
/// The longest path within a task's folder.
pub const MAX_PATH_BYTES: usize = 1024;
/// The least time between two checkpoints of a task.
pub const CHECKPOINT_INTERVAL: std::time::Duration = std::time::Duration::from_secs(10);
/// A task also runs for this many times as long as its last checkpoint took, before it gets another.
pub const CHECKPOINT_PAUSE_FACTOR: u32 = 20;

/// A program that is run once for each item.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Command {
    /// The program and its arguments, with placeholders.
    pub words: Vec<String>,
    /// The names of an item's values, if the items are the rows of a table.
    pub columns: Vec<String>,
    /// The file that is its standard input, with placeholders. With none, that is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// Variables to set.
    pub environment: BTreeMap<String, String>,
    /// Patterns for the files to return. With none, all that a task makes or changes are returned.
    pub returns: Vec<String>,
    /// A file whose change shows that a task has saved its state. Its folder and its output are then stored, and
    /// put back wherever it runs next.
    pub checkpoint: Option<String>,
    /// The longest that a task may run.
    pub time_limit: Option<Micros>,
    /// The most bytes that a task may print and return.
    pub max_output: u64,
    /// What a task may reach outside its own folder.
    pub access: Access,
    /// Whether a task must register its start with the server, so that it never runs twice unasked.
    pub runs_once: bool,
    /// Whether the program is a [worker], which is started once and then given one task after another.
    pub is_worker: bool,
    /// If the program is Blender, its version. The only word is then the script that it runs. One that is installed
    /// is preferred to the job's runtime.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub blender: Option<blender::Version>,
    /// Only if the program is a WebAssembly module.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wasi: Option<wasi::Wasi>,
}

/// What tasks may reach outside their own folders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Access {
    /// Whether they may use the host's network.
    pub network: bool,
    /// The host's folders that they may read.
    pub folders: Vec<String>,
    /// The host's folders that they may also change.
    pub writable_folders: Vec<String>,
}

impl Access {
    /// Whether a task can change anything but its own folder.
    pub fn has_side_effects(&self) -> bool {
        self.network || !self.writable_folders.is_empty()
    }

    /// One feature for each thing in it. A job needs those of its account, and a PC has those of the accounts
    /// that it allows.
    pub fn features(&self, account: &str) -> impl Iterator<Item = String> {
        let folders = |verb: &'static str, paths: &[String]| {
            let name = |path: &String| format!("{verb} {}", path.trim_end_matches(['/', '\\']));
            paths.iter().map(name).collect::<Vec<_>>()
        };
        let things = (self.network.then(|| "network".to_owned()).into_iter())
            .chain(folders("read", &self.folders))
            .chain(folders("write", &self.writable_folders));
        let account = account.to_lowercase();
        // A hash, since a feature's name is short and a path may be long.
        things.map(move |thing| {
            let hash = Digest::of(format!("{account}\0{thing}").as_bytes());
            format!("{ACCESS_PREFIX}{:.32}", hash.to_string())
        })
    }
}

impl Command {
    /// The features that a device must have to run it for this account.
    pub fn features(&self, account: &str) -> Features {
        let access: Vec<_> = self.access.features(account).collect();
        let blender = self.blender.map(|_| blender::FEATURE);
        let program = if self.wasi.is_some() { wasi::FEATURE } else { FEATURE };
        access.iter().map(String::as_str).chain([program]).chain(blender).collect()
    }

    /// Its words and its standard input, with their placeholders found.
    pub fn template(&self) -> Template {
        Template::parse(&self.words, self.stdin.as_deref(), &self.columns)
    }
}

/// What is in every task's folder. It is a job's only input, as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    /// The files that all tasks share.
    pub files: Vec<InputFile>,
    /// For some [platforms](platform), the file to run in place of the command's first word.
    pub programs: BTreeMap<String, InputFile>,
    /// Folders that are there even if they are empty.
    pub folders: Vec<String>,
    /// For each platform, what runs the command. If there are any, other platforms cannot run it.
    pub runtimes: BTreeMap<String, Runtime>,
}

/// Software that a host unpacks once, and that tasks can only read, such as a Python with its packages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Runtime {
    /// Gzipped tar files, which are all unpacked into one folder.
    pub archives: Vec<InputFile>,
    /// The file in that folder to run in place of the command's first word.
    pub program: String,
}

impl Manifest {
    /// Every file that it names.
    pub fn all_files(&self) -> impl Iterator<Item = &InputFile> {
        let archives = self.runtimes.values().flat_map(|runtime| &runtime.archives);
        self.files.iter().chain(self.programs.values()).chain(archives)
    }
}

/// A file in a task's folder when the task starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = TaskInputFile)]
pub struct InputFile {
    /// Where it is in that folder.
    pub path: String,
    /// The hash of its contents.
    pub digest: Digest,
    /// Its size.
    pub bytes: u64,
    /// When it was last changed, in seconds since 1970. Programs such as `gzip` put that in their output.
    pub modified: u64,
    /// Whether it may be run.
    pub executable: bool,
}

/// What one task is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = TaskItem)]
pub struct Item {
    /// The item, or the cells of its row.
    #[serde(rename = "v")]
    pub values: Vec<String>,
    /// The files that only this task gets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<InputFile>,
    /// In a grant, the hash of the checkpoint from which the task goes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Digest>,
}

/// The name of this program's system and processor, such as `linux-x86_64`.
pub fn platform() -> String {
    format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH)
}

/// Whether `path` is relative, has `/` between its parts, and cannot lead out of a folder on Unix.
pub fn is_plain_path(path: &str) -> bool {
    path.len() <= MAX_PATH_BYTES
        && !path.contains('\0')
        && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_that_stays_in_its_folder_is_plain() {
        assert!(["a", "a/b c/-é\n", ".a/..b"].into_iter().all(is_plain_path));
        assert!(!["", "/a", "a/", "a//b", "../a", "a/./b", "a\0"].into_iter().any(is_plain_path));
    }

    #[test]
    fn leave_to_read_a_folder_is_for_one_account_and_is_no_leave_to_write() {
        let reading = |path: &str| Access { folders: vec![path.into()], ..Access::default() };
        let writing = Access { writable_folders: vec!["/lab".into()], ..Access::default() };
        let names = |access: &Access, account| access.features(account).collect::<Vec<_>>();
        assert_eq!(names(&reading("/lab"), "ann"), names(&reading("/lab/"), "Ann"));
        assert_ne!(names(&reading("/lab"), "ann"), names(&reading("/lab"), "bob"));
        assert_ne!(names(&reading("/lab"), "ann"), names(&writing, "ann"));
    }
}
