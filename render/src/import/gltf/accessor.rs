//! Typed, bounds-checked views of a file's buffers.

use std::ops::Range;

use bytes::Bytes;
use idlegrid_files::{Result, refuse};

use super::data::GltfData;
use super::document::{self, lookup};
use crate::import::budget::Budget;
use crate::import::files::quoted;

pub const SCALAR: &[&str] = &["SCALAR"];
pub const VEC2: &[&str] = &["VEC2"];
pub const VEC3: &[&str] = &["VEC3"];
pub const VEC4: &[&str] = &["VEC4"];
pub const MAT4: &[&str] = &["MAT4"];
pub const COLOUR: &[&str] = &["VEC3", "VEC4"];

/// Which of an accessor's elements to read.
pub enum Selection {
    Range(Range<u32>),
    List(Vec<u32>),
}

impl Selection {
    pub fn count(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::List(list) => list.len(),
        }
    }

    fn map<T>(&self, read: impl Fn(u32) -> T) -> Vec<T> {
        match self {
            Self::Range(range) => range.clone().map(read).collect(),
            Self::List(list) => list.iter().copied().map(read).collect(),
        }
    }

    /// One past the highest selected index.
    fn end(&self) -> u64 {
        match self {
            Self::Range(range) => range.end.into(),
            Self::List(list) => list.iter().max().map_or(0, |&last| u64::from(last) + 1),
        }
    }
}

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
    fn unit(self) -> Option<f32> {
        match self {
            Self::I8 => Some(127.0),
            Self::U8 => Some(255.0),
            Self::I16 => Some(32_767.0),
            Self::U16 => Some(65_535.0),
            Self::U32 | Self::F32 => None,
        }
    }

    #[inline]
    fn float(self, b: &[u8]) -> f32 {
        match self {
            Self::I8 => (b[0] as i8).into(),
            Self::I16 => i16::from_le_bytes([b[0], b[1]]).into(),
            Self::F32 => f32::from_le_bytes([b[0], b[1], b[2], b[3]]),
            Self::U8 | Self::U16 | Self::U32 => self.integer(b) as f32,
        }
    }

    /// Reads an index. glTF requires unsigned integers, but some exporters declare signed ones or
    /// floats.
    #[inline]
    fn integer(self, b: &[u8]) -> u32 {
        match self {
            Self::I8 | Self::U8 => b[0].into(),
            Self::I16 | Self::U16 => u16::from_le_bytes([b[0], b[1]]).into(),
            Self::U32 => u32::from_le_bytes([b[0], b[1], b[2], b[3]]),
            Self::F32 => f32::from_le_bytes([b[0], b[1], b[2], b[3]]) as u32,
        }
    }
}

/// Strided elements that have been checked to lie within `bytes`.
struct Elements {
    bytes: Bytes,
    stride: usize,
    component: Component,
    count: u64,
}

impl Elements {
    fn new(
        data: &GltfData,
        (view, offset): (usize, u64),
        component: Component,
        width: usize,
        count: u64,
    ) -> Result<Self> {
        let bytes = data.view(view)?;
        let size = (component.size() * width) as u64;
        let stated = data.document.buffer_views[view].byte_stride;
        let stride = stated.filter(|&stride| stride > 0).unwrap_or(size);
        let length =
            count.checked_sub(1).map_or(0, |last| last.saturating_mul(stride).saturating_add(size));
        if offset.saturating_add(length) > bytes.len() as u64 {
            refuse!(
                "its count of {count} is out of range: bufferView {view} has only {} bytes",
                bytes.len()
            );
        }
        Ok(Self {
            bytes: bytes.slice(offset as usize..),
            stride: stride as usize,
            component,
            count,
        })
    }

    #[inline]
    fn at(&self, index: u64) -> &[u8] {
        &self.bytes[index as usize * self.stride..]
    }

    /// Binary search for `wanted` among sparse indices, which the specification requires to be
    /// sorted.
    fn find(&self, wanted: u32) -> Option<u64> {
        let mut low = 0;
        let mut high = self.count;
        while low < high {
            let middle = low.midpoint(high);
            match self.component.integer(self.at(middle)).cmp(&wanted) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => return Some(middle),
            }
        }
        None
    }
}

/// A glTF accessor. Opening one copies nothing, however large it is and however many primitives
/// share it.
pub struct Accessor<'a> {
    pub count: u64,
    width: usize,
    component: Component,
    /// `None` if the accessor has no buffer view, which means all zeros.
    dense: Option<Elements>,
    /// The indices and values of elements that replace the dense ones.
    sparse: Option<(Elements, Elements)>,
    normalised_by: Option<f32>,
    budget: &'a Budget,
}

impl<'a> Accessor<'a> {
    /// Opens accessor `index`, whose type must be one of `kinds`.
    pub fn open(data: &GltfData<'a>, index: usize, kinds: &[&str]) -> Result<Self> {
        let source = lookup(&data.document.accessors, index, "accessor")?;
        let open = || {
            let mut accessor = Self::of_zeros(source, kinds, data.budget)?;
            let component = accessor.component;
            let width = accessor.width;
            if let Some(view) = source.buffer_view {
                let place = (view, source.byte_offset);
                accessor.dense = Some(Elements::new(data, place, component, width, source.count)?);
            }
            if let Some(sparse) = &source.sparse {
                let part = |part: &document::SparseData, component, width| {
                    let place = (part.buffer_view, part.byte_offset);
                    Elements::new(data, place, component, width, sparse.count)
                };
                let index_type = Component::from_code(sparse.indices.component_type)?;
                let indices = part(&sparse.indices, index_type, 1)?;
                accessor.sparse = Some((indices, part(&sparse.values, component, width)?));
            }
            Result::<_>::Ok(accessor)
        };
        open().map_err(|error| error.within(format_args!("accessor {index}")))
    }

    /// Opens an accessor whose data is compressed elsewhere. `unpack` is given the number of
    /// components in an element, and returns all of them as floats.
    pub fn unpacked(
        data: &GltfData<'a>,
        index: usize,
        kinds: &[&str],
        unpack: impl FnOnce(usize) -> Result<Vec<f32>>,
    ) -> Result<Self> {
        let source = lookup(&data.document.accessors, index, "accessor")?;
        let blank = Self::of_zeros(source, kinds, data.budget)
            .map_err(|error| error.within(format_args!("accessor {index}")))?;
        let floats = unpack(blank.width)?;
        let count = (floats.len() / blank.width) as u64;
        let component = Component::F32;
        let bytes = Bytes::copy_from_slice(bytemuck::cast_slice(&floats));
        let dense = Some(Elements { bytes, stride: 4 * blank.width, component, count });
        Ok(Self { count, component, dense, ..blank })
    }

    fn of_zeros(source: &document::Accessor, kinds: &[&str], budget: &'a Budget) -> Result<Self> {
        let width = match source.kind.as_str() {
            kind if !kinds.contains(&kind) => {
                refuse!("its type is {}, where {} is needed", quoted(kind), kinds.join(" or "))
            }
            "SCALAR" => 1,
            "VEC2" => 2,
            "VEC3" => 3,
            "VEC4" => 4,
            _ => 16,
        };
        let component = Component::from_code(source.component_type)?;
        let normalised_by = component.unit().filter(|_| source.normalized);
        let count = source.count;
        Ok(Self { count, width, component, dense: None, sparse: None, normalised_by, budget })
    }

    pub fn all(&self) -> Result<Selection> {
        match u32::try_from(self.count) {
            Ok(count) => Ok(Selection::Range(0..count)),
            Err(_) => refuse!("an accessor is too large: it has {} elements", self.count),
        }
    }

    /// Reads elements as `N` floats. Missing components are 1, as for the alpha of an RGB colour.
    pub fn floats<const N: usize, T: From<[f32; N]>>(
        &self,
        selection: &Selection,
    ) -> Result<Vec<T>> {
        let component = self.component;
        let size = self.component.size();
        if component == Component::F32 && self.width == N && self.normalised_by.is_none() {
            return self.read(selection, |element| {
                let words = &element.as_chunks().0[..N];
                T::from(std::array::from_fn(|i| f32::from_le_bytes(words[i])))
            });
        }
        let scale = |value: f32| self.normalised_by.map_or(value, |unit| (value / unit).max(-1.0));
        self.read(selection, |element| {
            let number = |i| scale(component.float(&element[i * size..]));
            T::from(std::array::from_fn(|i| if i < self.width { number(i) } else { 1.0 }))
        })
    }

    /// Reads elements as integers. The accessor's type must have `N` components.
    pub fn integers<const N: usize>(&self, selection: &Selection) -> Result<Vec<[u32; N]>> {
        let component = self.component;
        let size = self.component.size();
        self.read(selection, |element| {
            std::array::from_fn(|i| component.integer(&element[i * size..]))
        })
    }

    fn read<T>(&self, selection: &Selection, parse: impl Fn(&[u8]) -> T) -> Result<Vec<T>> {
        if selection.end() > self.count {
            refuse!(
                "its accessor has only {} elements, where {} are needed",
                self.count,
                selection.end()
            );
        }
        self.budget.spend(selection.count() as u64, size_of::<T>())?;
        Ok(match (&self.dense, &self.sparse) {
            (Some(dense), None) => selection.map(|index| parse(dense.at(index.into()))),
            (dense, sparse) => selection.map(|index| {
                let replaced = sparse
                    .as_ref()
                    .and_then(|(indices, values)| Some(values.at(indices.find(index)?)));
                let kept = || dense.as_ref().map(|dense| dense.at(index.into()));
                parse(replaced.or_else(kept).unwrap_or(&[0; 64]))
            }),
        })
    }
}
