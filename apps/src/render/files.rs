//! The files that a scene names.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;

use crate::{Result, Upload, refuse};

const MOST_NAMED: usize = 20;

/// Their contents, by their resolved paths.
pub struct Files(HashMap<String, Bytes>);

impl Files {
    pub fn check_count(paths: &BTreeSet<String>) -> Result<()> {
        if paths.len() >= Upload::MAX_FILES {
            refuse!(
                "it names {} files, and an upload has at most {}",
                paths.len(),
                Upload::MAX_FILES
            );
        }
        Ok(())
    }

    /// Names all that are missing at once, so that one more try is enough.
    pub fn require(paths: &BTreeSet<String>, upload: &Upload) -> Result<()> {
        Self::check_count(paths)?;
        let missing: Vec<_> = paths.iter().filter(|path| upload.find(path).is_err()).collect();
        match missing[..] {
            [] => Ok(()),
            [path] => refuse!("the file {} is missing", quoted(path)),
            _ => refuse!("{} files are missing: {}", missing.len(), listed(missing)),
        }
    }

    pub fn load(paths: BTreeSet<String>, upload: &Upload) -> Result<Self> {
        Self::require(&paths, upload)?;
        // Many paths may lead to one file.
        let (mut read, mut files) = (HashMap::new(), HashMap::new());
        for path in paths {
            let found = upload.find(&path)?;
            if !read.contains_key(found) {
                read.insert(found, upload.get(found)?.bytes()?);
            }
            files.insert(path, read[found].clone());
        }
        Ok(Self(files))
    }

    pub fn get(&self, path: &str) -> Result<Bytes> {
        match self.0.get(path) {
            Some(file) => Ok(file.clone()),
            None => refuse!("the file {} is missing", quoted(path)),
        }
    }
}

/// A name from a file, fit for a message.
pub fn quoted(name: &str) -> String {
    format!("{:?}", &name[..name.floor_char_boundary(200)])
}

/// The first of many names.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter().map(|name| quoted(name.as_ref()));
    let first: Vec<_> = names.by_ref().take(MOST_NAMED).collect();
    first.join(", ") + if names.next().is_some() { " and more" } else { "" }
}
