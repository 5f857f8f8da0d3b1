//! Reads Wavefront OBJ, with its MTL files.

mod assemble;
mod mtl;
mod parse;
mod polygon;
mod text;

use std::collections::BTreeSet;

use glam::{DAffine3, Vec4};

use self::mtl::Entry;
use self::parse::Outline;
use super::budget::Budget;
use super::decode::Album;
use super::files::{Files, listed, quoted};
use super::material::Material;
use super::reach;
use super::scene::{Placement, Pose, Scene};
use crate::{Result, Upload, refuse};

/// The libraries that the scene at `path` needs, and once `upload` has them, their textures.
pub fn files_needed(path: &str, scene: &[u8], upload: &Upload) -> Result<BTreeSet<String>> {
    let outline = Outline::of(scene)?;
    let libraries = libraries(path, &outline);
    if Files::require(&libraries, upload).is_err() {
        return Ok(libraries);
    }
    Ok(Palette::read(path, &outline, upload)?.textures())
}

pub fn import(
    path: &str,
    scene: &[u8],
    upload: &Upload,
    animation: Option<&str>,
    budget: &Budget,
) -> Result<Scene> {
    if let Some(wanted) = animation {
        refuse!("it has no animations, so not {}", quoted(wanted));
    }
    let outline = Outline::of(scene)?;
    let palette = Palette::read(path, &outline, upload)?;
    let files = Files::load(palette.textures(), upload)?;
    let Palette { mut materials, album, undefined } = palette;
    let read_mesh = || {
        let (vertices, faces) = outline.read(budget)?;
        let mut plain = Entry::default().material(&mut Album::default());
        if !vertices.colours.is_empty() {
            plain.base_colour = Vec4::ONE;
        }
        materials.push(plain);
        assemble::assemble(vertices, faces, &materials, budget)
    };
    let read_images = || album.develop(|path| files.get(path), |path| quoted(path), budget);
    let (mesh, images) = rayon::join(read_mesh, read_images);
    let mut mesh = mesh?;
    mesh.iter_mut().for_each(reach::mend_attributes);

    let mut warnings =
        Vec::from_iter(reach::warning(mesh.iter_mut().map(reach::drop_unreachable).sum()));
    if !undefined.is_empty() {
        warnings.push(format!(
            "no MTL file defines these materials, so they are grey: {}",
            listed(undefined)
        ));
    }
    warnings.extend(outline.undrawn.iter().map(|what| format!("not drawn: {what}")));
    let placements = vec![Placement { mesh: 0, to_world: DAffine3::IDENTITY, moves: false }];
    let stage = Box::new(Pose { placements, ..Pose::default() });
    Ok(Scene { meshes: vec![mesh], materials, images: images?, stage, warnings })
}

/// The materials that a file uses.
struct Palette {
    materials: Vec<Material>,
    /// Its files are paths.
    album: Album<String>,
    undefined: BTreeSet<String>,
}

impl Palette {
    fn read(path: &str, outline: &Outline, upload: &Upload) -> Result<Self> {
        let (names, libraries) = (&outline.materials, libraries(path, outline));
        Files::require(&libraries, upload)?;
        let mut entries: Vec<Option<Entry>> = names.iter().map(|_| None).collect();
        let found = libraries.iter().map(|library| upload.find(library));
        for library in found.collect::<Result<BTreeSet<_>>>()? {
            let read = mtl::read(library, &upload.get(library)?.bytes()?, names, &mut entries);
            read.map_err(|error| error.within(library))?;
        }
        // Blender's name for no material is "(null)".
        let undefined = names.iter().filter(|&(name, &index)| {
            entries[index as usize].is_none() && !matches!(name.as_str(), "" | "(null)")
        });
        let undefined = undefined.map(|(name, _)| name.clone()).collect();
        let mut album = Album::default();
        let materials =
            entries.into_iter().map(|entry| entry.unwrap_or_default().material(&mut album));
        Ok(Self { materials: materials.collect(), album, undefined })
    }

    fn textures(&self) -> BTreeSet<String> {
        self.album.sources().iter().cloned().collect()
    }
}

/// One `mtllib` may name several files, and a name may have spaces.
fn libraries(path: &str, outline: &Outline) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    for line in outline.libraries.iter().filter(|_| !outline.materials.is_empty()) {
        let lower = line.to_ascii_lowercase();
        let ends = lower.match_indices(".mtl ").map(|(at, ending)| at + ending.len());
        let mut start = 0;
        for end in ends.chain([line.len()]).take(Upload::MAX_FILES) {
            paths.extend(resolve(path, line[start..end].trim()));
            start = end;
        }
    }
    paths
}

/// Programs write where a file was on its author's PC. Such a one is looked for by its name alone.
fn resolve(from: &str, written: &str) -> Option<String> {
    let written = written.trim_matches('"');
    let name =
        written.rsplit(['/', '\\', ':']).next().filter(|name| !matches!(*name, "" | "." | ".."))?;
    Upload::resolve(from, written).or_else(|_| Upload::resolve(from, name)).ok()
}
