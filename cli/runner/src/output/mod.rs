//! The file that a result goes to.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use idlegrid_api::Format;
use idlegrid_api::spec::{Frames, JobSpec};
use idlegrid_common::Digest;
use idlegrid_console::WrongCall;
use idlegrid_files::{Place, Upload};

#[derive(Clone)]
pub struct Output {
    pub path: PathBuf,
    pub format: Format,
}

impl Output {
    /// For the command line: the ending picks the format. A zip is of PNGs, unless it is `.exr.zip`.
    pub fn parse(path: PathBuf) -> Result<Self, &'static str> {
        let format_of = |path: &Path| path.extension()?.to_str()?.to_ascii_lowercase().parse().ok();
        let format = match is_zip(&path) {
            true => format_of(&path.with_extension("")).or(Some(Format::Png)),
            false => format_of(&path),
        };
        Ok(Self {
            format: format.ok_or(
                "the name must end in .png or .exr for a picture, .zip for frames, or .npy or .csv for an array",
            )?,
            path,
        })
    }

    pub fn is_zip(&self) -> bool {
        is_zip(&self.path)
    }

    /// The number takes the place of the name's last run of `#`, or else goes before its ending.
    pub fn of_frame(&self, numbers: Frames, number: u32) -> Self {
        let stem = self.path.file_stem().unwrap_or_default().to_string_lossy();
        let stem = match stem.rsplit_once('#') {
            Some((before, after)) => {
                let start = before.trim_end_matches('#');
                format!("{start}{number:0width$}{after}", width = before.len() - start.len() + 1)
            }
            None => format!("{stem}-{}", numbers.padded(number)),
        };
        let ending = self.path.extension().unwrap_or_default().to_string_lossy();
        Self { path: self.path.with_file_name(format!("{stem}.{ending}")), format: self.format }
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
        if self.is_zip() && spec.frames().is_none() {
            return Err(wrong("only an animation's result is a zip".to_owned()));
        }
        spec.format(Some(self.format)).map(drop).map_err(|error| wrong(error.to_string()))
    }

    /// Fails now, rather than after the job, if the file could not be written.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.path.is_dir(), "cannot write {}: it is a folder", self.path.display());
        let trial = self.draft(&std::process::id().to_string());
        fs::File::create(&trial)
            .and_then(|_| fs::remove_file(trial))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Fails if the result, or one of its frames, would replace a file of the job.
    pub fn check_apart_from(&self, spec: &JobSpec, upload: &Upload) -> Result<(), WrongCall> {
        let inputs = upload.files().filter_map(|(_, file)| match &file.place {
            Place::File(path) => Some(path.as_path()),
            _ => None,
        });
        self.check_apart_from_paths(spec, inputs)
    }

    /// The same for a job that is on a grid, whose files have the names that they had beside its job file.
    pub fn check_apart_from_names(&self, spec: &JobSpec) -> Result<(), WrongCall> {
        let folder = self.path.with_file_name("");
        let names = spec.kind.files();
        let paths: Vec<_> =
            names.iter().flat_map(|name| [folder.join(name), name.into()]).collect();
        self.check_apart_from_paths(spec, paths.iter().map(PathBuf::as_path))
    }

    fn check_apart_from_paths<'a>(
        &self,
        spec: &JobSpec,
        inputs: impl Iterator<Item = &'a Path>,
    ) -> Result<(), WrongCall> {
        let inputs: HashSet<_> = inputs.filter_map(|path| path.canonicalize().ok()).collect();
        let written = match spec.frames().filter(|_| !self.is_zip()) {
            Some(all) => {
                (all.first..=all.last).map(|frame| self.of_frame(all, frame).path).collect()
            }
            None => vec![self.path.clone()],
        };
        match written.iter().find(|path| path.canonicalize().is_ok_and(|it| inputs.contains(&it))) {
            Some(path) => Err(WrongCall(format!(
                "cannot write {}: it is one of the job's own inputs; choose another -o",
                path.display()
            ))),
            None => Ok(()),
        }
    }

    /// Where the file is gathered, so that nobody sees half of it. `tag` tells its contents from others.
    pub fn draft(&self, tag: &str) -> PathBuf {
        let name = Digest::of(self.path.file_name().unwrap_or_default().as_encoded_bytes());
        self.path.with_file_name(format!(".idlegrid-{:.8}-{tag}.part", name.to_string()))
    }
}

fn is_zip(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("zip"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_numbered_so_that_their_names_sort() {
        for (name, last, expected) in [
            ("a#/shot.v2.PNG", 120, "a#/shot.v2-0007.PNG"),
            ("shot.exr", 10_000, "shot-00007.exr"),
            ("#1 é.###.a.png", 120, "#1 é.007.a.png"),
        ] {
            let file = Output::parse(name.into()).unwrap().of_frame(Frames { first: 1, last }, 7);
            assert_eq!(file.path, Path::new(expected));
        }
        let format = |name: &str| Output::parse(name.into()).unwrap().format;
        assert_eq!(["a.v2.zip", "a.EXR.ZIP"].map(format), [Format::Png, Format::Exr]);
    }
}
