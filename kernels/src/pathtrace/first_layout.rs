//! Converts a render in the layout `pathtrace/1`. A server's data may still hold such a job, which is not finished.
//!
//! That layout had one input, only Lambertian materials, and the camera among the parameters.

use bytemuck::{Pod, bytes_of, cast_slice, pod_collect_to_vec, pod_read_unaligned};
use idlegrid_common::{Digest, Work};

use super::{
    EMITTERS, Emitters, FAR, Frame, Geometry, Header, ImageTiling, MATTE, Material, Params,
    PunctualLight, SECTION_UNIT, Sky, View,
};
use crate::{Input, KernelError};

/// The name of that layout's kernel.
pub const KERNEL: &str = "pathtrace/1";

#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C)]
struct FirstParams {
    tiling: ImageTiling,
    view: View,
}

/// The last two arrays of the input are the materials and the punctual lights.
#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C)]
struct FirstHeader {
    nodes: u32,
    packets: u32,
    details: u32,
    instances: u32,
    materials: u32,
    emitter_nodes: u32,
    emitters: u32,
    punctual_lights: u32,
    emitter_count: u32,
    punctual_count: u32,
    sky: Sky,
}

#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C)]
struct FirstMaterial {
    albedo: [f32; 3],
    emission: [f32; 3],
    double_sided: u32,
}

fn first_params(work: &Work) -> Option<FirstParams> {
    match bytemuck::try_cast_slice(&work.kernel().params) {
        Ok(&[params]) if work.kernel().name == KERNEL => Some(params),
        _ => None,
    }
}

pub(super) fn params_of(work: &Work) -> Option<Params> {
    let tiling = first_params(work)?.tiling;
    Some(Params {
        tiling,
        features: MATTE | EMITTERS,
        full_size: [tiling.width, tiling.height],
        frames: 1,
        bounces: u32::MAX,
        clamp: FAR,
        ..Params::default()
    })
}

/// If the job has this layout, converts its inputs, and returns the job in the present one.
pub fn convert(work: &Work, inputs: &mut Vec<Input>) -> Result<Option<Work>, KernelError> {
    let (Some(first), Some(params)) = (first_params(work), params_of(work)) else {
        return Ok(None);
    };
    let converted = inputs.first().and_then(|input| convert_input(input.bytes(), first.view));
    let converted =
        converted.ok_or_else(|| KernelError::Mismatch("the scene is damaged".into()))?;
    *inputs = converted.iter().map(|input| Input::copy(input)).collect::<Result<_, _>>()?;
    let mut work = Work { inputs: vec![Digest::of(b""); 2], ..work.clone() };
    work.kernel_mut().name = super::KERNEL.into();
    work.kernel_mut().params = cast_slice(&[params]).to_vec();
    Ok(Some(work))
}

/// The shared input, which has the old one whole after its header, and the frame's.
fn convert_input(old: &[u8], view: View) -> Option<[Vec<u8>; 2]> {
    let first: FirstHeader = pod_read_unaligned(old.get(..size_of::<FirstHeader>())?);
    let lights_start = first.punctual_lights as usize * SECTION_UNIT;
    let materials = old.get(first.materials as usize * SECTION_UNIT..lights_start)?;
    let whole_materials = materials.len() - materials.len() % size_of::<FirstMaterial>();
    let convert = |FirstMaterial { albedo, emission, double_sided }| Material {
        base_colour: albedo,
        opacity: 1.0,
        emission,
        double_sided,
        ..Material::default()
    };
    let materials: Vec<_> =
        pod_collect_to_vec(&materials[..whole_materials]).into_iter().map(convert).collect();
    let lights = old.get(lights_start..)?;
    let lights = lights.get(..first.punctual_count as usize * size_of::<PunctualLight>())?;

    let shift = units(size_of::<Header>());
    let moved = |offset: u32| offset.wrapping_add(shift);
    let header = Header {
        geometry: Geometry {
            nodes: moved(first.nodes),
            packets: moved(first.packets),
            details: moved(first.details),
            instances: moved(first.instances),
            ..Geometry::default()
        },
        emitters: Emitters {
            nodes: moved(first.emitter_nodes),
            emitters: moved(first.emitters),
            count: first.emitter_count,
            ..Emitters::default()
        },
        materials: moved(units(old.len())),
        sky: first.sky,
        ..Header::default()
    };
    let frame = Frame {
        punctual_lights: units(size_of::<Frame>()),
        punctual_count: first.punctual_count,
        view,
        ..Frame::default()
    };
    Some([
        sections(&[bytes_of(&header), old, cast_slice(&materials)]),
        sections(&[bytes_of(&frame), lights]),
    ])
}

fn units(bytes: usize) -> u32 {
    bytes.div_ceil(SECTION_UNIT) as u32
}

/// Joins arrays, each padded to whole units.
fn sections(arrays: &[&[u8]]) -> Vec<u8> {
    arrays.iter().fold(Vec::new(), |mut all, array| {
        all.extend_from_slice(array);
        all.resize(all.len().next_multiple_of(SECTION_UNIT), 0);
        all
    })
}
