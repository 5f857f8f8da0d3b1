//! Turns uploaded files into a [`Scene`] or a [`Panorama`], whatever their format.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::budget::Budget;
use super::files::Files;
use super::material::Panorama;
use super::scene::Scene;
use super::{archive, decode, gltf, obj};
use crate::{Content, JobError, Result, Upload};

enum Format {
    Zip,
    Gltf,
    Obj,
}

impl Format {
    /// Only an OBJ file has nothing to be known by but its name.
    fn of(path: &str, file: &[u8]) -> Self {
        if archive::is_zip(file) {
            Self::Zip
        } else if path.to_lowercase().ends_with(".obj") && !file.starts_with(b"glTF") {
            Self::Obj
        } else {
            Self::Gltf
        }
    }
}

/// Reads a `.gltf`, `.glb` or `.obj`, or a zip of one. `animation` is the one to play, by its name
/// or its number from 1.
pub fn scene(path: &str, upload: &Upload, animation: Option<&str>) -> Result<Scene> {
    let budget = Budget::for_bytes(upload.files().map(|(_, file)| file.length).sum());
    read(path, upload, animation, &budget)
}

fn read(path: &str, upload: &Upload, animation: Option<&str>, budget: &Budget) -> Result<Scene> {
    let file = upload.get(path)?.bytes()?;
    match Format::of(path, &file) {
        Format::Gltf => gltf::import(path, &file, upload, animation, budget),
        Format::Obj => obj::import(path, &file, upload, animation, budget),
        Format::Zip => {
            let archive::Unpacked { scene: path, files, warning } = archive::unpack(file)?;
            let mut scene =
                read(&path, &files, animation, budget).map_err(|error| error.within(&path))?;
            scene.warnings.splice(0..0, warning);
            Ok(scene)
        }
    }
}

/// Reads a Radiance `.hdr` or an OpenEXR file.
pub fn panorama(path: &str, upload: &Upload) -> Result<Panorama> {
    let file = upload.get(path)?.bytes()?;
    decode::panorama(&file, &Budget::for_bytes(file.len() as u64))
}

/// The other files that a scene is drawn from, as far as those in `upload` tell. A zip has its own.
fn files_needed(path: &str, scene: &Bytes, upload: &Upload) -> Result<BTreeSet<String>> {
    match Format::of(path, scene) {
        Format::Zip => Ok(BTreeSet::new()),
        Format::Gltf => gltf::files_needed(path, scene),
        Format::Obj => obj::files_needed(path, scene, upload),
    }
}

/// An upload of the scene at `path` and of the files that it needs, which `fetch` looks for.
/// Those that it does not find are named in the error.
pub fn gather<E: From<JobError>>(
    path: &str,
    scene: Bytes,
    mut fetch: impl FnMut(&str) -> Result<Option<Content>, E>,
) -> Result<Upload, E> {
    let mut upload = Upload::of_file(path, scene.clone().into())?;
    let mut asked = BTreeSet::from([path.to_owned()]);
    // An OBJ file names libraries of materials, and they name textures.
    let rounds = if matches!(Format::of(path, &scene), Format::Obj) { 2 } else { 1 };
    for _ in 0..rounds {
        let needed = files_needed(path, &scene, &upload)?;
        Files::check_count(&needed)?;
        for path in needed.iter().filter(|&path| asked.insert(path.clone())) {
            if let Some(file) = fetch(path)? {
                upload.add(path, file)?;
            }
        }
        Files::require(&needed, &upload)?;
    }
    Ok(upload)
}
