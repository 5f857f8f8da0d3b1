//! Finds the files that a scene refers to, and names the missing ones.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use idlegrid_files::{Result, Upload, refuse};

const MAX_LISTED: usize = 20;

/// Paths relative to the root of the upload.
pub type Paths = BTreeSet<String>;

/// Appended to an error about a file that the scene can be drawn without.
pub const SKIP_HINT: &str = "`skip_missing` draws the scene without";

/// The files that a scene refers to: those that were uploaded, and the paths of the others.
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
        // Several paths may resolve to one file, which is read only once.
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

/// A message that names all the missing files at once, so that one more try is enough.
pub fn name_missing(paths: &Paths) -> Option<String> {
    match paths.len() {
        0 => None,
        1 => Some(format!("the file {} is missing", listed(paths))),
        count => Some(format!("{count} files are missing: {}", listed(paths))),
    }
}

/// Whether the file at `found` may be used for the path `wanted`. A file of the same name in
/// another folder may, unless the scene `needs` it too: `oak/colour.png` is not the missing
/// `steel/colour.png`.
pub fn may_stand_for(found: &str, wanted: &str, needs: &Paths) -> bool {
    !needs.contains(found) || found.to_lowercase() == wanted.to_lowercase()
}

/// Resolves the path of a texture or an MTL file. Exporters often write its path on the author's
/// PC, so a path that leads outside the upload is reduced to its base name.
pub fn resolve_loosely(from: &str, written: &str) -> Result<String> {
    Upload::resolve(from, written).or_else(|error| match written.rsplit(['/', '\\', ':']).next() {
        None | Some("" | "." | "..") => Err(error),
        Some(name) => Upload::resolve(from, name),
    })
}

/// Quotes and shortens an untrusted name, for a message.
pub fn quoted(name: &str) -> String {
    format!("{:?}", &name[..name.floor_char_boundary(200)])
}

/// Lists the first few names, for a message.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter().map(|name| quoted(name.as_ref()));
    let first: Vec<_> = names.by_ref().take(MAX_LISTED).collect();
    first.join(", ") + if names.next().is_some() { " and more" } else { "" }
}
