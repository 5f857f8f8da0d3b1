//! `kind = "render"`: a path-traced picture of a scene, or an animation.

mod output;
mod planning;

use std::io;
use std::path::Path;

use idlegrid_api::HeatMap;
use idlegrid_api::spec::{RenderSpec, Size};
use idlegrid_common::{BlockId, BlockRange, Work};
use idlegrid_files::{Content, Result};
use idlegrid_kernels::pathtrace::TILE;
use idlegrid_kernels::tiles::TileFormat;
use idlegrid_render::Display;

use crate::array::ArrayReader;
use crate::kind::{
    Assembler, Canvas, Coverage, Gaps, InOrder, Kind, Picture, Planned, Prepared, Results,
};

impl Kind for RenderSpec {
    fn plan(&mut self, reader: &ArrayReader) -> Result<Planned> {
        planning::plan(self, reader.upload, reader.drafts).map(Planned::Kernel)
    }

    fn operations(&self, job: &Prepared) -> f64 {
        planning::operations(self, job.files.first().map_or(0, |scene| scene.length))
    }

    fn results_agree(&self, job: &Prepared, results: Results) -> io::Result<bool> {
        let format = TileFormat::of(&job.work);
        Ok(!results.is_same_class
            && format.is_some_and(|format| format.agree(results.a, results.b)))
    }

    fn server_can_compute(&self) -> bool {
        true
    }

    fn assembler(
        &self,
        work: &Work,
        blocks: BlockRange,
        drafts: &Path,
    ) -> Result<Box<dyn Assembler>> {
        let spec = self.clone();
        InOrder::start(work, blocks, drafts, move |work, results, missing| {
            output::outputs(&spec, work, results, missing)
        })
    }

    fn describe_gaps(&self, _work: &Work, coverage: &Coverage) -> Gaps {
        coverage.describe(
            "Pixels that have no samples are transparent, and those that have too few are noisier.",
        )
    }

    fn describe_block(&self, work: &Work, position: u64) -> Option<String> {
        output::place_of(self, work, work.order.block_at(position))
    }

    fn block_costs(&self, work: &Work, files: &[Content]) -> Result<Option<Vec<u32>>> {
        idlegrid_render::block_costs(self.cost_map, work, files)
    }

    fn picture(&self) -> Option<&dyn Picture> {
        Some(self)
    }
}

impl Picture for RenderSpec {
    fn size(&self, work: &Work) -> Option<Size> {
        output::size_of(work)
    }

    fn paint(&self, work: &Work, block: BlockId, result: &[u8], canvas: &mut Canvas) {
        output::paint(work, block, result, canvas);
    }

    fn to_png(&self, canvas: &Canvas) -> io::Result<Vec<u8>> {
        let display = Display::of(self);
        canvas.to_png(|radiance| display.codes(radiance))
    }

    fn heat_map(&self, work: &Work, files: &[Content]) -> Result<HeatMap> {
        idlegrid_render::heat_map(work, files)
    }
}

/// How many tiles a render's picture has across and down; `None` for any other work.
pub fn tiles(work: &Work) -> Option<[u32; 2]> {
    let size = output::size_of(work)?;
    Some([size.width, size.height].map(|side| side.div_ceil(TILE)))
}
