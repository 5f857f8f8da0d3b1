//! Reads a mesh's primitives, with their morph targets and skin weights.

use std::collections::{BTreeMap, BTreeSet};

use glam::{Vec3, Vec4};
use idlegrid_files::Result;
use rayon::prelude::*;

use super::accessor::{Accessor, COLOUR, SCALAR, Selection, VEC2, VEC3, VEC4};
use super::data::GltfData;
use super::deform::{Deformable, Influences, MorphTarget, Offsets};
use super::document::{self, Attributes};
use super::draco::DracoMesh;
use super::material::Materials;
use super::topology::{TRIANGLES, Topology};
use crate::import::sanitize;
use crate::scene::Primitive;

/// Maps each of the `meshes` to the first that has the same accessors and materials. Only that one
/// is read and stored, and the others become instances of it.
pub fn originals(
    document: &document::Document,
    meshes: &BTreeSet<usize>,
) -> BTreeMap<usize, usize> {
    let mut first = BTreeMap::new();
    let original = |&index: &usize| {
        let recipes = document.meshes[index].primitives.iter().map(|part| {
            let attributes: BTreeMap<_, _> = part.attributes.iter().collect();
            let is_plain = part.targets.is_empty() && part.extensions.draco.is_none();
            (attributes, part.indices, part.material, part.mode, (!is_plain).then_some(index))
        });
        (index, *first.entry(recipes.collect::<Vec<_>>()).or_insert(index))
    };
    meshes.iter().map(original).collect()
}

/// Reads a mesh's primitives. Also returns how many triangles were dropped as untraceable.
pub fn read(
    mesh: &document::Mesh,
    data: &GltfData,
    materials: &Materials,
) -> Result<(Vec<Deformable>, u64)> {
    let read = |(index, source): (usize, &document::Primitive)| {
        let read =
            PrimitiveReader::new(source, data).and_then(|reader| reader.primitive(materials));
        read.map_err(|error| error.within(format_args!("primitive {index}")))
    };
    let all = mesh.primitives.par_iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
    let mut parts: Vec<_> = all.into_iter().flatten().collect();
    let dropped = parts.iter_mut().map(|part| sanitize::drop_untraceable(&mut part.rest)).sum();
    parts.retain(|part| !part.rest.faces.is_empty());
    Ok((parts, dropped))
}

struct PrimitiveReader<'a> {
    source: &'a document::Primitive,
    data: &'a GltfData<'a>,
    draco: Option<DracoMesh<'a>>,
}

impl<'a> PrimitiveReader<'a> {
    fn new(source: &'a document::Primitive, data: &'a GltfData<'a>) -> Result<Self> {
        let draco =
            source.extensions.draco.as_ref().map(|packed| DracoMesh::of(packed, source, data));
        Ok(Self { source, data, draco: draco.transpose()? })
    }

    fn open(&self, name: &str, kinds: &[&str]) -> Result<Option<Accessor<'a>>> {
        let open = |&index: &usize| match &self.draco {
            Some(draco) => draco.attribute(name, self.data, index, kinds),
            None => Accessor::open(self.data, index, kinds),
        };
        self.source.attributes.get(name).map(open).transpose()
    }

    /// Reads the attribute `name`. The result is empty if the primitive does not have it.
    fn floats<const N: usize, T: From<[f32; N]>>(
        &self,
        name: &str,
        kinds: &[&str],
        selection: &Selection,
    ) -> Result<Vec<T>> {
        let Some(accessor) = self.open(name, kinds)? else { return Ok(Vec::new()) };
        accessor.floats(selection).map_err(|error| error.within(name))
    }

    fn primitive(&self, materials: &Materials) -> Result<Option<Deformable>> {
        let source = self.source;
        let budget = self.data.budget;
        let Some(positions) = self.open("POSITION", VEC3)? else { return Ok(None) };
        let mode = source.mode.unwrap_or(TRIANGLES);
        let Topology { selection, positions, faces } = match &self.draco {
            Some(draco) => {
                let faces = draco.faces();
                budget.spend_triangles(faces.len() as u64)?;
                Topology::of_faces(faces, &positions)?
            }
            None => {
                let indices = source.indices.map(|index| Accessor::open(self.data, index, SCALAR));
                Topology::read(mode, indices.transpose()?, &positions, budget)?
            }
        };

        let needs = materials.needs(source);
        let mut rest =
            Primitive { positions, faces, material: needs.material, ..Default::default() };
        // Points and lines are replaced by small solids, to which the file's normals do not apply.
        if mode >= TRIANGLES {
            rest.normals = self.floats("NORMAL", VEC3, &selection)?;
        }
        if needs.tangents && !rest.normals.is_empty() {
            rest.tangents = self.floats("TANGENT", VEC4, &selection)?;
        }
        for (uvs, set) in rest.uvs.iter_mut().zip(needs.uv_sets.into_iter().flatten()) {
            *uvs = self.floats(&format!("TEXCOORD_{set}"), VEC2, &selection)?;
        }
        rest.colours = self.floats("COLOR_0", COLOUR, &selection)?;
        sanitize::clamp_attributes(&mut rest);

        let targets = source.targets.iter().enumerate().map(|(index, target)| {
            let read = self.target(&target.0, &rest, &selection);
            read.map_err(|error| error.within(format_args!("morph target {index}")))
        });
        let targets = targets.collect::<Result<_>>()?;
        Ok(Some(Deformable { influences: self.influences(&selection)?, targets, rest }))
    }

    fn target(
        &self,
        attributes: &Attributes,
        rest: &Primitive,
        selection: &Selection,
    ) -> Result<MorphTarget> {
        let offsets = |name: &str, is_used: bool| -> Result<Offsets> {
            let Some(&index) = attributes.get(name).filter(|_| is_used) else {
                return Ok(Vec::new());
            };
            let all: Vec<Vec3> = Accessor::open(self.data, index, VEC3)?.floats(selection)?;
            Ok((0..).zip(all).filter(|(_, offset)| *offset != Vec3::ZERO).collect())
        };
        Ok(MorphTarget {
            positions: offsets("POSITION", true)?,
            normals: offsets("NORMAL", !rest.normals.is_empty())?,
            tangents: offsets("TANGENT", !rest.tangents.is_empty())?,
        })
    }

    fn influences(&self, selection: &Selection) -> Result<Vec<Influences>> {
        let mut sets = Vec::new();
        loop {
            let [joints, weights] =
                ["JOINTS", "WEIGHTS"].map(|name| format!("{name}_{}", sets.len()));
            let Some(accessor) = self.open(&joints, VEC4)? else { return Ok(sets) };
            let weights: Vec<Vec4> = self.floats(&weights, VEC4, selection)?;
            if weights.is_empty() {
                return Ok(sets);
            }
            let joints = accessor.integers(selection).map_err(|error| error.within(&joints))?;
            sets.push(Influences { joints, weights });
        }
    }
}
