//! Reads glTF 2.0, as `.gltf` or `.glb`.
//!
//! The `gltf` crate (1.4) is not used. Its accessors do unchecked arithmetic and unwraps on a
//! file's own numbers, so a malformed file can make it panic, and it has no support for Draco,
//! meshopt, instancing, clear coat or sheen. Uploads are untrusted, so this module reads the part
//! of the format that is drawn, checks every index, and charges every count to the import's budget.

mod accessor;
mod animation;
mod camera_and_light;
mod container;
mod data;
mod deform;
mod document;
mod draco;
mod extensions;
mod graph;
mod graph_builder;
mod integer;
mod material;
mod material_json;
mod mesh;
mod nodes;
mod topology;

use std::collections::BTreeSet;

use bytes::Bytes;
use idlegrid_api::spec::RenderSpec;
use idlegrid_files::{Result, Upload, refuse};
use rayon::prelude::*;

use self::container::GltfFile;
use self::data::GltfData;
use self::document::{Document, lookup};
use self::material::Materials;
use self::nodes::Tree;
use crate::import::budget::Budget;
use crate::import::files::{Files, Paths, SKIP_HINT, name_missing, quoted, resolve_loosely};
use crate::import::images::DecodedImages;
use crate::import::sanitize;
use crate::scene::Scene;

/// What the default scene uses, as far as the JSON tells without any buffer being read.
struct SceneContents {
    tree: Tree,
    meshes: BTreeSet<usize>,
    materials: Materials,
    warnings: Vec<String>,
}

impl SceneContents {
    fn of(document: &Document) -> Result<Self> {
        let mut warnings = extensions::unsupported(document)?;
        let tree = Tree::of(document)?;
        let mut meshes = BTreeSet::new();
        let mut materials = Materials::default();
        for node in tree.entries.iter().map(|entry| entry.node) {
            let Some(index) = document.nodes[node].mesh.filter(|&mesh| meshes.insert(mesh)) else {
                continue;
            };
            let mesh = lookup(&document.meshes, index, "mesh")
                .map_err(|error| error.within(format_args!("node {node}")))?;
            let added = mesh.primitives.iter().try_for_each(|part| materials.add(document, part));
            added.map_err(|error| error.within(format_args!("mesh {index}")))?;
        }
        warnings.extend(materials.warnings());
        Ok(Self { tree, meshes, materials, warnings })
    }
}

/// The paths of the buffers and images that the scene at `path` needs.
pub fn files_needed(path: &str, scene: &Bytes, budget: &Budget) -> Result<Paths> {
    let file = GltfFile::parse(scene, budget)?;
    file.external_paths(
        path,
        SceneContents::of(&file.document)?.materials.texture_requests.sources(),
    )
}

pub fn import(
    path: &str,
    scene: &Bytes,
    upload: &Upload,
    spec: &RenderSpec,
    budget: &Budget,
) -> Result<Scene> {
    let file = GltfFile::parse(scene, budget)?;
    let document = &file.document;
    let SceneContents { tree, meshes, mut materials, mut warnings } = SceneContents::of(document)?;
    let (played, choice) = match spec.animated() {
        Some(_) => animation::choose(&document.animations, spec.animation.as_deref())?,
        None => Default::default(),
    };
    let files =
        Files::load(&file.external_paths(path, materials.texture_requests.sources())?, upload)?;
    let buffers = match (file.buffers(path, &files), name_missing(&files.missing)) {
        (Err(_), Some(missing)) if files.missing.len() > 1 => refuse!("{missing}"),
        (Ok(_), Some(missing)) if !spec.skip_missing => refuse!("{missing}; {SKIP_HINT}"),
        (buffers, _) => buffers?,
    };
    let data = GltfData::new(document, buffers, budget);

    let read = |index: usize| match mesh::read(&document.meshes[index], &data, &materials) {
        Ok((parts, dropped)) => Ok(((index, parts.into()), dropped)),
        Err(error) => Err(error.within(format_args!("mesh {index}"))),
    };
    let originals = mesh::originals(document, &meshes);
    let (read, decoded_images) = rayon::join(
        || {
            meshes
                .into_par_iter()
                .filter(|mesh| originals[mesh] == *mesh)
                .map(read)
                .collect::<Result<Vec<_>>>()
        },
        || images(path, &materials, &files, &data),
    );
    let (sources, dropped): (graph_builder::Sources, Vec<u64>) = read?.into_iter().unzip();
    let (meshes, graph) =
        graph_builder::build(tree, sources, &originals, animation::read(&played, &data)?, &data)?;
    warnings.splice(0..0, sanitize::warning(dropped.iter().sum()).into_iter().chain(choice));
    let images =
        decoded_images?.into_images(spec.skip_missing, &mut materials.list, &mut warnings)?;
    let graph = Box::new(graph);
    let triangle_limit = budget.triangle_limit;
    Ok(Scene { meshes, materials: materials.list, images, graph, warnings, triangle_limit })
}

fn images(
    path: &str,
    materials: &Materials,
    files: &Files,
    data: &GltfData,
) -> Result<DecodedImages> {
    let images = &data.document.images;
    let load = |&index: &usize| match (&images[index].uri, images[index].buffer_view) {
        (Some(uri), _) => container::load(uri, files, |written| resolve_loosely(path, written)),
        (None, Some(view)) => data.view(view),
        (None, None) => refuse!("it has neither a uri nor a bufferView"),
    };
    let name = |&index: &usize| match &images[index].uri {
        Some(uri) if container::data_of(uri).is_none() => {
            format!("image {index} ({})", quoted(uri))
        }
        _ => format!("image {index}"),
    };
    materials.texture_requests.decode_all(load, name, data.budget)
}
