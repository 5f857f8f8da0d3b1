//! The builds of the agent that the server offers for download.

use std::collections::HashMap;
use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use idlegrid_api::Build;
use idlegrid_common::build::Stamp;
use idlegrid_common::task::platform;
use sha2::{Digest, Sha256};

const MAX_BUILDS: usize = 100;
/// A larger file is not searched for a stamp.
const MAX_PROGRAM_BYTES: u64 = 512 << 20;

/// Finds the builds. Its methods read files, so call them on a thread that may block.
pub struct Builds {
    /// The admin's folder, and then those in which packages put the agents of other platforms.
    folders: Vec<PathBuf>,
    /// The agent for this platform: the one beside this program, or else this program, which can act as one.
    own: Option<PathBuf>,
    platforms: FileCache<Option<String>>,
    checksums: FileCache<String>,
}

/// A build, and where it is.
pub struct BuildFile {
    pub build: Build,
    pub path: PathBuf,
}

impl Builds {
    pub fn new(downloads: PathBuf) -> Self {
        let program = std::env::current_exe().ok();
        let beside = |name: &str| program.as_ref().map(|program| program.with_file_name(name));
        let packaged = ["agents", "../share/idlegrid/agents"].into_iter().filter_map(beside);
        let agent = beside(&format!("idlegrid-agent{EXE_SUFFIX}")).filter(|agent| agent.is_file());
        Self {
            folders: [downloads].into_iter().chain(packaged).collect(),
            own: agent.or(program),
            platforms: FileCache::default(),
            checksums: FileCache::default(),
        }
    }

    /// All of them, by name. Of two programs for one platform, that of the earlier folder is offered. A folder that
    /// cannot be read counts as empty, so that the pages still work.
    pub fn list(&self) -> Vec<BuildFile> {
        let own = self.own.iter().filter_map(|path| {
            describe(format!("idlegrid-agent-{}{EXE_SUFFIX}", platform()), path, Some(platform()))
        });
        let mut builds: Vec<BuildFile> = Vec::new();
        for next in self.folders.iter().flat_map(|folder| self.in_folder(folder)).chain(own) {
            let Build { name, platform, .. } = &next.build;
            let is_same = |it: &BuildFile| {
                it.build.name == *name || (platform.is_some() && it.build.platform == *platform)
            };
            if !builds.iter().any(is_same) {
                builds.push(next);
            }
        }
        builds.sort_by(|a, b| a.build.name.cmp(&b.build.name));
        builds
    }

    /// A build's SHA-256 hash, which every system has a tool to check.
    pub fn checksum(&self, file: &BuildFile) -> io::Result<String> {
        self.checksums.get(&file.path, |bytes| {
            Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
        })
    }

    /// The files in a folder, except hidden ones. The newest comes first.
    fn in_folder(&self, folder: &Path) -> Vec<BuildFile> {
        let read = |entry: fs::DirEntry| {
            let name =
                entry.file_name().into_string().ok().filter(|name| !name.starts_with('.'))?;
            let mut file = describe(name, &entry.path(), None)?;
            if file.build.bytes <= MAX_PROGRAM_BYTES {
                file.build.platform = self.platforms.get(&file.path, platform_of).ok().flatten();
            }
            Some(file)
        };
        let mut files: Vec<_> = folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(read)
            .take(MAX_BUILDS)
            .collect();
        files.sort_by_cached_key(|file| {
            std::cmp::Reverse(file.path.metadata().and_then(|it| it.modified()).ok())
        });
        files
    }
}

fn describe(name: String, path: &Path, platform: Option<String>) -> Option<BuildFile> {
    let bytes = path.metadata().ok().filter(|metadata| metadata.is_file())?.len();
    Some(BuildFile { build: Build { name, bytes, platform }, path: path.into() })
}

/// An archive that is not compressed has a stamp too, so the file must start as a program of some system does.
fn platform_of(contents: &[u8]) -> Option<String> {
    let is_program = [&b"\x7fELF"[..], b"MZ", b"\xcf\xfa\xed\xfe"]
        .iter()
        .any(|start| contents.starts_with(start));
    Some(Stamp::find(contents).filter(|_| is_program)?.platform)
}

/// Something that is worked out from a file's contents, and again when its size or its time changes.
#[derive(Default)]
struct FileCache<T>(Mutex<HashMap<PathBuf, (u64, SystemTime, T)>>);

impl<T: Clone> FileCache<T> {
    fn get(&self, path: &Path, work_out: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
        let metadata = path.metadata()?;
        let version = (metadata.len(), metadata.modified()?);
        // The lock is kept, so that many callers read a file only once.
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((.., value)) =
            known.get(path).filter(|(bytes, time, _)| (*bytes, *time) == version)
        {
            return Ok(value.clone());
        }
        let value = work_out(&fs::read(path)?);
        known.insert(path.into(), (version.0, version.1, value.clone()));
        Ok(value)
    }
}
