//! Reads uploaded files into a scene or a panorama, whatever their format.

mod archive;
mod budget;
mod files;
mod gltf;
mod images;
mod obj;
mod sanitize;

use idlegrid_api::spec::RenderSpec;
use idlegrid_files::{Content, JobError, Result, Upload};

use self::budget::Budget;
use self::files::{Files, Paths, may_stand_for};
use crate::scene::Scene;
use crate::scene::material::Panorama;

enum Format {
    Zip,
    Gltf,
    Obj,
}

impl Format {
    /// Zips and glTF files are recognised by their contents. OBJ has no signature, so it goes by
    /// the name.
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

/// Reads a render's `.gltf`, `.glb` or `.obj`, or a zip of one.
pub fn scene(spec: &RenderSpec, upload: &Upload) -> Result<Scene> {
    let budget = Budget::new(upload.bytes(), upload.memory());
    read(&Upload::resolve("", &spec.scene)?, upload, spec, &budget)
}

fn read(path: &str, upload: &Upload, spec: &RenderSpec, budget: &Budget) -> Result<Scene> {
    let file = upload.get(path)?.bytes()?;
    match Format::of(path, &file) {
        Format::Gltf => gltf::import(path, &file, upload, spec, budget),
        Format::Obj => obj::import(path, &obj::ascii_compatible(file), upload, spec, budget),
        Format::Zip => {
            let archive::UnpackedScene { scene: path, files, warning } =
                archive::unpack(file, budget)?;
            let mut scene =
                read(&path, &files, spec, budget).map_err(|error| error.within(&path))?;
            scene.warnings.splice(0..0, warning);
            Ok(scene)
        }
    }
}

/// Reads a Radiance `.hdr` or an OpenEXR file.
pub fn panorama(path: &str, upload: &Upload) -> Result<Panorama> {
    let file = upload.get(path)?.bytes()?;
    images::panorama(&file, &Budget::new(file.len() as u64, upload.memory()))
}

/// Makes an upload of the scene at `path` and of the files that it refers to, as far as `fetch`
/// finds them. Missing files are reported later, when the job is prepared.
pub fn gather<E: From<JobError>>(
    path: &str,
    scene: Content,
    mut fetch: impl FnMut(&str) -> Result<Option<Content>, E>,
) -> Result<Upload, E> {
    let budget = Budget::new(scene.length, u64::MAX);
    gather_within(&budget, path, scene, |wanted, needs| {
        // Downloaded models often refer to textures by their paths on the author's PC.
        let name = wanted.rsplit('/').next().unwrap_or_default();
        let places = [wanted, name, &format!("textures/{name}")];
        let mut places = places.into_iter().filter(|place| may_stand_for(place, wanted, needs));
        places.find_map(|place| fetch(place).transpose()).transpose()
    })
}

/// Like [`gather`], with the caller's budget. `fetch` gets the wanted path, and all the paths that
/// are wanted along with it.
fn gather_within<E: From<JobError>>(
    budget: &Budget,
    path: &str,
    file: Content,
    mut fetch: impl FnMut(&str, &Paths) -> Result<Option<Content>, E>,
) -> Result<Upload, E> {
    let scene = file.bytes().map_err(JobError::from)?;
    let mut upload = Upload::of_file(path, file)?;
    let mut add = |needs: Paths, upload: &mut Upload| {
        Files::check_count(&needs)?;
        for wanted in &needs {
            if !upload.has(wanted)
                && let Some(file) = fetch(wanted, &needs)?
            {
                upload.add(wanted, file)?;
            }
        }
        Ok::<_, E>(())
    };
    match Format::of(path, &scene) {
        Format::Zip => {}
        Format::Gltf => add(gltf::files_needed(path, &scene, budget)?, &mut upload)?,
        Format::Obj => {
            let scene = obj::ascii_compatible(scene);
            let needs = obj::Dependencies::of(path, &scene)?;
            add(needs.libraries(), &mut upload)?;
            add(needs.textures(&upload)?, &mut upload)?;
        }
    }
    Ok(upload)
}
