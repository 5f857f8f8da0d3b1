//! Which frame, tile and samples each block of a render is, and what its result holds.

use idlegrid_api::spec::Size;
use idlegrid_common::{BlockId, Work};
use idlegrid_files::{Result, refuse};
use idlegrid_kernels::pathtrace::{self, ImageTiling, TILE};

/// How a render is divided into blocks. They are ordered by frame, then by pass, then by tile.
///
/// A block's result is its tile's pixels, row by row. Each pixel holds sums over the block's
/// samples: red, green and blue; then coverage, with `alpha`; then albedo (3), normal (3) and
/// depth, with `layers`. Colours are premultiplied by coverage.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The pixels and samples of a frame.
    pub tiling: ImageTiling,
    /// The number of frames; 1 for a still.
    pub frames: u32,
    /// Whether a pixel has its coverage.
    pub alpha: bool,
    /// Whether a pixel has the AOVs: albedo, normal and depth.
    pub layers: bool,
    /// Whether tiles are numbered by [`pathtrace::halved_tile`], and not row by row.
    pub halving: bool,
}

/// A block's position in the render.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockPlace {
    /// The index of its frame, from 0.
    pub frame: u32,
    /// The top left pixel of its tile.
    pub corner: [u32; 2],
    /// How many samples of each pixel it sums.
    pub samples: u32,
}

impl Layout {
    /// The layout of a render job. Fails if `work` is not for the path tracer.
    pub fn of(work: &Work) -> Result<Self> {
        match pathtrace::Params::of(work) {
            Some(params) => Ok(Self {
                tiling: params.tiling,
                frames: params.frames,
                alpha: params.features & pathtrace::TRANSPARENT != 0,
                layers: params.features & pathtrace::LAYERS != 0,
                halving: params.halving != 0,
            }),
            None => {
                refuse!("the job was prepared for {}, which this release lacks", work.kernel().name)
            }
        }
    }

    /// The size of the output images, which is that of the crop if there is one.
    pub fn size(&self) -> Size {
        Size { width: self.tiling.width, height: self.tiling.height }
    }

    /// The number of floats in a pixel.
    pub fn values(&self) -> usize {
        3 + usize::from(self.alpha) + 7 * usize::from(self.layers)
    }

    /// The number of blocks in a frame.
    pub fn frame_blocks(&self) -> u64 {
        u64::from(self.tiling.tiles()) * u64::from(self.tiling.passes())
    }

    /// The frame, tile and sample count of a block.
    pub fn place_of(&self, BlockId(block): BlockId) -> BlockPlace {
        let ImageTiling { width, height, samples, block_samples, .. } = self.tiling;
        let frame = block / self.frame_blocks();
        let block = (block % self.frame_blocks()) as u32;
        let pass = block / self.tiling.tiles();
        let tile = block % self.tiling.tiles();
        let corner = match self.halving {
            true => pathtrace::halved_tile([width, height].map(|side| side.div_ceil(TILE)), tile)
                .map(|tiles| tiles * TILE),
            false => self.tiling.corner_of(tile),
        };
        let samples = block_samples.min(samples - pass * block_samples);
        BlockPlace { frame: frame as u32, corner, samples }
    }
}
