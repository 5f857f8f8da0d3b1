//! Reads glTF 2.0, as `.gltf` or `.glb`.
//!
//! The `gltf` crate indexes and slices by a file's own numbers, and panics when they are wrong.
//! Uploads come from anyone, so this reads the part of the format that is drawn, and checks each one.

mod accessor;
mod container;
mod document;
mod features;
mod material;
mod mesh;
mod nodes;
mod rig;
mod whole;

use std::collections::HashMap;

use self::container::File;
use self::document::lookup;
use self::features::Undrawn;
use self::mesh::MeshReader;
use super::scene::{MAX_LAMPS, NamedCamera, Placement, Pose, Scene};
use crate::{Result, Upload, refuse};

/// The other files that a scene is drawn from, by their paths from its folder.
pub fn files_needed(scene: &bytes::Bytes) -> Result<Vec<String>> {
    File::parse(scene)?.external_paths()
}

pub(super) fn import(path: &str, upload: &Upload) -> Result<Scene> {
    let file = File::parse(&upload.get(path)?.bytes()?)?;
    let document = &file.document;
    let mut undrawn = Undrawn::of_document(document)?;
    let buffers = file.buffers(path, upload)?;
    let mut reader = MeshReader::new(document, &buffers);

    let (mut scene, mut meshes) = (Pose::default(), Vec::new());
    let mut mesh_indices = HashMap::new();
    let mut cameras = Vec::new();
    for (index, to_world) in nodes::placed(document)? {
        let node = &document.nodes[index];
        let in_node = |error: crate::JobError| error.within(format_args!("node {index}"));
        undrawn.note_if(node.skin.is_some(), "skins (meshes keep their rest pose)");
        if let Some(source) = node.mesh {
            let mesh = *mesh_indices.entry(source).or_insert(meshes.len());
            if mesh == meshes.len() {
                let primitives =
                    &lookup(&document.meshes, source, "mesh").map_err(in_node)?.primitives;
                let read = reader.read(primitives, &mut undrawn);
                meshes.push(read.map_err(|error| error.within(format_args!("mesh {source}")))?);
            }
            scene.placements.push(Placement { mesh, to_world, moves: false });
        }
        if let Some(camera) = node.camera {
            cameras.push((camera, index, to_world));
        }
        if let Some(reference) = &node.extensions.light {
            let light = lookup(&document.extensions.punctual.lights, reference.light, "light");
            scene
                .lamps
                .extend(light.and_then(|light| rig::lamp(light, to_world)).map_err(in_node)?);
        }
    }
    if scene.lamps.len() > MAX_LAMPS {
        refuse!("it places {} lights, and the limit is {MAX_LAMPS}", scene.lamps.len());
    }

    cameras.sort_by_key(|(camera, node, _)| (*camera, *node));
    for (camera, node, to_world) in cameras {
        let found = lookup(&document.cameras, camera, "camera")
            .and_then(|found| rig::camera(found, to_world));
        scene.cameras.push(NamedCamera {
            names: Vec::new(),
            camera: found.map_err(|error| format!("node {node}: {error}")),
        });
    }
    let warnings = reader.warning().into_iter().chain(undrawn.into_warnings()).collect();
    Ok(Scene {
        meshes,
        materials: reader.materials.into_list(),
        images: Vec::new(),
        stage: Box::new(scene),
        warnings,
    })
}
