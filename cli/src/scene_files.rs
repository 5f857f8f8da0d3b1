//! Gathers a scene and the files that it names. A scene from elsewhere could name any file on this
//! PC, and volunteers would then receive it, so nothing outside the scene's own folder is read.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use idlegrid_apps::Upload;
use idlegrid_common::api::MAX_UPLOAD_BYTES;

/// The scene's name within the upload, and the upload.
pub fn gather(scene: &Path) -> Result<(String, Upload)> {
    let mut room = MAX_UPLOAD_BYTES;
    let contents = read(scene, &mut room)?;
    // Only here may a name have characters that a path within an upload gives a meaning to.
    let name = scene
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|c: char| c.is_control() || ":\\\"".contains(c), "_");
    let mut needed =
        idlegrid_apps::render::files_needed(&contents).with_context(|| name.clone())?;
    needed.sort_unstable();
    needed.dedup();

    let mut upload = Upload::of_file(&name, contents)?;
    let folder =
        std::path::absolute(scene)?.parent().context("the scene has no folder")?.canonicalize()?;
    for path in needed.iter().filter(|&path| *path != name) {
        let found = locate(&folder, path).with_context(|| {
            format!("{name}: its buffer {path:?} is missing from {}", folder.display())
        })?;
        ensure!(
            found.starts_with(&folder),
            "{name}: {path:?} is a link that leads out of the scene's folder; put the file itself there"
        );
        upload.add(path, read(&found, &mut room)?)?;
    }
    Ok((name, upload))
}

/// The real place of `path` under `folder`. Scenes made on Windows are careless of case.
fn locate(folder: &Path, path: &str) -> Option<PathBuf> {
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

/// Reads a file, and takes its size off the `room` that is left in the upload.
fn read(path: &Path, room: &mut u64) -> Result<Bytes> {
    let unreadable = || format!("cannot read {}", path.display());
    let facts = fs::metadata(path).with_context(unreadable)?;
    ensure!(facts.is_file(), "{} is not a file", path.display());
    let left = room.checked_sub(facts.len());
    *room = left.with_context(|| {
        format!(
            "{} is too large: a scene's files have at most {} GiB",
            path.display(),
            MAX_UPLOAD_BYTES >> 30
        )
    })?;
    Ok(fs::read(path).with_context(unreadable)?.into())
}
