//! Reads a scene or a panorama, whatever its format.

use super::material::Panorama;
use super::scene::Scene;
use super::{archive, gltf};
use crate::{Result, Upload, refuse};

/// The files beside a scene that it needs. A zip has its own.
pub fn files_needed(scene: &bytes::Bytes) -> Result<Vec<String>> {
    if archive::is_zip(scene) { Ok(Vec::new()) } else { gltf::files_needed(scene) }
}

pub fn scene(path: &str, upload: &Upload, _animation: Option<&str>) -> Result<Scene> {
    let file = upload.get(path)?.bytes()?;
    if !archive::is_zip(&file) {
        return gltf::import(path, upload);
    }
    let archive::Unpacked { scene, files, warning } = archive::unpack(file)?;
    let mut scene = gltf::import(&scene, &files).map_err(|error| error.within(&scene))?;
    scene.warnings.splice(..0, warning);
    Ok(scene)
}

pub fn panorama(_path: &str, _upload: &Upload) -> Result<Panorama> {
    refuse!("panoramas cannot be read")
}
