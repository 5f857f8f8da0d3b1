//! Decodes primitives that use `KHR_draco_mesh_compression`.

use draco_core::{DecodeLimits, DecoderBuffer, Mesh, MeshDecoder};
use idlegrid_files::{Result, refuse};

use super::accessor::Accessor;
use super::data::GltfData;
use super::document::{Draco, Primitive, lookup};
use crate::import::images::run_decoder;

/// About the memory that the decoder's tables take for each face.
const BYTES_A_FACE: usize = 64;
/// The limit on decoded bytes for each vertex, enough for a dozen attributes.
const MAX_BYTES_A_VERTEX: u64 = 192;

pub struct DracoMesh<'a> {
    packed: &'a Draco,
    mesh: Mesh,
}

impl<'a> DracoMesh<'a> {
    /// Decodes a primitive's stream, which may not exceed the counts that its accessors state.
    pub fn of(packed: &'a Draco, primitive: &Primitive, data: &GltfData) -> Result<Self> {
        let count = |index: Option<usize>| {
            let accessor = index.map(|index| lookup(&data.document.accessors, index, "accessor"));
            accessor.transpose().map(|accessor| accessor.map_or(0, |accessor| accessor.count))
        };
        let vertices = count(primitive.attributes.get("POSITION").copied())?;
        let corners = count(primitive.indices)?.max(vertices);
        let faces =
            if primitive.mode == Some(super::topology::STRIP) { corners } else { corners / 3 };
        let stream = data.view(packed.buffer_view)?;
        data.budget.spend(faces, BYTES_A_FACE)?;
        data.budget.spend(stream.len() as u64, 1)?;
        let limits = DecodeLimits::default()
            .with_max_faces(faces)
            .with_max_points(corners)
            .with_max_decoded_bytes((corners * MAX_BYTES_A_VERTEX).min(data.budget.left()));
        let mut mesh = Mesh::new();
        let mut buffer = DecoderBuffer::new(&stream).with_limits(limits);
        run_decoder("Draco", || MeshDecoder::new().decode(&mut buffer, &mut mesh))?;
        let attributes = (0..mesh.num_attributes()).map(|index| mesh.attribute(index));
        data.budget.spend(attributes.map(|values| values.buffer().data_size() as u64).sum(), 1)?;
        Ok(Self { packed, mesh })
    }

    pub fn faces(&self) -> Vec<[u32; 3]> {
        self.mesh.faces().iter().map(|face| face.map(|vertex| vertex.0)).collect()
    }

    /// Opens the attribute `name`, which accessor `index` describes. One that is not in the stream
    /// is read as an ordinary accessor.
    pub fn attribute<'b>(
        &self,
        name: &str,
        data: &GltfData<'b>,
        index: usize,
        kinds: &[&str],
    ) -> Result<Accessor<'b>> {
        let Some(&id) = self.packed.attributes.get(name) else {
            return Accessor::open(data, index, kinds);
        };
        let Some(values) = self.mesh.attribute_by_unique_id(id) else {
            refuse!("its Draco data has no attribute {id}");
        };
        Accessor::unpacked(data, index, kinds, |width| {
            data.budget.spend(self.mesh.num_points() as u64, 4 * width)?;
            Ok(values.read_f32s(self.mesh.num_points(), width))
        })
    }
}
