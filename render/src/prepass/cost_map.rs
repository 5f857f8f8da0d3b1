//! Cost maps: estimates of each block's render time, from a few paths through its tile.

use std::time::Instant;

use idlegrid_api::HeatMap;
use idlegrid_api::spec::{CostMap, Size};
use idlegrid_common::{BlockId, Work};
use idlegrid_files::{Content, JobError, Result};
use idlegrid_kernels::pathtrace::TILE;
use idlegrid_kernels::{Input, PathProbe};
use rayon::prelude::*;

use crate::output::Layout;

/// The paths whose lengths are counted at each tile's centre. Russian roulette makes a single one a
/// poor guide.
const DEPTH_PATHS: u32 = 4;
/// A timed cost map traces about this many paths in all, so it takes much the same time at any
/// picture size.
const TIMED_PATHS: u32 = 1 << 18;
/// Each tile is timed this often and the shortest time counts, because other programs interrupt.
const TIMINGS: u32 = 2;
/// The number of cells along a heat map's longer side.
const HEAT_SIDE: u32 = 64;
/// The paths in each timing of a heat map's cell.
const HEAT_PATHS: u32 = 16;

/// Loads the first frame of a render. `files` must start with the first two of `work.files()`.
fn probe(work: &Work, files: &[Content]) -> Result<PathProbe> {
    let lengths = files.iter().take(work.inputs.len()).map(|file| file.length);
    let lengths = lengths.chain(work.sliced.iter().map(|frames| frames.slice_bytes));
    let inputs = lengths.zip(files).map(|(length, file)| Input::read(length, file.open(0)?));
    PathProbe::new(work, inputs.collect::<Result<_, _>>()?)
        .map_err(|error| JobError::Invalid(format!("cannot make the cost map: {error}")))
}

/// The expected cost of each block of the first frame, in no particular unit.
pub fn block_costs(kind: CostMap, work: &Work, files: &[Content]) -> Result<Option<Vec<u32>>> {
    let cost_of_path: fn(&PathProbe, Tile, u32) -> f64 = match kind {
        CostMap::None => return Ok(None),
        CostMap::Depth => depth,
        CostMap::Measured | CostMap::Pbt => time,
    };
    let probe = &probe(work, files)?;
    let layout = Layout::of(work)?;
    let tiling = layout.tiling;
    let tiles = u64::from(layout.tiling.tiles());
    let paths = (TIMED_PATHS / TIMINGS / tiling.tiles()).clamp(2, TILE * TILE);
    let costs = (0..tiles).into_par_iter().map(|tile| {
        let [left, top] = layout.place_of(BlockId(tile)).corner;
        let width = TILE.min(tiling.width - left);
        let height = TILE.min(tiling.height - top);
        cost_of_path(probe, Tile { left, top, width, height }, paths) * f64::from(width * height)
    });
    let costs: Vec<f64> = costs.collect();
    let samples = (0..layout.frame_blocks())
        .step_by(costs.len())
        .map(|first| layout.place_of(BlockId(first)).samples);
    let shares = samples.map(|samples| f64::from(samples) / f64::from(tiling.block_samples));
    Ok(Some(shares.flat_map(|share| costs.iter().map(move |cost| (cost * share) as u32)).collect()))
}

/// The time that a path takes in each cell of a coarse grid over the first frame.
pub fn heat_map(work: &Work, files: &[Content]) -> Result<HeatMap> {
    let probe = &probe(work, files)?;
    let Size { width, height } = Layout::of(work)?.size();
    let [across, down] = [width, height].map(|side| (side * HEAT_SIDE).div_ceil(width.max(height)));
    let span = |cell: u32, cells: u32, side: u32| (cell * side / cells, (side / cells).max(1));
    let costs = (0..across * down).into_par_iter().map(|cell| {
        let (left, width) = span(cell % across, across, width);
        let (top, height) = span(cell / across, down, height);
        time(probe, Tile { left, top, width, height }, HEAT_PATHS)
    });
    let method = "The time of a few paths through each cell, measured on the server.";
    Ok(HeatMap::new(across, &costs.collect::<Vec<_>>(), method))
}

#[derive(Clone, Copy)]
struct Tile {
    left: u32,
    top: u32,
    width: u32,
    height: u32,
}

/// The number of rays in a few paths through the tile's centre.
fn depth(probe: &PathProbe, tile: Tile, _paths: u32) -> f64 {
    let centre = [tile.left + tile.width / 2, tile.top + tile.height / 2];
    probe.rays(centre, 0..DEPTH_PATHS, false).into()
}

/// The mean time of a path through the tile, in nanoseconds.
fn time(probe: &PathProbe, tile: Tile, paths: u32) -> f64 {
    let timing = |sample: u32| {
        let began = Instant::now();
        // A stride of 27 visits all 64 pixels, and spreads any few consecutive ones over the tile.
        for item in (0..paths).map(|path| (path + sample * paths) * 27 + 9) {
            let x = item % TILE * tile.width / TILE;
            let y = item / TILE % TILE * tile.height / TILE;
            probe.rays([tile.left + x, tile.top + y], sample..sample + 1, true);
        }
        began.elapsed()
    };
    (0..TIMINGS).map(timing).min().unwrap_or_default().as_secs_f64() * 1e9 / f64::from(paths)
}
