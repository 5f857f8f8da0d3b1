//! Reads a mesh's primitives as triangles.

use bytes::Bytes;

use super::accessor::Accessor;
use super::document::{Document, Primitive};
use super::features::Undrawn;
use super::material::Materials;
use crate::render::scene::{MAX_COORDINATE, MAX_TRIANGLES, Mesh, is_in_reach};
use crate::{Result, refuse};

const TRIANGLES: u32 = 4;
const STRIP: u32 = 5;
const FAN: u32 = 6;

pub struct MeshReader<'a> {
    document: &'a Document,
    buffers: &'a [Bytes],
    pub materials: Materials,
    triangles_read: u64,
    left_out: u64,
}

impl<'a> MeshReader<'a> {
    pub fn new(document: &'a Document, buffers: &'a [Bytes]) -> Self {
        Self { document, buffers, materials: Materials::default(), triangles_read: 0, left_out: 0 }
    }

    pub fn read(&mut self, primitives: &[Primitive], undrawn: &mut Undrawn) -> Result<Mesh> {
        let mut mesh = Mesh::new();
        for (index, primitive) in primitives.iter().enumerate() {
            let read = self.read_primitive(primitive, &mut mesh, undrawn);
            read.map_err(|error| error.within(format_args!("primitive {index}")))?;
        }
        Ok(mesh)
    }

    pub fn warning(&self) -> Option<String> {
        let count = self.left_out;
        (count > 0).then(|| format!("left out {count} triangle(s) with a vertex that is NaN, infinite or beyond {MAX_COORDINATE:e}"))
    }

    fn open<const N: usize>(&self, index: Option<usize>) -> Result<Option<Accessor<'a, N>>> {
        index.map(|index| Accessor::open(self.document, self.buffers, index)).transpose()
    }

    fn read_primitive(
        &mut self,
        primitive: &Primitive,
        mesh: &mut Mesh,
        undrawn: &mut Undrawn,
    ) -> Result<()> {
        let mode = primitive.mode.unwrap_or(TRIANGLES);
        if mode > FAN {
            refuse!("mode {mode} is unknown");
        }
        undrawn.note_if(mode < TRIANGLES, "points and lines");
        undrawn.note_if(!primitive.targets.is_empty(), "morph targets");
        undrawn.note_if(primitive.attributes.contains_key("COLOR_0"), "vertex colours");
        let attribute = |name: &str| self.open::<3>(primitive.attributes.get(name).copied());
        let Some(positions) = attribute("POSITION")?.filter(|_| mode >= TRIANGLES) else {
            return Ok(());
        };
        let normals = attribute("NORMAL")?;
        if normals.as_ref().is_some_and(|normals| normals.count < positions.count) {
            refuse!("it has fewer normals than positions");
        }
        let indices = self.open::<1>(primitive.indices)?;
        let material = self.materials.index_of(self.document, primitive.material, undrawn)?;

        let length = indices.as_ref().map_or(positions.count, |indices| indices.count);
        let count = if mode == TRIANGLES { length / 3 } else { length.saturating_sub(2) };
        self.triangles_read = self.triangles_read.saturating_add(count);
        if self.triangles_read > MAX_TRIANGLES {
            refuse!(
                "the scene is too large: it has {} triangles or more, and the limit is {MAX_TRIANGLES}",
                self.triangles_read
            );
        }
        let mut read = crate::render::scene::Primitive { material, ..Default::default() };
        for i in 0..count {
            let places = match mode {
                TRIANGLES => [3 * i, 3 * i + 1, 3 * i + 2],
                STRIP => [i, i + 1 + i % 2, i + 2 - i % 2],
                _ => [i + 1, i + 2, 0],
            };
            let vertices =
                places.map(|place| indices.as_ref().map_or(place, |indices| indices.index(place)));
            if let Some(vertex) = vertices.iter().find(|&&vertex| vertex >= positions.count) {
                refuse!(
                    "vertex index {vertex} is out of range (there are {} vertices)",
                    positions.count
                );
            }
            let corners = vertices.map(|vertex| positions.vector(vertex));
            if corners.iter().all(|corner| is_in_reach(corner.as_dvec3())) {
                read.faces.push([0, 1, 2].map(|c| read.positions.len() as u32 + c));
                read.positions.extend(corners);
                read.normals.extend(
                    normals
                        .iter()
                        .flat_map(|normals| vertices.map(|vertex| normals.vector(vertex))),
                );
            } else {
                self.left_out += 1;
            }
        }
        mesh.push(read);
        Ok(())
    }
}
