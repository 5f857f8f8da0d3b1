//! Writes a kernel's input: a header, then the arrays that it points to.

use bytemuck::Pod;
use idlegrid_kernels::pathtrace::{self, SECTION_UNIT};

use super::emitters::EmitterTree;
use super::geometry::Geometry;

pub struct Sections(Vec<u8>);

impl Sections {
    /// Starts an input, leaving room for its header.
    pub fn after<Header>() -> Self {
        Self(vec![0; size_of::<Header>()])
    }

    /// Appends an array, and returns its offset in [`SECTION_UNIT`]s.
    pub fn add<T: Pod>(&mut self, array: impl AsRef<[T]>) -> u32 {
        self.0.resize(self.0.len().next_multiple_of(SECTION_UNIT), 0);
        let start = self.0.len() / SECTION_UNIT;
        self.extend(array.as_ref());
        start as u32
    }

    /// Appends to the most recent array.
    pub fn extend<T: Pod>(&mut self, array: &[T]) {
        self.0.extend_from_slice(bytemuck::cast_slice(array));
    }

    /// Appends the geometry's arrays, freeing each as soon as it is copied.
    pub fn add_geometry(&mut self, geometry: Geometry) -> pathtrace::Geometry {
        let Geometry { nodes, mut packets, instances, .. } = geometry;
        if packets.packets.is_empty() {
            // Unused lanes of nodes point to the first packet, so there must be one.
            packets.packets.push(Default::default());
        }
        pathtrace::Geometry {
            nodes: self.add(nodes),
            packets: self.add(packets.packets),
            details: self.add(packets.details),
            instances: self.add(instances),
            uvs: packets.uvs.map(|uvs| self.add(uvs)),
            colours: self.add(packets.colours),
            tangents: self.add(packets.tangents),
        }
    }

    pub fn add_emitters(&mut self, tree: EmitterTree) -> pathtrace::Emitters {
        pathtrace::Emitters {
            count: tree.emitters.len() as u32,
            nodes: self.add(tree.nodes),
            emitters: self.add(tree.emitters),
            triangles: self.add(tree.triangles),
        }
    }

    pub fn finish<Header: Pod>(mut self, header: Header) -> Vec<u8> {
        self.0[..size_of::<Header>()].copy_from_slice(bytemuck::bytes_of(&header));
        self.0.resize(self.0.len().next_multiple_of(SECTION_UNIT), 0);
        self.0
    }
}
