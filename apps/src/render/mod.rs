//! `kind = "render"`: a path-traced picture of a scene, or an animation.

mod archive;
mod compare;
mod compile;
pub mod demo;
pub mod glb_writer;
mod gltf;
mod import;
mod layout;
mod material;
mod picture;
mod planning;
mod scene;
mod survey;

use idlegrid_common::api::Format;
use idlegrid_common::{BlockId, Work};
use idlegrid_kernels::pathtrace::TILE;

pub(crate) use self::compare::is_close;
pub use self::import::files_needed;
pub use self::layout::{BlockPlace, Layout};
use self::picture::Picture;
pub(crate) use self::picture::display;
pub(crate) use self::planning::{operations, plan};
pub(crate) use self::survey::{block_costs, heat_map};
use crate::preview::Canvas;
use crate::{Content, Result};

pub(crate) fn paint(work: &Work, block: BlockId, result: &[u8], canvas: &mut Canvas) {
    let Ok(layout) = Layout::of(work) else { return };
    let BlockPlace { corner: [left, top], samples, .. } = layout.place_of(block);
    for (index, sum) in (0..).zip(result.as_chunks::<4>().0.as_chunks::<3>().0) {
        canvas.add(
            [left + index % TILE, top + index / TILE],
            sum.map(f32::from_le_bytes),
            samples as f32,
        );
    }
}

/// Where in the picture a block is.
pub(crate) fn place_of(work: &Work, block: BlockId) -> Option<String> {
    let [x, y] = Layout::of(work).ok()?.place_of(block).corner;
    Some(format!("the {TILE}x{TILE} pixels from x = {x}, y = {y}"))
}

pub(crate) fn outputs(work: &Work, blocks: Vec<f32>) -> Result<Vec<(Format, Content)>> {
    let picture = Picture::from_blocks(&Layout::of(work)?.tiling, blocks);
    let (png, exr) = rayon::join(|| picture.to_png(), || picture.to_exr());
    Ok(vec![(Format::Png, png?.into()), (Format::Exr, exr?.into())])
}
