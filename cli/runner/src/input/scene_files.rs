//! Gathers a scene and the files that it names. A scene from elsewhere could name any file on this
//! PC, and volunteers would then receive it, so nothing outside the scene's own folder is read.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use idlegrid_common::ByteSize;
use idlegrid_files::{Content, Upload};

/// The scene's name within the upload, and the upload.
pub fn gather(scene: &Path) -> Result<(String, Upload)> {
    let mut room = Upload::MAX_IN_MEMORY;
    let name = upload_name(scene);
    let contents = take(scene, &mut room)?;
    let folder =
        std::path::absolute(scene)?.parent().context("the scene has no folder")?.canonicalize()?;
    let upload = idlegrid_render::gather(&name, contents, |path| {
        let Some(found) = locate(&folder, path) else { return Ok(None) };
        ensure!(
            found.starts_with(&folder),
            "{path:?} is a link that leads out of the scene's folder; put the file itself there"
        );
        take(&found, &mut room).map(Some)
    });
    Ok((name.clone(), upload.context(name)?))
}

/// The real place of `path` under `folder`. Files made on Windows are careless of case.
pub fn locate(folder: &Path, path: &str) -> Option<PathBuf> {
    let step = |parent: PathBuf, name: &str| {
        let alike = |entry: &fs::DirEntry| {
            entry.file_name().to_string_lossy().to_lowercase() == name.to_lowercase()
        };
        Some(parent.join(name))
            .filter(|exact| exact.exists())
            .or_else(|| Some(fs::read_dir(&parent).ok()?.flatten().find(alike)?.path()))
    };
    path.split('/').try_fold(folder.to_owned(), step)?.canonicalize().ok()
}

/// A file's own name, less the characters that a path within an upload gives a meaning to.
pub fn upload_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.replace(|c: char| c.is_control() || ":\\\"".contains(c), "_")
}

pub fn open(path: &Path) -> Result<Content> {
    let unreadable = || format!("cannot read {}", path.display());
    ensure!(
        fs::metadata(path).with_context(unreadable)?.is_file(),
        "{} is not a file",
        path.display()
    );
    Content::of_file(path.to_owned(), None).with_context(unreadable)
}

/// Opens a file, and takes its size off the `room` that is left in the upload.
fn take(path: &Path, room: &mut u64) -> Result<Content> {
    let file = open(path)?;
    let most = ByteSize(Upload::MAX_IN_MEMORY);
    let too_large =
        || format!("{} is too large: a scene's files have at most {most}", path.display());
    *room = room.checked_sub(file.length).with_context(too_large)?;
    Ok(file)
}
