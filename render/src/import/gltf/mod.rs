//! Reads glTF 2.0, as `.gltf` or `.glb`.
//!
//! The `gltf` crate indexes and slices by a file's own numbers, and panics when they are wrong.
//! Uploads come from anyone, so this reads the part of the format that is drawn, and checks each one.

mod accessor;
mod animation;
mod cast;
mod container;
mod data;
mod deform;
mod document;
mod draco;
mod features;
mod looks;
mod material;
mod mesh;
mod nodes;
mod rig;
mod stage;
mod topology;
mod whole;

use std::collections::BTreeSet;

use bytes::Bytes;
use idlegrid_api::spec::RenderSpec;
use idlegrid_files::{Result, Upload, refuse};
use rayon::prelude::*;

use self::container::File;
use self::data::Data;
use self::document::{Document, lookup};
use self::material::Materials;
use self::nodes::Tree;
use crate::import::budget::Budget;
use crate::import::files::{Files, Paths, SKIP_HINT, name_missing, quoted, resolve_loosely};
use crate::import::images::DecodedImages;
use crate::import::sanitize;
use crate::scene::Scene;

/// What the JSON alone tells of the default scene.
struct Outline {
    tree: Tree,
    meshes: BTreeSet<usize>,
    materials: Materials,
    warnings: Vec<String>,
}

impl Outline {
    fn of(document: &Document) -> Result<Self> {
        let mut warnings = features::undrawn(document)?;
        let tree = Tree::of(document)?;
        let mut meshes = BTreeSet::new();
        let mut materials = Materials::default();
        for node in tree.branches.iter().map(|branch| branch.node) {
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

/// The other files that the scene at `path` is drawn from.
pub fn files_needed(path: &str, scene: &Bytes, budget: &Budget) -> Result<Paths> {
    let file = File::parse(scene, budget)?;
    file.external_paths(path, Outline::of(&file.document)?.materials.texture_requests.sources())
}

pub fn import(
    path: &str,
    scene: &Bytes,
    upload: &Upload,
    spec: &RenderSpec,
    budget: &Budget,
) -> Result<Scene> {
    let file = File::parse(scene, budget)?;
    let document = &file.document;
    let Outline { tree, meshes, mut materials, mut warnings } = Outline::of(document)?;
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
    let data = Data::new(document, buffers, budget);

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
    let (sources, dropped): (cast::Sources, Vec<u64>) = read?.into_iter().unzip();
    let (meshes, theatre) =
        cast::cast(tree, sources, &originals, animation::read(&played, &data)?, &data)?;
    warnings.splice(0..0, sanitize::warning(dropped.iter().sum()).into_iter().chain(choice));
    let images = decoded_images?.settle(spec.skip_missing, &mut materials.list, &mut warnings)?;
    let stage = Box::new(theatre);
    let most_triangles = budget.most_triangles;
    Ok(Scene { meshes, materials: materials.list, images, stage, warnings, most_triangles })
}

fn images(path: &str, materials: &Materials, files: &Files, data: &Data) -> Result<DecodedImages> {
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
    materials.texture_requests.develop(load, name, data.budget)
}
