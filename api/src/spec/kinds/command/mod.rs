//! `kind = "command"`: a program that is run once for each item.

mod module;
mod range;
mod shells;

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_common::task::template::{Template, Word};
use idlegrid_common::task::{Access, is_plain_path, wasi};
use idlegrid_common::{ByteSize, parse_duration};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

pub use self::range::NumberRange;
use crate::spec::{Flow, Hosts, KindSpec, NamedFile, Placement, SpecError, Verify, within};
use crate::{Format, MAX_UPLOAD_BYTES, RetryChanges};

const MAX_RETRIES: u64 = 10;
const MAX_CORES: u64 = 1024;
const MAX_FOLDERS: u64 = 16;
const DEFAULT_MAX_OUTPUT: &str = "4GiB";
/// A task cannot start in less memory than this.
const MIN_MEMORY: u64 = 4 << 20;
const MAX_TITLE_CHARACTERS: usize = 60;
const SYSTEMS: [&str; 3] = ["linux", "windows", "macos"];
const PROCESSORS: [&str; 2] = ["x86_64", "aarch64"];

/// A program that is run once for each item. The items come from one of `items`, `range`, `list` and `table`.
///
/// An argument or an item that names an uploaded file, or a folder of them, puts that in the task's folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct CommandSpec {
    /// The program and its arguments. `{}` is the item, `{.}` is that without its extension, `{/}` without its
    /// folder, and `{/.}` without both. `{#}` is the task's number, and `{name}` a column. With no placeholder, the
    /// item is appended.
    #[serde(deserialize_with = "texts")]
    #[schema(required = true)]
    pub command: Vec<String>,
    /// The items.
    #[serde(deserialize_with = "texts", skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<String>,
    /// Whole numbers as the items: `1-100`, `001-100` to pad them, or `0-100:5` with a step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<String>,
    /// The name of an uploaded file with one item on each line. In a `.jsonl` file each line is a JSON string, or
    /// with `columns` a list of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub list: Option<String>,
    /// The name of an uploaded CSV file whose first row names its columns. Each other row is an item.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// The names of the values in each row of a `.jsonl` list. A table fills this in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// Whether more items may be added, until the job is closed.
    pub open: bool,
    /// More uploaded files and folders that every task gets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub with: Vec<String>,
    /// For a platform such as `windows-x86_64`, the uploaded program to run in place of the command's first word.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub programs: BTreeMap<String, String>,
    /// For each platform, software that its hosts unpack once. If there are any, other platforms cannot run the job.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub runtimes: BTreeMap<String, RuntimeSpec>,
    /// Whether the program stays alive, and reads one task after another from its standard input.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub worker: bool,
    /// Folders to make in each task's folder before it starts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub make_folders: Vec<String>,
    /// The name of an uploaded JSON file that gives other files' `modified` (seconds since 1970) and `executable`,
    /// by path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes: Option<String>,
    /// The file that is each task's standard input, such as `{}`. By default that is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// For a `.wasm` program. With a task's number, it decides the task's clock and its random numbers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u32>,
    /// Environment variables to set.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Patterns such as `*.png`, to return only the files that match. By default, all that a task makes or changes.
    #[serde(rename = "return", skip_serializing_if = "Vec::is_empty")]
    pub returns: Vec<String>,
    /// A file in which a task saves its state. When that changes, its folder and its output are stored, and put back
    /// wherever it runs next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
    /// How often a failed task is tried again, up to 10.
    pub retries: u32,
    /// Whether the job stops if its first 20 tasks all fail alike.
    pub stop_early: bool,
    /// The longest that a task may run, such as `10m`. By default there is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
    /// The cores that a task takes.
    pub cores: u32,
    /// Whether a task takes its host's GPUs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gpu: bool,
    /// The memory that a task takes, such as `2GiB`. By default it may use what its host has to spare, and a
    /// `.wasm` program 1 GiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<String>,
    /// The most that a task may print and return.
    pub max_output: String,
    /// Whether tasks use the network. Only PCs that allow it to the job's account get them.
    pub network: bool,
    /// The hosts' own folders that tasks read. Only PCs that allow it to the job's account get them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<String>,
    /// The hosts' own folders that tasks also change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writable_folders: Vec<String>,
    /// Whether a task that may have side effects runs again after its host is lost.
    pub repeat_lost: bool,
    /// For items that are added to an open job, how many it has already. It is no key of a job file.
    #[serde(skip)]
    pub earlier_items: u64,
}

/// Software that tasks can only read, such as an interpreter with its libraries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RuntimeSpec {
    /// The names of uploaded `.tar.gz` files, which are all unpacked into one folder.
    pub archives: Vec<String>,
    /// The file in that folder to run in place of the command's first word.
    pub program: String,
}

impl Default for CommandSpec {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            items: Vec::new(),
            range: None,
            list: None,
            table: None,
            columns: Vec::new(),
            open: false,
            with: Vec::new(),
            programs: BTreeMap::new(),
            runtimes: BTreeMap::new(),
            worker: false,
            make_folders: Vec::new(),
            attributes: None,
            stdin: None,
            seed: None,
            env: BTreeMap::new(),
            returns: Vec::new(),
            checkpoint: None,
            retries: 1,
            stop_early: true,
            timeout: None,
            cores: 1,
            gpu: false,
            memory: None,
            max_output: DEFAULT_MAX_OUTPUT.into(),
            network: false,
            folders: Vec::new(),
            writable_folders: Vec::new(),
            repeat_lost: false,
            earlier_items: 0,
        }
    }
}

/// Reads a list of strings, in which a whole number may go without quotes. Any other number may not, since `0.10`
/// would not arrive as it was written.
fn texts<'de, D: Deserializer<'de>>(reader: D) -> Result<Vec<String>, D::Error> {
    let text = |value| match value {
        Value::String(text) => Ok(text),
        Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
        other => Err(serde::de::Error::custom(format!("{other} must be a string, in quotes"))),
    };
    Vec::<Value>::deserialize(reader)?.into_iter().map(text).collect()
}

/// The limits of one task.
#[derive(Clone, Copy, Debug)]
pub struct TaskLimits {
    /// Its `timeout`.
    pub time: Option<Duration>,
    /// Its `memory`, in bytes.
    pub memory: Option<u64>,
    /// Its `max_output`, in bytes.
    pub output: u64,
}

fn refuse<T>(key: &str, problem: impl std::fmt::Display) -> Result<T, SpecError> {
    Err(SpecError(format!("{key}: {problem}")))
}

fn size(key: &str, text: &str, least: u64, most: u64) -> Result<u64, SpecError> {
    match text.parse() {
        Ok(ByteSize(bytes)) if (least..=most).contains(&bytes) => Ok(bytes),
        Ok(size) => {
            refuse(key, format!("{size} is not from {} to {}", ByteSize(least), ByteSize(most)))
        }
        Err(problem) => refuse(key, problem),
    }
}

/// Refuses a name that is no platform's, such as `linux-x86_64`. The error starts with `key`.
pub fn check_platform(key: &str, name: &str) -> Result<(), SpecError> {
    match name.split_once('-') {
        Some((system, cpu)) if SYSTEMS.contains(&system) && PROCESSORS.contains(&cpu) => Ok(()),
        _ => refuse(
            key,
            format!(
                "{name:?} is no platform; one is linux, windows or macos, and then -x86_64 or -aarch64"
            ),
        ),
    }
}

pub(super) fn check_runtimes(runtimes: &BTreeMap<String, RuntimeSpec>) -> Result<(), SpecError> {
    runtimes.keys().try_for_each(|name| check_platform("runtimes", name))?;
    match runtimes.values().find(|it| !is_plain_path(&it.program)) {
        Some(RuntimeSpec { program, .. }) => refuse(
            "runtimes",
            format!("{program:?} must be a path within the archives, such as bin/a"),
        ),
        None => Ok(()),
    }
}

impl CommandSpec {
    /// Whether its program is a WebAssembly module.
    pub fn is_module(&self) -> bool {
        self.command.first().is_some_and(|program| wasi::is_module(program))
    }

    /// Whether hosts' results cannot be compared, so that it stays on trusted hosts unless it says otherwise.
    pub fn cannot_be_checked(&self) -> bool {
        self.open || (self.is_module() && self.checkpoint.is_some())
    }

    /// Its words and its standard input, with their placeholders found.
    pub fn template(&self) -> Template {
        Template::parse(&self.command, self.stdin.as_deref(), &self.columns)
    }

    /// Reads the keys that limit a task.
    pub fn limits(&self) -> Result<TaskLimits, SpecError> {
        let time = |text: &str| {
            let seconds =
                text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
            match seconds.or_else(|| parse_duration(text)).filter(|time| !time.is_zero()) {
                Some(time) => Ok(time),
                None => refuse("timeout", "a time looks like 90s, 10m or 2h"),
            }
        };
        let most_memory = if self.is_module() { wasi::MAX_MEMORY } else { 1 << 50 };
        let memory = |text| size("memory", text, MIN_MEMORY, most_memory);
        Ok(TaskLimits {
            time: self.timeout.as_deref().map(time).transpose()?,
            memory: self.memory.as_deref().map(memory).transpose()?,
            output: size("max_output", &self.max_output, 1, MAX_UPLOAD_BYTES)?,
        })
    }

    /// What its tasks may reach outside their own folders.
    pub fn access(&self) -> Access {
        Access {
            network: self.network,
            folders: self.folders.clone(),
            writable_folders: self.writable_folders.clone(),
        }
    }

    /// Its own settings, as changes that give them to another job.
    pub fn retry_changes(&self) -> RetryChanges {
        let or_none = |text: &Option<String>| text.clone().or(Some("none".into()));
        RetryChanges {
            retries: Some(self.retries),
            timeout: or_none(&self.timeout),
            cores: Some(self.cores),
            memory: or_none(&self.memory),
            max_output: Some(self.max_output.clone()),
            stop_early: Some(self.stop_early),
        }
    }

    /// Applies the changes that are given.
    pub fn change(&mut self, changes: RetryChanges) {
        let optional = |new: Option<String>, old: &mut Option<String>| {
            *old = new.or(old.take()).filter(|text| text != "none");
        };
        optional(changes.timeout, &mut self.timeout);
        optional(changes.memory, &mut self.memory);
        self.retries = changes.retries.unwrap_or(self.retries);
        self.cores = changes.cores.unwrap_or(self.cores);
        self.stop_early = changes.stop_early.unwrap_or(self.stop_early);
        if let Some(max_output) = changes.max_output {
            self.max_output = max_output;
        }
    }

    /// Refuses a placeholder in a shell's script, or in the checkpoint's name. Call it again once a table has given the `columns`.
    pub fn check_placeholders(&self) -> Result<(), SpecError> {
        if self
            .checkpoint
            .as_ref()
            .is_some_and(|name| Word::parse(name, &self.columns).has_placeholder())
        {
            return refuse(
                "checkpoint",
                "it cannot have a placeholder; each task has its own folder, so one name does for all",
            );
        }
        shells::check(&self.command, &self.columns).or_else(|problem| refuse("command", problem))
    }

    pub(crate) fn check_policies(
        &self,
        placement: Placement,
        verify: Verify,
        hosts: Option<Hosts>,
    ) -> Result<(), SpecError> {
        match verify {
            _ if placement != Placement::Auto => refuse("placement", "tasks are not placed"),
            Verify::None => Ok(()),
            // It then stays on trusted hosts, where tasks get no spot checks.
            Verify::Spot if self.cannot_be_checked() && hosts != Some(Hosts::Any) => Ok(()),
            _ if self.open => refuse("verify", "an open job cannot be checked"),
            _ if self.cannot_be_checked() => refuse(
                "verify",
                "a .wasm task that goes on from another host's checkpoint cannot be checked; \
                 leave out `checkpoint`, or set `verify` to \"none\"",
            ),
            _ if self.access().has_side_effects() => {
                refuse("verify", "a check would run a task with side effects twice")
            }
            _ => Ok(()),
        }
    }

    fn check_items(&self) -> Result<(), SpecError> {
        let sources = [
            !self.items.is_empty(),
            self.range.is_some(),
            self.list.is_some(),
            self.table.is_some(),
        ];
        match sources.into_iter().filter(|&is_given| is_given).count() {
            0 if !self.open => {
                refuse("items", "there are none; give `items`, `range`, `list` or `table`")
            }
            2.. => refuse("items", "give only one of `items`, `range`, `list` and `table`"),
            _ => match self.range.as_deref().map(str::parse::<NumberRange>) {
                Some(Err(problem)) => refuse("range", problem),
                _ => Ok(()),
            },
        }
    }

    /// Refuses keys that cannot go together.
    fn check_program(&self) -> Result<(), SpecError> {
        let has_placeholder = |word: &String| Word::parse(word, &self.columns).has_placeholder();
        if !self.runtimes.is_empty() && !self.programs.is_empty() {
            refuse("runtimes", "each has its own program, so they cannot go with `programs`")
        } else if self.worker && self.command.iter().any(has_placeholder) {
            refuse(
                "command",
                "a worker is started once for many items, so it cannot have a placeholder",
            )
        } else if self.worker && self.stdin.is_some() {
            refuse("stdin", "a worker reads its tasks from its standard input")
        } else if self.worker && (self.checkpoint.is_some() || !self.returns.is_empty()) {
            refuse(
                "worker",
                "it chooses the files that it returns, so it cannot have `checkpoint` or `return`",
            )
        } else {
            Ok(())
        }
    }

    fn check_paths(&self) -> Result<(), SpecError> {
        self.programs.keys().try_for_each(|name| check_platform("programs", name))?;
        check_runtimes(&self.runtimes)?;
        for (key, paths) in
            [("make_folders", &self.make_folders[..]), ("checkpoint", self.checkpoint.as_slice())]
        {
            if let Some(path) = paths.iter().find(|path| !is_plain_path(path)) {
                return refuse(
                    key,
                    format!("{path:?} must be a path within the task's folder, such as a/b"),
                );
            }
        }
        for (key, paths) in
            [("folders", &self.folders), ("writable_folders", &self.writable_folders)]
        {
            within(key, paths.len() as u64, 0..=MAX_FOLDERS)?;
            let is_absolute =
                |path: &str| path.starts_with(['/', '\\']) || path.get(1..2) == Some(":");
            if let Some(path) = paths.iter().find(|path| !is_absolute(path)) {
                return refuse(
                    key,
                    format!("{path:?} must be a whole path on the hosts, such as /mnt/lab"),
                );
            }
        }
        Ok(())
    }
}

impl KindSpec for CommandSpec {
    fn check(&self) -> Result<(), SpecError> {
        if self.command.first().is_none_or(String::is_empty) {
            return refuse(
                "command",
                "it needs a program, and then its arguments, such as [\"gzip\", \"-k\", \"{}\"]",
            );
        }
        if self.command.iter().chain(self.env.values()).any(|word| word.contains('\0')) {
            return refuse("command", "no program can be given a NUL character");
        }
        if let Some(name) =
            self.env.keys().find(|name| name.is_empty() || name.contains(['=', '\0']))
        {
            return refuse("env", format!("{name:?} is not the name of a variable"));
        }
        within("retries", self.retries.into(), 0..=MAX_RETRIES)?;
        within("cores", self.cores.into(), 1..=MAX_CORES)?;
        self.limits()?;
        self.check_placeholders()?;
        self.check_program()?;
        module::check(self)?;
        self.check_items()?;
        self.check_paths()
    }

    fn title(&self) -> String {
        let line = self.command.join(" ").replace(char::is_control, " ");
        match line.char_indices().nth(MAX_TITLE_CHARACTERS) {
            Some((end, _)) => format!("{}…", &line[..end]),
            None => line,
        }
    }

    fn public_label(&self) -> String {
        if self.is_module() { "a WebAssembly program" } else { "a program" }.into()
    }

    fn runs_owners_code(&self) -> bool {
        true
    }

    fn flow(&self) -> Flow {
        Flow::Tasks
    }

    /// Which files a command needs depends on its items, so a client gathers them in another way.
    fn files(&mut self) -> Vec<NamedFile<'_>> {
        Vec::new()
    }

    fn formats(&self) -> &'static [Format] {
        &[Format::Zip]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::spec::{JobSpec, Verify};

    fn read(keys: serde_json::Value) -> Result<JobSpec, String> {
        let mut spec = json!({"kind": "command", "command": ["echo"], "items": [1, "b"]});
        spec.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        JobSpec::read(spec).map_err(|error| error.to_string())
    }

    #[test]
    fn each_wrong_key_is_named() {
        for (keys, expected) in [
            (json!({"command": []}), "command: it needs a program"),
            (json!({"items": [0.1]}), "must be a string, in quotes"),
            (json!({"items": []}), "items: there are none"),
            (json!({"range": "1-3"}), "give only one of"),
            (json!({"timeout": "0s"}), "timeout: a time looks like"),
            (json!({"memory": "1KB"}), "memory: 1000 B is not from 4 MiB"),
            (json!({"programs": {"windows": "a.exe"}}), "programs: \"windows\" is no platform"),
            (json!({"checkpoint": "../state"}), "checkpoint: \"../state\" must be a path within"),
            (json!({"checkpoint": "{#}.bin"}), "checkpoint: it cannot have a placeholder"),
            (json!({"folders": ["lab"]}), "folders: \"lab\" must be a whole path"),
            (json!({"worker": true, "command": ["a", "{}"]}), "command: a worker is started once"),
            (json!({"worker": true, "checkpoint": "a"}), "worker: it chooses the files"),
            (
                json!({"runtimes": {"linux-x86_64": {"archives": [], "program": "/bin/sh"}}}),
                "runtimes: \"/bin/sh\" must be",
            ),
            (json!({"seed": 1}), "seed: only a .wasm program"),
            (json!({"command": ["{}.wasm"]}), "command: all tasks must run the same"),
            (json!({"command": ["a.wasm"], "network": true}), "network: a .wasm program reaches"),
            (json!({"command": ["a.wasm"], "memory": "5GiB"}), "is not from 4 MiB to 4 GiB"),
            (json!({"rule": "gss"}), "rule: tasks are batched"),
            (
                json!({"hosts": "any"}),
                "verify: a program that volunteers' PCs may run must name it",
            ),
            (json!({"hosts": "any", "verify": "spot", "network": true}), "side effects twice"),
        ] {
            let message = read(keys).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn tasks_are_checked_only_on_any_hosts_and_a_stored_spec_reads_back() {
        assert_eq!(read(json!({"verify": "quorum"})).unwrap().verify, Verify::None);
        let spec = read(json!({"verify": "quorum", "hosts": "any"})).unwrap();
        assert_eq!(spec.verify, Verify::Quorum);
        let module = read(json!({"command": ["a.wasm"], "hosts": "any"})).unwrap();
        assert_eq!(module.verify, Verify::Spot);
        assert_eq!(serde_json::from_value::<JobSpec>(json!(spec)).unwrap(), spec);
    }
}
