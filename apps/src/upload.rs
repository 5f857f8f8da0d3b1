//! The files that came with a job, and the only place where a name in a job is looked up.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::{Result, refuse};

const MAX_NAME_BYTES: usize = 1024;

/// Files by their path within the upload.
#[derive(Clone, Default)]
pub struct Upload {
    files: BTreeMap<String, Bytes>,
}

impl Upload {
    /// The most files in one upload.
    pub const MAX_FILES: usize = 4096;

    /// An upload that starts with this one file.
    pub fn of_file(name: &str, contents: Bytes) -> Result<Self> {
        let mut upload = Self::default();
        upload.add(name, contents)?;
        Ok(upload)
    }

    /// Adds a file.
    pub fn add(&mut self, name: &str, contents: Bytes) -> Result<()> {
        if self.files.len() == Self::MAX_FILES {
            refuse!("an upload has at most {} files", Self::MAX_FILES);
        }
        if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            refuse!("a file's name has at most {MAX_NAME_BYTES} bytes, and no control characters");
        }
        if self.files.insert(Self::resolve("", name)?, contents).is_some() {
            refuse!("the upload has two files named {name:?}");
        }
        Ok(())
    }

    /// Each file's path and contents.
    pub fn files(&self) -> impl Iterator<Item = (&str, &Bytes)> {
        self.files.iter().map(|(name, contents)| (name.as_str(), contents))
    }

    /// The path within the upload that `path` means when the file `from` names it.
    pub(crate) fn resolve(from: &str, path: &str) -> Result<String> {
        let first = path.split(['/', '\\']).next().unwrap_or_default();
        if first.is_empty() || first.contains(':') {
            refuse!(
                "{path:?} is not a relative path; a job can use only the files uploaded with it"
            );
        }
        let mut parts: Vec<&str> = from.split('/').collect();
        parts.pop();
        for part in path.split(['/', '\\']) {
            match part {
                "" | "." => {}
                ".." if parts.pop().is_some() => {}
                ".." => refuse!(
                    "{path:?} leads out of the scene's folder; put the file beside the scene"
                ),
                _ => parts.push(part),
            }
        }
        Ok(parts.join("/"))
    }

    /// The file at a resolved path. Failing that, the only one with the same name in any folder and
    /// case: browsers and `curl` drop folders, and scenes made on Windows are careless of case.
    pub(crate) fn get(&self, path: &str) -> Result<&Bytes> {
        if let Some(contents) = self.files.get(path) {
            return Ok(contents);
        }
        let name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_lowercase();
        let wanted = name(path);
        let mut alike = self.files.iter().filter(|(other, _)| name(other) == wanted);
        match (alike.next(), alike.next()) {
            (Some((_, contents)), None) => Ok(contents),
            _ => refuse!("the file {path:?} is missing from the upload"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_resolve_within_the_upload_or_not_at_all() {
        assert_eq!(Upload::resolve("a/b/s.gltf", ".\\..\\é x/c.bin").unwrap(), "a/é x/c.bin");
        for path in [
            "../x",
            "a/../../x",
            "/x",
            "\\\\host\\x",
            "C:\\x",
            "file:///x",
            "http://127.0.0.1/x",
            "",
        ] {
            assert!(Upload::resolve("s.gltf", path).is_err(), "{path}");
        }
    }

    #[test]
    fn a_file_is_found_without_its_folder_or_case_unless_that_is_ambiguous() {
        let mut upload = Upload::default();
        upload.add("Mesh.BIN", Bytes::from_static(b"1")).unwrap();
        assert_eq!(upload.get("data/mesh.bin").unwrap(), &b"1"[..]);
        upload.add("other/mesh.bin", Bytes::from_static(b"2")).unwrap();
        assert!(upload.get("data/mesh.bin").is_err());
    }
}
