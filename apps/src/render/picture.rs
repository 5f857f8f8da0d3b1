//! From one frame's summed tiles to its files.

use std::io::{self, Cursor};

use exr::block::UncompressedBlock;
use exr::block::writer::ChunksWriter;
use exr::meta::attribute::{ChannelDescription, LineOrder, SampleType};
use exr::meta::header::Header;
use exr::meta::{BlockDescription, MetaData};
use exr::prelude::Compression;
use idlegrid_common::BlockId;
use idlegrid_common::spec::Size;
use idlegrid_kernels::pathtrace::TILE;
use rayon::prelude::*;

use super::display::{Display, straight};
use super::layout::Layout;
use crate::assembly::Shelf;
use crate::preview::png_of;
use crate::{JobError, Result};

/// As denoisers and compositors know them, in the order in which a pixel has them.
const LAYER_CHANNELS: [&str; 7] =
    ["albedo.R", "albedo.G", "albedo.B", "normal.R", "normal.G", "normal.B", "Z"];
/// How many tiles are added up at a time.
const RUN_TILES: usize = 256;

/// Each pixel's means of the values of its [`Layout`], top row first.
pub(super) struct Picture {
    layout: Layout,
    values: Vec<f32>,
}

impl Picture {
    /// Adds up each pixel's passes, in order, and divides by the samples.
    pub fn gather(layout: Layout, mut blocks: Shelf) -> io::Result<Self> {
        let Size { width, height } = layout.size();
        let (width, height, each) = (width as usize, height as usize, layout.values());
        let (tiles, side) = (layout.tiling.tiles() as usize, TILE as usize);
        let (tile_length, samples) = (side * side * each, f64::from(layout.tiling.samples));
        let mut values = vec![0.0; width * height * each];
        let (mut totals, mut sums) = (Vec::<f64>::new(), Vec::new());
        for first in (0..tiles).step_by(RUN_TILES) {
            totals.clear();
            totals.resize(RUN_TILES.min(tiles - first) * tile_length, 0.0);
            sums.resize(totals.len(), 0.0f32);
            for block in (first as u64..layout.frame_blocks()).step_by(tiles) {
                blocks.read(block, bytemuck::cast_slice_mut(&mut sums))?;
                totals.iter_mut().zip(&sums).for_each(|(total, &sum)| *total += f64::from(sum));
            }
            for (tile, totals) in (first as u64..).zip(totals.chunks(tile_length)) {
                let [left, top] = layout.place_of(BlockId(tile)).corner.map(|at| at as usize);
                for (y, totals) in (top..height).zip(totals.chunks(side * each)) {
                    let row = &mut values[(y * width + left) * each..(y + 1) * width * each];
                    let means = totals.iter().map(|total| (total / samples) as f32);
                    row.iter_mut().zip(means).for_each(|(value, mean)| *value = mean);
                }
            }
        }
        Ok(Self { layout, values })
    }

    /// Uncompressed, because noisy floats shrink little and the owner is waiting.
    pub fn to_exr(&self) -> Result<Vec<u8>> {
        let (layout, Size { width, height }) = (self.layout, self.layout.size());
        let names = ["R", "G", "B"].into_iter().chain(layout.alpha.then_some("A"));
        let names = names.chain(LAYER_CHANNELS.into_iter().filter(|_| layout.layers));
        // The format wants them sorted by name.
        let mut channels: Vec<_> = names.zip(0..).collect();
        channels.sort_unstable();
        let described =
            channels.iter().map(|&(name, _)| ChannelDescription::named(name, SampleType::F32));
        let size = (width as usize, height as usize);
        let (lines, order) = (BlockDescription::ScanLines, LineOrder::Increasing);
        let mut header = Header::new("picture".into(), size, described.collect()).with_encoding(
            Compression::Uncompressed,
            lines,
            order,
        );
        header.own_attributes.layer_name = None;

        let room = size_of_val(&self.values[..]) + 16 * size.1 + 4096;
        let mut file = Cursor::new(Vec::with_capacity(room));
        let write = |meta: MetaData, chunks: &mut _| {
            let rows = self.values.chunks(size.0 * layout.values());
            for ((number, index), row) in meta.enumerate_ordered_header_block_indices().zip(rows) {
                let mut line = Vec::with_capacity(row.len());
                for &(_, at) in &channels {
                    line.extend(row[at..].iter().step_by(layout.values()).copied());
                }
                let block = UncompressedBlock { index, data: bytemuck::cast_slice(&line).to_vec() };
                ChunksWriter::write_chunk(chunks, number, block.compress_to_chunk(&meta.headers)?)?;
            }
            Ok(())
        };
        exr::block::write(&mut file, [header].into_iter().collect(), true, write)
            .map_err(|error| JobError::Mistake(format!("cannot write the EXR: {error}")))?;
        Ok(file.into_inner())
    }

    pub fn to_png(&self, display: Display) -> io::Result<Vec<u8>> {
        let (size, pixels) = (self.layout.size(), self.values.par_chunks(self.layout.values()));
        if self.layout.alpha {
            let code = |p: &[f32]| straight([p[0], p[1], p[2], p[3]], |rgb| display.codes(rgb));
            let codes: Vec<_> = pixels.map(code).collect();
            return png_of(size, png::ColorType::Rgba, codes.as_flattened());
        }
        let codes: Vec<_> = pixels.map(|p| display.codes([p[0], p[1], p[2]])).collect();
        png_of(size, png::ColorType::Rgb, codes.as_flattened())
    }
}
