//! Relates the paths in a command's arguments to the files on this PC.

use std::collections::HashSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use idlegrid_api::spec::CommandSpec;
use idlegrid_console::UsageError;
use idlegrid_jobs::command::paths::{candidates, normalised};

/// Where every host has its own programs.
const SYSTEM_FOLDERS: [&str; 5] = ["/bin", "/sbin", "/usr", "/System", "C:\\Windows"];
/// What every task has of `/dev`.
const DEVICES: [&str; 7] = ["null", "zero", "random", "urandom", "stdin", "stdout", "stderr"];

/// The folder that a command's paths start from, and the paths outside it that are sent all the same.
pub struct LocalPaths {
    pub folder: PathBuf,
    /// The names in `folder`, in lower case. This saves a system call for each argument that is no path.
    names: HashSet<String>,
    /// Each path outside `folder` that `with` names: as it was written, and its name in a task's folder.
    outside: Vec<(String, String)>,
    /// The ways in which the whole path of `folder` may be written.
    spellings: Vec<String>,
    /// The hosts' own folders that the job asks for.
    host_folders: Vec<PathBuf>,
    /// Those of them that tasks may change.
    writable_folders: Vec<PathBuf>,
}

/// The path below a task's folder that `text` means, if it is such a path on this system.
fn below(text: &str) -> Option<String> {
    let has_drive = matches!(Path::new(text).components().next(), Some(Component::Prefix(_)));
    normalised(text).filter(|_| !has_drive)
}

/// What follows `prefix` in `path`, if that is `prefix` or lies below it.
fn rest_after<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix)
        .filter(|rest| rest.is_empty() || rest.starts_with(std::path::is_separator))
}

fn with_slashes(path: &str) -> String {
    path.replace(std::path::MAIN_SEPARATOR, "/")
}

impl LocalPaths {
    /// Replaces each of the spec's `with` by its path in a task's folder.
    pub fn new(folder: &Path, spec: &mut CommandSpec) -> Result<Self> {
        let unreadable = || format!("cannot read the folder {}", folder.display());
        let real = folder.canonicalize().with_context(unreadable)?;
        let entries = fs::read_dir(folder).with_context(unreadable)?.flatten();
        // A shell's `$PWD` keeps the links by which the folder was reached.
        let spellings = [
            Some(std::path::absolute(folder)?),
            Some(real.clone()),
            std::env::var_os("PWD").map(PathBuf::from),
        ];
        let is_folder = |path: &PathBuf| {
            path.parent().is_some() && path.canonicalize().is_ok_and(|it| it == real)
        };
        let spellings = spellings.into_iter().flatten().filter(is_folder);
        let mut paths = Self {
            names: entries
                .map(|entry| entry.file_name().to_string_lossy().to_lowercase())
                .collect(),
            outside: Vec::new(),
            spellings: spellings
                .map(|path| path.components().as_path().to_string_lossy().into())
                .collect(),
            host_folders: spec
                .folders
                .iter()
                .chain(&spec.writable_folders)
                .map(PathBuf::from)
                .collect(),
            writable_folders: spec.writable_folders.iter().map(PathBuf::from).collect(),
            folder: real,
        };
        for given in &mut spec.with {
            *given = paths.add_with(given)?;
        }
        Ok(paths)
    }

    /// A path outside the folder is sent under its last name.
    fn add_with(&mut self, given: &str) -> Result<String> {
        let path = self.folder.join(given);
        let real = path.canonicalize().with_context(|| format!("--with: cannot read {given}"))?;
        if let Some(plain) = below(&with_slashes(&self.relative(given).unwrap_or(given.into()))) {
            return Ok(if plain.is_empty() { ".".into() } else { plain });
        }
        let name = path.file_name().or(real.file_name()).and_then(|name| name.to_str());
        let name = name
            .with_context(|| format!("--with: {given} has no name to be sent under"))?
            .to_owned();
        if !self.names.insert(name.to_lowercase()) {
            bail!(UsageError(format!(
                "--with: {given} would be sent as {name}, and that name is taken"
            )));
        }
        self.outside.push((given.trim_end_matches(std::path::is_separator).into(), name.clone()));
        Ok(name)
    }

    /// `path` as a task must name it, if that differs.
    fn relative(&self, path: &str) -> Option<String> {
        let in_folder = self
            .spellings
            .iter()
            .find_map(|folder| Some(format!(".{}", rest_after(path, folder)?)));
        let sent = || {
            self.outside
                .iter()
                .find_map(|(given, name)| Some(format!("./{name}{}", rest_after(path, given)?)))
        };
        let is_backslashed =
            || cfg!(windows) && path.contains('\\') && Path::new(path).is_relative();
        let backslashed =
            || (is_backslashed() && self.folder.join(path).exists()).then(|| path.to_owned());
        let is_on_hosts =
            self.host_folders.iter().any(|folder| Path::new(path).starts_with(folder));
        in_folder
            .or_else(sent)
            .or_else(backslashed)
            .filter(|_| !is_on_hosts)
            .map(|path| with_slashes(&path))
    }

    /// Makes any whole path in an argument relative, if it leads into what is sent. Returns whether it did.
    pub fn make_relative(&self, argument: &mut String) -> bool {
        let found = candidates(argument)
            .find_map(|path| Some((argument.len() - path.len(), self.relative(path)?)));
        found.map(|(start, path)| argument.replace_range(start.., &path)).is_some()
    }

    /// Where the file that a task knows by this normalised path is on this PC.
    pub fn on_this_pc(&self, path: &str) -> PathBuf {
        let (first, rest) =
            path.split_once('/').map_or((path, None), |(first, rest)| (first, Some(rest)));
        let given =
            self.outside.iter().find(|(_, name)| name == first).map(|(given, _)| given.as_str());
        let mut found = self.folder.join(given.unwrap_or(first));
        found.extend(rest);
        found
    }

    /// The normalised paths in an argument that may lead to something here. Fails if it names something that
    /// exists and would not be sent.
    pub fn named_by(&self, argument: &str) -> Result<Vec<String>> {
        let mut named = Vec::new();
        for text in candidates(argument).filter(|text| !text.is_empty()) {
            match below(text) {
                Some(path) => {
                    let first = path.split('/').next().unwrap_or_default();
                    // Some systems match names that differ in how their accents are encoded.
                    if !first.is_ascii() || self.names.contains(&first.to_ascii_lowercase()) {
                        named.push(path);
                    }
                }
                None if self.is_left_behind(text) => bail!(UsageError(format!(
                    "{text:?} is on this PC, but not below the job's folder, so it would not be sent. Send it with \
                     --with, or name its folder with --folder if the hosts have it too"
                ))),
                None => {}
            }
        }
        Ok(named)
    }

    /// The files here that an argument names, and that the hosts are to have already. Those in folders that tasks
    /// may change are left out, since they may be results.
    pub fn on_hosts_too<'a>(&self, argument: &'a str) -> impl Iterator<Item = &'a Path> {
        let is_writable =
            |path: &Path| self.writable_folders.iter().any(|folder| path.starts_with(folder));
        candidates(argument)
            .map(Path::new)
            .filter(move |path| path.is_absolute() && !is_writable(path) && path.is_file())
    }

    fn is_left_behind(&self, text: &str) -> bool {
        let path = Path::new(text);
        let is_device = text.strip_prefix("/dev/").is_some_and(|name| DEVICES.contains(&name));
        let is_on_hosts = self.host_folders.iter().any(|folder| path.starts_with(folder));
        // A lone slash is far more often a separator or an operator than the root folder.
        let is_root = text.chars().all(std::path::is_separator);
        let is_expected = is_device || is_on_hosts || is_root;
        !is_expected && self.folder.join(path).exists() && !(is_system(path) && is_program(path))
    }
}

/// Whether a path is in one of the folders in which hosts have their own programs.
pub fn is_system(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// Whether a path is that of a file that may be run.
pub fn is_program(path: &Path) -> bool {
    let Ok(metadata) = fs::metadata(path) else { return false };
    #[cfg(unix)]
    let may_run = std::os::unix::fs::PermissionsExt::mode(&metadata.permissions()) & 0o111 != 0;
    #[cfg(not(unix))]
    let may_run = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("exe"));
    metadata.is_file() && may_run
}

/// The program that this PC would run for a bare name.
pub fn on_search_path(name: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").filter(|_| !name.contains(std::path::is_separator))?;
    let name = format!(
        "{}{}",
        name.trim_end_matches(std::env::consts::EXE_SUFFIX),
        std::env::consts::EXE_SUFFIX
    );
    std::env::split_paths(&folders).map(|folder| folder.join(&name)).find(|path| is_program(path))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_sent_or_made_relative_or_refused() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        for folder in ["job/in", "data", "private"] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        let mut spec = CommandSpec { with: vec!["../data/".into()], ..CommandSpec::default() };
        let paths = LocalPaths::new(&root.join("job"), &mut spec).unwrap();
        assert_eq!(spec.with, ["data"]);
        assert_eq!(
            paths.on_this_pc("data/a").canonicalize().ok(),
            root.join("data/a").canonicalize().ok()
        );

        let relative = |argument: &str| {
            let mut argument = argument.replace("ROOT", root.to_str().unwrap());
            paths.make_relative(&mut argument);
            argument.replace(root.to_str().unwrap(), "ROOT")
        };
        assert_eq!(
            ["ROOT/job/in/{}", "--in=../data/a", "ROOT/jobs", "../database"].map(relative),
            ["./in/{}", "--in=./data/a", "ROOT/jobs", "../database"]
        );
        assert_eq!(paths.named_by("if=./in/a").unwrap(), ["in/a"]);
        for harmless in ["/", "/dev/null", "/bin/sh", "../absent", "s/a/b/", ""] {
            assert!(paths.named_by(harmless).unwrap().is_empty(), "{harmless}");
        }
        for refused in ["../private", "--key=/etc/passwd", "in/../../private"] {
            assert!(paths.named_by(refused).unwrap_err().is::<UsageError>(), "{refused}");
        }
    }
}
