//! Typed, bounds-checked views of a file's buffers.

use bytes::Bytes;
use glam::Vec3;

use super::document::{Document, lookup};
use crate::{Result, refuse};

#[derive(Clone, Copy, PartialEq)]
enum Component {
    I8,
    U8,
    I16,
    U16,
    U32,
    F32,
}

impl Component {
    fn from_code(code: u32) -> Result<Self> {
        Ok(match code {
            5120 => Self::I8,
            5121 => Self::U8,
            5122 => Self::I16,
            5123 => Self::U16,
            5125 => Self::U32,
            5126 => Self::F32,
            _ => refuse!("componentType {code} is unknown"),
        })
    }

    fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::U32 | Self::F32 => 4,
        }
    }

    /// The value that stands for 1 in a normalised accessor.
    fn unit(self) -> f64 {
        match self {
            Self::I8 => 127.0,
            Self::U8 => 255.0,
            Self::I16 => 32_767.0,
            Self::U16 => 65_535.0,
            Self::U32 | Self::F32 => 1.0,
        }
    }

    fn read(self, b: &[u8]) -> f64 {
        match self {
            Self::I8 => f64::from(b[0] as i8),
            Self::U8 => f64::from(b[0]),
            Self::I16 => f64::from(i16::from_le_bytes([b[0], b[1]])),
            Self::U16 => f64::from(u16::from_le_bytes([b[0], b[1]])),
            Self::U32 => f64::from(u32::from_le_bytes([b[0], b[1], b[2], b[3]])),
            Self::F32 => f64::from(f32::from_le_bytes([b[0], b[1], b[2], b[3]])),
        }
    }
}

/// Elements that are known to lie within their buffer.
struct Elements<'a> {
    bytes: &'a [u8],
    stride: usize,
    component: Component,
    count: u64,
}

impl Elements<'_> {
    fn get<const N: usize>(&self, index: u64) -> [f64; N] {
        let element = &self.bytes[index as usize * self.stride..];
        std::array::from_fn(|i| self.component.read(&element[i * self.component.size()..]))
    }

    /// The place of `wanted` among scalars that the specification requires to be sorted.
    fn find(&self, wanted: u64) -> Option<u64> {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            match (self.get::<1>(middle)[0] as u64).cmp(&wanted) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => return Some(middle),
            }
        }
        None
    }
}

/// An accessor of `N` components. It is read in place, so opening it costs nothing however large
/// it is and however many primitives share it.
pub struct Accessor<'a, const N: usize> {
    pub count: u64,
    /// `None` stands for zeros.
    dense: Option<Elements<'a>>,
    /// The indices and values of elements that replace the dense ones.
    sparse: Option<(Elements<'a>, Elements<'a>)>,
    normalised_by: Option<f64>,
}

impl<'a, const N: usize> Accessor<'a, N> {
    pub fn open(document: &Document, buffers: &'a [Bytes], index: usize) -> Result<Self> {
        let source = lookup(&document.accessors, index, "accessor")?;
        let open = || {
            let kind = if N == 1 { "SCALAR" } else { "VEC3" };
            if source.kind != kind {
                refuse!("its type is {:?}, where {kind} is needed", source.kind);
            }
            let component = Component::from_code(source.component_type)?;
            let view = |view, offset, component, width, count| {
                elements(document, buffers, (view, offset), component, width, count)
            };
            let dense = source
                .buffer_view
                .map(|index| view(index, source.byte_offset, component, N, source.count));
            let sparse = source.sparse.as_ref().map(|sparse| {
                let (indices, values) = (&sparse.indices, &sparse.values);
                let index_type = Component::from_code(indices.component_type)?;
                Result::<_>::Ok((
                    view(indices.buffer_view, indices.byte_offset, index_type, 1, sparse.count)?,
                    view(values.buffer_view, values.byte_offset, component, N, sparse.count)?,
                ))
            });
            let normalised_by =
                (source.normalized && component != Component::F32).then(|| component.unit());
            Ok(Self {
                count: source.count,
                dense: dense.transpose()?,
                sparse: sparse.transpose()?,
                normalised_by,
            })
        };
        open().map_err(|error| error.within(format_args!("accessor {index}")))
    }

    /// `index` must be less than `count`.
    fn get(&self, index: u64) -> [f64; N] {
        let replaced = self
            .sparse
            .as_ref()
            .and_then(|(indices, values)| Some(values.get(indices.find(index)?)));
        replaced.or_else(|| self.dense.as_ref().map(|dense| dense.get(index))).unwrap_or([0.0; N])
    }
}

impl Accessor<'_, 1> {
    pub fn index(&self, at: u64) -> u64 {
        self.get(at)[0] as u64
    }
}

impl Accessor<'_, 3> {
    pub fn vector(&self, at: u64) -> Vec3 {
        let scale =
            |value: f64| self.normalised_by.map_or(value, |unit| (value / unit).max(-1.0)) as f32;
        Vec3::from(self.get(at).map(scale))
    }
}

fn elements<'a>(
    document: &Document,
    buffers: &'a [Bytes],
    (view_index, offset): (usize, u64),
    component: Component,
    width: usize,
    count: u64,
) -> Result<Elements<'a>> {
    let view = lookup(&document.buffer_views, view_index, "bufferView")?;
    let buffer = lookup(buffers, view.buffer, "buffer")?;
    if view.byte_offset.saturating_add(view.byte_length) > buffer.len() as u64 {
        refuse!(
            "bufferView {view_index} is out of range: it runs past the end of buffer {}",
            view.buffer
        );
    }
    let size = (component.size() * width) as u64;
    let stride = view.byte_stride.filter(|&stride| stride > 0).unwrap_or(size);
    let length =
        count.checked_sub(1).map_or(0, |last| last.saturating_mul(stride).saturating_add(size));
    if offset.saturating_add(length) > view.byte_length {
        refuse!(
            "its count of {count} is out of range: bufferView {view_index} has only {} bytes",
            view.byte_length
        );
    }
    let bytes = &buffer[(view.byte_offset + offset) as usize..][..length as usize];
    Ok(Elements { bytes, stride: stride as usize, component, count })
}
