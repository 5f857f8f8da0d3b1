//! Cost maps: what each block of a picture will take, from a few paths through its tile.

use std::time::Instant;

use idlegrid_common::api::HeatMap;
use idlegrid_common::spec::CostMap;
use idlegrid_kernels::pathtrace::{Params, TILE};
use idlegrid_kernels::{Input, PathFollower};
use rayon::prelude::*;

use crate::{Content, JobError, Result};

/// Paths through the centre of each tile, for its depth. Roulette makes a single one a poor guide.
const DEPTH_PATHS: u32 = 4;
/// A timed pass follows about this many paths in all, and so takes much the same for any size.
const TIMED_PATHS: u32 = 1 << 18;
/// It times each tile this often and takes the least, because other programs interrupt it.
const TIMINGS: u32 = 2;
/// The cells along a heat map, and the paths in each timing of one.
const HEAT_SIDE: u32 = 64;
const HEAT_PATHS: u32 = 16;

/// The expected cost of each block, in no particular unit.
pub(super) fn block_costs(kind: CostMap, params: Params, input: &[u8]) -> Result<Option<Vec<u32>>> {
    let cost_of_path: fn(&PathFollower, Tile, u32) -> f64 = match kind {
        CostMap::None => return Ok(None),
        CostMap::Depth => depth,
        CostMap::Measured => time,
    };
    let input = Input::copy(input)
        .map_err(|error| JobError::Mistake(format!("cannot make the cost map: {error}")))?;
    let (follower, tiles) = (&PathFollower::new(params, input), params.tiles());
    let paths = (TIMED_PATHS / TIMINGS / tiles).clamp(2, TILE * TILE);
    let costs = (0..tiles).into_par_iter().map(|index| {
        let [left, top] = params.corner_of(index);
        let (width, height) = (TILE.min(params.width - left), TILE.min(params.height - top));
        cost_of_path(follower, Tile { left, top, width, height }, paths) * f64::from(width * height)
    });
    let costs: Vec<f64> = costs.collect();
    let firsts = (0..params.samples).step_by(params.block_samples as usize);
    let shares = firsts.map(|first| {
        (f64::from(params.samples - first) / f64::from(params.block_samples)).min(1.0)
    });
    Ok(Some(shares.flat_map(|share| costs.iter().map(move |cost| (cost * share) as u32)).collect()))
}

/// The time of a path through each tile of the same picture, made small.
pub(super) fn heat_map(params: Params, input: &Content) -> Result<HeatMap> {
    let [width, height] = [params.width, params.height]
        .map(|side| (side * HEAT_SIDE).div_ceil(params.width.max(params.height)) * TILE);
    let small = Params { width, height, ..params };
    let follower = &PathFollower::new(small, Input::read(input.length, input.open(0)?)?);
    let costs = (0..small.tiles()).into_par_iter().map(|index| {
        let [left, top] = small.corner_of(index);
        time(follower, Tile { left, top, width: TILE, height: TILE }, HEAT_PATHS)
    });
    let method = "The time of a few paths through each cell, measured on the server.";
    Ok(HeatMap::new(width / TILE, &costs.collect::<Vec<_>>(), method))
}

#[derive(Clone, Copy)]
struct Tile {
    left: u32,
    top: u32,
    width: u32,
    height: u32,
}

fn depth(follower: &PathFollower, tile: Tile, _paths: u32) -> f64 {
    let centre = [tile.left + tile.width / 2, tile.top + tile.height / 2];
    follower.rays(centre, 0..DEPTH_PATHS, false).into()
}

/// Nanoseconds a path.
fn time(follower: &PathFollower, tile: Tile, paths: u32) -> f64 {
    let timing = |sample: u32| {
        let began = Instant::now();
        // This stride reaches every pixel, and spreads any few of them over the tile.
        for item in (0..paths).map(|path| (path + sample * paths) * 27 + 9) {
            let pixel = [tile.left + item % tile.width, tile.top + item / TILE % tile.height];
            follower.rays(pixel, sample..sample + 1, true);
        }
        began.elapsed()
    };
    (0..TIMINGS).map(timing).min().unwrap_or_default().as_secs_f64() * 1e9 / f64::from(paths)
}
