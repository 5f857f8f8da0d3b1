//! The file that a result goes to.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use idlegrid_agent::process::WrongCall;
use idlegrid_common::Digest;
use idlegrid_common::api::Format;
use idlegrid_common::spec::JobSpec;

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
        Ok(Self {
            format: format.ok_or(
                "the name must end in .png or .exr for a picture, or .npy or .csv for an array",
            )?,
            path,
        })
    }

    pub fn parser() -> impl clap::builder::TypedValueParser<Value = Self> {
        clap::builder::TypedValueParser::try_map(
            clap::builder::PathBufValueParser::new(),
            Self::parse,
        )
    }

    /// Fails if a job has no result of this format.
    pub fn check_format(&self, spec: &JobSpec) -> Result<(), WrongCall> {
        let wrong = |error| WrongCall(format!("cannot write {}: {error}", self.path.display()));
        spec.format(Some(self.format)).map(drop).map_err(wrong)
    }

    /// Fails now, rather than after the job, if the file could not be written.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.path.is_dir(), "cannot write {}: it is a folder", self.path.display());
        let trial = self.draft(&std::process::id().to_string());
        fs::File::create(&trial)
            .and_then(|_| fs::remove_file(trial))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Where the file is gathered, so that nobody sees half of it. `tag` tells its contents from others.
    pub fn draft(&self, tag: &str) -> PathBuf {
        let name = Digest::of(self.path.file_name().unwrap_or_default().as_encoded_bytes());
        self.path.with_file_name(format!(".idlegrid-{:.8}-{tag}.part", name.to_string()))
    }
}
