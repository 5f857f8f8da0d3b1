//! A scene that comes as a zip. Only the files that it needs are unpacked, and only into memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{Cursor, Read};

use bytes::Bytes;
use idlegrid_common::ByteSize;
use zip::ZipArchive;

use super::gltf;
use crate::{JobError, Result, Upload, refuse};

/// What is unpacked may be so many times the zip's size, and a little more.
const MAX_GROWTH: u64 = 100;
const FREE_BYTES: u64 = 64 << 20;
const MAX_ENTRIES: usize = 100_000;

pub(super) fn is_zip(file: &[u8]) -> bool {
    file.starts_with(b"PK\x03\x04") || file.starts_with(b"PK\x05\x06")
}

/// The scene within a zip.
pub(super) struct Unpacked {
    pub scene: String,
    pub files: Upload,
    pub warning: Option<String>,
}

struct Archive {
    zip: ZipArchive<Cursor<Bytes>>,
    /// Each file's path, and its place in the zip.
    entries: BTreeMap<String, usize>,
    /// The same, by paths in lower case.
    alike: HashMap<String, usize>,
    limit: u64,
    unpacked: u64,
}

/// Of several scenes, it takes the one nearest the top.
pub(super) fn unpack(zip: Bytes) -> Result<Unpacked> {
    let mut archive = Archive::open(zip)?;
    let is_scene =
        |path: &str| [".glb", ".gltf"].iter().any(|ending| path.to_lowercase().ends_with(ending));
    let mut scenes: Vec<_> =
        archive.entries.clone().into_iter().filter(|(path, _)| is_scene(path)).collect();
    scenes.sort_by_key(|(path, _)| (path.matches('/').count(), path.clone()));
    let Some((scene, index)) = scenes.first().cloned() else {
        refuse!("the zip has no .glb or .gltf file")
    };

    let contents = archive.read(index)?;
    let needed = gltf::files_needed(&contents).map_err(|error| error.within(&scene))?;
    let name = scene.rsplit('/').next().unwrap_or_default().to_owned();
    let mut files = Upload::of_file(&name, contents.into())?;
    for path in needed.into_iter().collect::<BTreeSet<_>>() {
        // The importer names any that is missing.
        if let Some(index) = archive.find(&Upload::resolve(&scene, &path)?).filter(|_| path != name)
        {
            files.add(&path, archive.read(index)?.into())?;
        }
    }
    let warning = (scenes.len() > 1)
        .then(|| format!("the zip has {} scenes, of which {scene:?} is drawn", scenes.len()));
    Ok(Unpacked { scene: name, files, warning })
}

fn unreadable(error: impl std::fmt::Display) -> JobError {
    JobError::Mistake(format!("the zip cannot be read: {error}"))
}

impl Archive {
    fn open(bytes: Bytes) -> Result<Self> {
        let limit = (FREE_BYTES + MAX_GROWTH * bytes.len() as u64).min(Upload::MAX_IN_MEMORY);
        let zip = ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
        if zip.len() > MAX_ENTRIES {
            refuse!("a zip has at most {MAX_ENTRIES} entries");
        }
        let entry = |index| {
            let path = Upload::resolve("", zip.name_for_index(index)?).ok()?;
            // The Finder adds a file of attributes for each real one.
            (!path.rsplit('/').next()?.starts_with("._")).then_some((path, index))
        };
        let entries: BTreeMap<_, _> = (0..zip.len()).filter_map(entry).collect();
        let alike = entries.iter().map(|(path, &index)| (path.to_lowercase(), index)).collect();
        Ok(Self { entries, alike, zip, limit, unpacked: 0 })
    }

    fn find(&self, wanted: &str) -> Option<usize> {
        self.entries.get(wanted).or_else(|| self.alike.get(&wanted.to_lowercase())).copied()
    }

    /// The sizes that a zip states are not believed.
    fn read(&mut self, index: usize) -> Result<Bytes> {
        let (entry, mut contents) = (self.zip.by_index(index).map_err(unreadable)?, Vec::new());
        entry
            .take(self.limit - self.unpacked + 1)
            .read_to_end(&mut contents)
            .map_err(unreadable)?;
        self.unpacked += contents.len() as u64;
        if self.unpacked > self.limit {
            refuse!(
                "the zip unpacks to more than {}; send the files themselves",
                ByteSize(self.limit)
            );
        }
        Ok(contents.into())
    }
}
