//! A scene that comes as a zip. Only the files that it needs are unpacked, and only into memory.

use std::collections::{BTreeMap, HashMap};
use std::io::{Cursor, Read};

use bytes::Bytes;
use idlegrid_common::ByteSize;
use idlegrid_common::protocol::plain_text;
use idlegrid_files::{Content, JobError, Result, Upload, refuse};
use zip::ZipArchive;

use super::budget::Budget;
use super::files::{Paths, may_stand_for, quoted};
use super::gather_within;

/// A zip may unpack to `MAX_GROWTH` times its size, plus `FREE_BYTES`.
const MAX_GROWTH: u64 = 100;
const FREE_BYTES: u64 = 64 << 20;
const MAX_ENTRIES: usize = 100_000;

pub(super) fn is_zip(file: &[u8]) -> bool {
    file.starts_with(b"PK\x03\x04") || file.starts_with(b"PK\x05\x06")
}

/// The scene that was found in a zip, with the files that it needs.
pub(super) struct UnpackedScene {
    pub scene: String,
    pub files: Upload,
    pub warning: Option<String>,
}

struct Archive {
    zip: ZipArchive<Cursor<Bytes>>,
    /// Each file's index in the zip, by its path.
    entries: BTreeMap<String, usize>,
    /// Each file's index in the zip, by its path in lower case.
    alike: HashMap<String, usize>,
    /// Each file's path, by its base name in lower case; `None` where several files share the name.
    named: HashMap<String, Option<String>>,
    limit: u64,
    unpacked: u64,
}

/// Unpacks a zip's scene. If there are several, glTF is preferred to OBJ, and then the one in the
/// fewest folders.
pub(super) fn unpack(zip: Bytes, budget: &Budget) -> Result<UnpackedScene> {
    let mut archive = Archive::open(zip)?;
    let ends = |path: &str, ending: &str| path.to_lowercase().ends_with(ending);
    let is_scene = |path: &str| [".glb", ".gltf", ".obj"].iter().any(|ending| ends(path, ending));
    let scenes: Vec<_> =
        archive.entries.clone().into_iter().filter(|(path, _)| is_scene(path)).collect();
    let first =
        scenes.iter().min_by_key(|(path, _)| (ends(path, ".obj"), path.matches('/').count()));
    let Some((scene, index)) = first.cloned() else {
        refuse!("the zip has no .glb, .gltf or .obj file")
    };

    let contents = archive.read(index)?;
    if is_zip(&contents) {
        refuse!("{} is a zip within the zip; send it by itself", quoted(&scene));
    }
    let files = gather_within(budget, &scene, contents.into(), |path, needs| {
        archive.find(path, needs).map(|index| archive.read(index).map(Content::from)).transpose()
    });
    let files = files.map_err(|error| error.within(plain_text(&scene, 200)))?;
    let warning = (scenes.len() > 1)
        .then(|| format!("the zip has {} scenes, of which {scene:?} is drawn", scenes.len()));
    Ok(UnpackedScene { scene, files, warning })
}

fn name_of(path: &str) -> String {
    path.rsplit('/').next().unwrap_or_default().to_lowercase()
}

fn unreadable(error: impl std::fmt::Display) -> JobError {
    JobError::Invalid(format!("the zip cannot be read: {error}"))
}

impl Archive {
    fn open(bytes: Bytes) -> Result<Self> {
        let limit = (FREE_BYTES + MAX_GROWTH * bytes.len() as u64).min(Upload::MAX_IN_MEMORY);
        let mut zip = ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
        if zip.len() > MAX_ENTRIES {
            refuse!("a zip has at most {MAX_ENTRIES} entries");
        }
        let mut entries = BTreeMap::new();
        for index in 0..zip.len() {
            let Ok(entry) = zip.by_index_raw(index) else { continue };
            // macOS writes names in UTF-8 without setting the zip's flag for that.
            let name = std::str::from_utf8(entry.name_raw()).unwrap_or(entry.name());
            let path = Upload::resolve("", name).ok().filter(|_| !entry.is_dir());
            // The macOS Finder adds a `._` file of attributes for each real file.
            entries.extend(
                path.filter(|path| !name_of(path).starts_with("._")).map(|path| (path, index)),
            );
        }
        let alike = entries.iter().map(|(path, &index)| (path.to_lowercase(), index)).collect();
        let mut named = HashMap::new();
        for path in entries.keys() {
            named
                .entry(name_of(path))
                .and_modify(|only| *only = None)
                .or_insert(Some(path.clone()));
        }
        Ok(Self { entries, alike, named, zip, limit, unpacked: 0 })
    }

    fn find(&self, wanted: &str, needs: &Paths) -> Option<usize> {
        let by_path = self.entries.get(wanted).or_else(|| self.alike.get(&wanted.to_lowercase()));
        let by_name = || {
            let namesake = self.named.get(&name_of(wanted))?.as_ref()?;
            self.entries.get(namesake).filter(|_| may_stand_for(namesake, wanted, needs))
        };
        by_path.or_else(by_name).copied()
    }

    /// Unpacks one entry, and fails if it is larger than its header says.
    fn read(&mut self, index: usize) -> Result<Bytes> {
        let entry = self.zip.by_index(index).map_err(unreadable)?;
        let size = entry.size();
        let mut contents = Vec::new();
        self.unpacked = self.unpacked.saturating_add(size);
        if self.unpacked > self.limit {
            refuse!(
                "the zip unpacks to more than {}; send the files themselves",
                ByteSize(self.limit)
            );
        }
        entry.take(size + 1).read_to_end(&mut contents).map_err(unreadable)?;
        if contents.len() as u64 > size {
            return Err(unreadable("a file in it is larger than it says"));
        }
        Ok(contents.into())
    }
}
