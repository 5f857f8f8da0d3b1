//! The file that a result goes to.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use idlegrid_common::api::Format;
use tempfile::NamedTempFile;

#[derive(Clone)]
pub struct Output {
    pub path: PathBuf,
    pub format: Format,
}

impl Output {
    /// For the command line: the ending picks the format.
    pub fn parse(path: PathBuf) -> Result<Self, &'static str> {
        let format =
            path.extension().and_then(|ending| ending.to_str()?.to_ascii_lowercase().parse().ok());
        Ok(Self { format: format.ok_or("the name must end in .png or .exr")?, path })
    }

    pub fn parser() -> impl clap::builder::TypedValueParser<Value = Self> {
        clap::builder::TypedValueParser::try_map(
            clap::builder::PathBufValueParser::new(),
            Self::parse,
        )
    }

    /// Fails now, rather than after the render, if the file could not be written.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.path.is_dir(), "cannot write {}: it is a folder", self.path.display());
        self.in_context(self.draft().map(drop))
    }

    /// Replaces the file in one step, so that nobody sees half of it.
    pub fn write(&self, pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<()> {
        self.in_context(self.draft().and_then(|mut draft| {
            pieces.into_iter().try_for_each(|piece| draft.write_all(piece.as_ref()))?;
            Ok(draft.persist(&self.path).map(drop)?)
        }))
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let folder = self
            .path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        // `File::create_new` gives the usual permissions, where a temporary file would be private.
        tempfile::Builder::new()
            .prefix(".idlegrid-")
            .make_in(folder, |path| std::fs::File::create_new(path))
    }

    fn in_context(&self, outcome: io::Result<()>) -> Result<()> {
        outcome.with_context(|| format!("cannot write {}", self.path.display()))
    }
}
