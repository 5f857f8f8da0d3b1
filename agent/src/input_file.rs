//! An input that is on the disk.

use std::io;
use std::path::{Path, PathBuf};

/// A file that stays in place for as long as this lives.
pub(crate) struct InputFile {
    pub path: PathBuf,
    pub length: u64,
    /// Keeps the file from being evicted or deleted.
    pub _guard: Box<dyn Send + Sync>,
}

impl InputFile {
    /// Writes `bytes` to a temporary file in `folder`.
    pub fn of_bytes(bytes: &[u8], folder: &Path) -> io::Result<Self> {
        let file = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
        std::fs::write(&file, bytes)?;
        Ok(Self { path: file.to_path_buf(), length: bytes.len() as u64, _guard: Box::new(file) })
    }
}
