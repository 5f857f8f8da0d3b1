//! The files that a scene names.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use idlegrid_files::{Result, Upload, refuse};

const MAX_LISTED: usize = 20;

/// Resolved paths.
pub type Paths = BTreeSet<String>;

/// Follows an error about a file that a scene can do without.
pub const SKIP_HINT: &str = "`skip_missing` draws the scene without";

/// Those of them that were uploaded, and those that were not.
#[derive(Default)]
pub struct Files {
    found: HashMap<String, Bytes>,
    pub missing: Paths,
}

impl Files {
    pub fn check_count(paths: &Paths) -> Result<()> {
        if paths.len() >= Upload::MAX_FILES {
            refuse!(
                "it names {} files, and an upload has at most {}",
                paths.len(),
                Upload::MAX_FILES
            );
        }
        Ok(())
    }

    pub fn load(paths: &Paths, upload: &Upload) -> Result<Self> {
        Self::check_count(paths)?;
        // Many paths may lead to one file.
        let mut read = HashMap::new();
        let mut files = Self::default();
        for path in paths {
            let Some(found) =
                upload.find(path).ok().filter(|found| may_stand_for(found, path, paths))
            else {
                files.missing.insert(path.clone());
                continue;
            };
            if !read.contains_key(found) {
                read.insert(found, upload.get(found)?.bytes()?);
            }
            files.found.insert(path.clone(), read[found].clone());
        }
        Ok(files)
    }

    pub fn get(&self, path: &str) -> Result<Bytes> {
        match self.found.get(path) {
            Some(file) => Ok(file.clone()),
            None => refuse!("the file {} is missing from the upload", quoted(path)),
        }
    }
}

/// Names all that are missing at once, so that one more try is enough.
pub fn name_missing(paths: &Paths) -> Option<String> {
    match paths.len() {
        0 => None,
        1 => Some(format!("the file {} is missing", listed(paths))),
        count => Some(format!("{count} files are missing: {}", listed(paths))),
    }
}

/// Whether the file at `found` may be the one `wanted`. A namesake may, unless the scene `needs` it
/// in its own right: `oak/colour.png` is not the lost `steel/colour.png`.
pub fn may_stand_for(found: &str, wanted: &str, needs: &Paths) -> bool {
    !needs.contains(found) || found.to_lowercase() == wanted.to_lowercase()
}

/// The path of a texture or a library. Programs write where it was on its author's PC, and such a
/// one is looked for by its name alone.
pub fn resolve_loosely(from: &str, written: &str) -> Result<String> {
    Upload::resolve(from, written).or_else(|error| match written.rsplit(['/', '\\', ':']).next() {
        None | Some("" | "." | "..") => Err(error),
        Some(name) => Upload::resolve(from, name),
    })
}

/// A name from a file, fit for a message.
pub fn quoted(name: &str) -> String {
    format!("{:?}", &name[..name.floor_char_boundary(200)])
}

/// The first of many names.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter().map(|name| quoted(name.as_ref()));
    let first: Vec<_> = names.by_ref().take(MAX_LISTED).collect();
    first.join(", ") + if names.next().is_some() { " and more" } else { "" }
}
