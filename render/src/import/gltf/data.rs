//! A file's buffer views. Those compressed with meshopt are decoded when they are first read.

use std::sync::OnceLock;

use bytes::Bytes;
use idlegrid_files::{JobError, Result, refuse};
use meshoptimizer_rs::{Workspace, codec};

use super::document::{Document, Meshopt, lookup};
use crate::import::budget::Budget;
use crate::import::files::quoted;
use crate::import::images::run_decoder;

/// All that is needed to read an accessor.
pub struct GltfData<'a> {
    pub document: &'a Document,
    pub budget: &'a Budget,
    buffers: Vec<Bytes>,
    /// The decoded bytes of each compressed view, by the view's index.
    unpacked: Vec<OnceLock<Result<Bytes, String>>>,
}

impl<'a> GltfData<'a> {
    pub fn new(document: &'a Document, buffers: Vec<Bytes>, budget: &'a Budget) -> Self {
        let unpacked = document.buffer_views.iter().map(|_| OnceLock::new()).collect();
        Self { document, budget, buffers, unpacked }
    }

    pub fn view(&self, index: usize) -> Result<Bytes> {
        let view = lookup(&self.document.buffer_views, index, "bufferView")?;
        let bytes = match &view.extensions.meshopt {
            None => self.slice(view.buffer, view.byte_offset, view.byte_length),
            Some(packed) => {
                let unpack = || self.unpack(packed).map_err(|error| error.to_string());
                self.unpacked[index].get_or_init(unpack).clone().map_err(JobError::Invalid)
            }
        };
        bytes.map_err(|error| error.within(format_args!("bufferView {index}")))
    }

    fn slice(&self, index: usize, offset: u64, length: u64) -> Result<Bytes> {
        let buffer = lookup(&self.buffers, index, "buffer")?;
        if offset.saturating_add(length) > buffer.len() as u64 {
            refuse!("it is out of range: it runs past the end of buffer {index}");
        }
        Ok(buffer.slice(offset as usize..(offset + length) as usize))
    }

    fn unpack(&self, packed: &Meshopt) -> Result<Bytes> {
        let source = self.slice(packed.buffer, packed.byte_offset, packed.byte_length)?;
        let decode = match packed.mode.as_str() {
            "ATTRIBUTES" => codec::decode_vertex_buffer,
            "TRIANGLES" => codec::decode_index_buffer,
            "INDICES" => codec::decode_index_sequence,
            other => refuse!("its meshopt mode {} is unknown", quoted(other)),
        };
        let filter = match packed.filter.as_deref().unwrap_or("NONE") {
            "NONE" => |_: &mut [u8], _, _, _: &mut Workspace| Ok(()),
            "OCTAHEDRAL" => codec::decode_filter_oct,
            "QUATERNION" => codec::decode_filter_quat,
            "EXPONENTIAL" => codec::decode_filter_exp,
            "COLOR" => codec::decode_filter_color,
            other => refuse!("its meshopt filter {} is unknown", quoted(other)),
        };
        let count = packed.count;
        let stride = packed.byte_stride;
        self.budget.spend(count as u64, stride)?;
        run_decoder("meshopt", || {
            let workspace = &mut Workspace::default();
            let mut bytes = decode(count, stride, &source, workspace)?;
            filter(&mut bytes, count, stride, workspace).map(|()| bytes.into())
        })
    }
}
