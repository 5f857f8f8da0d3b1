//! Runs the supersteps of a stepped job. Tiles stay where they are computed, so only their halos come and go.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use idlegrid_common::stencil::Tiling;
use idlegrid_common::{LeaseId, MAX_LAUNCH_PARTS};
use serde::{Deserialize, Serialize};

use crate::session::Launcher;
use crate::{Input, KernelError};

/// One superstep of some tiles.
///
/// Its input is the [ring](Tiling::ring_bytes) of halos that each tile takes, and then the cells of the `new` tiles.
/// Its output is the ring that each gives, and then, if they are asked for, the cells of all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Superstep {
    /// The tiles of any other lease are forgotten.
    pub lease: LeaseId,
    /// The tiles that take the steps.
    pub tiles: Vec<u32>,
    /// Those of them that have taken no superstep under this lease, in this session.
    pub new: Vec<u32>,
    /// The steps, counted from the job's first.
    pub steps: Range<u32>,
    /// Whether the output has the tiles' cells.
    pub returns_cells: bool,
}

impl Superstep {
    /// The size of its output.
    pub fn output_bytes(&self, tiling: Tiling) -> usize {
        self.tiles.len()
            * if self.returns_cells { tiling.padded_bytes() } else { tiling.ring_bytes() }
    }
}

/// Padded tiles, in the memory in which they are computed.
pub(crate) trait TileStore {
    fn clear(&mut self);

    fn put(&mut self, tile: u32, padded: Vec<u8>) -> Result<(), KernelError>;

    /// A tile's cells, without the padding.
    fn get(&mut self, tile: u32) -> Result<Vec<u8>, KernelError>;

    /// Takes some steps with tiles that have been put. `taken` and `given` have a ring for each.
    fn step(
        &mut self,
        tiles: &[u32],
        steps: Range<u32>,
        taken: &[u8],
        given: &mut [u8],
    ) -> Result<(), KernelError>;
}

/// The tiles of a session.
#[derive(Default)]
pub(crate) struct Stepper {
    lease: Option<LeaseId>,
    stored: HashSet<u32>,
    /// Unused if the launcher has a store of its own.
    memory: TileMemory,
    output: Vec<u8>,
}

impl Stepper {
    pub fn run(
        &mut self,
        launcher: &mut dyn Launcher,
        tiling: Tiling,
        superstep: &Superstep,
        input: &[u8],
    ) -> Result<&[u8], KernelError> {
        let Superstep { lease, tiles, new, steps, returns_cells } = superstep;
        let mut on_host;
        let store = if let Some(store) = launcher.tile_store() {
            store
        } else {
            on_host = TilesOnHost { launcher, tiling, memory: &mut self.memory };
            &mut on_host
        };
        if self.lease.replace(*lease) != Some(*lease) {
            self.stored.clear();
            store.clear();
        }
        let rings = tiles.len() * tiling.ring_bytes();
        let is_known = |tile: &u32| {
            *tile < tiling.tiles() && (self.stored.contains(tile) || new.contains(tile))
        };
        if !(1..=MAX_LAUNCH_PARTS as usize).contains(&tiles.len())
            || !tiles.iter().all(is_known)
            || steps.len() > tiling.depth as usize
            || input.len() != rings + new.len() * tiling.tile_bytes()
        {
            return Err(KernelError::Mismatch(format!("cannot step these {} tiles", tiles.len())));
        }
        let (taken, cells) = input.split_at(rings);
        for (&tile, cells) in new.iter().zip(cells.chunks(tiling.tile_bytes())) {
            store.put(tile, tiling.pad(cells))?;
            self.stored.insert(tile);
        }
        self.output.resize(rings, 0);
        store.step(tiles, steps.clone(), taken, &mut self.output)?;
        for &tile in tiles.iter().filter(|_| *returns_cells) {
            self.output.append(&mut store.get(tile)?);
        }
        Ok(&self.output)
    }
}

#[derive(Default)]
struct TileMemory {
    tiles: HashMap<u32, Vec<u8>>,
    /// The tiles of a launch, before a step and after it.
    before: Input,
    after: Input,
}

/// The store of a CPU, which takes each step as an ordinary launch.
struct TilesOnHost<'a> {
    launcher: &'a mut dyn Launcher,
    tiling: Tiling,
    memory: &'a mut TileMemory,
}

impl TileStore for TilesOnHost<'_> {
    fn clear(&mut self) {
        self.memory.tiles.clear();
    }

    fn put(&mut self, tile: u32, padded: Vec<u8>) -> Result<(), KernelError> {
        self.memory.tiles.insert(tile, padded);
        Ok(())
    }

    fn get(&mut self, tile: u32) -> Result<Vec<u8>, KernelError> {
        Ok(self.tiling.crop(&self.memory.tiles[&tile]))
    }

    fn step(
        &mut self,
        tiles: &[u32],
        steps: Range<u32>,
        mut taken: &[u8],
        mut given: &mut [u8],
    ) -> Result<(), KernelError> {
        let TileMemory { tiles: stored, before, after } = &mut *self.memory;
        let size = self.tiling.padded_bytes();
        for (tile, padded) in tiles.iter().zip(before.resized(tiles.len() * size)?.chunks_mut(size))
        {
            padded.copy_from_slice(&stored[tile]);
            self.tiling.taken_rows().for_each(|row| {
                let cells;
                (cells, taken) = taken.split_at(row.len());
                padded[row].copy_from_slice(cells);
            });
        }
        for step in steps {
            let list: Vec<_> = tiles.iter().flat_map(|&tile| [tile, step]).collect();
            self.launcher.launch(&list, before.bytes(), after.resized(tiles.len() * size)?)?;
            std::mem::swap(before, after);
        }
        for (&tile, padded) in tiles.iter().zip(before.bytes().chunks(size)) {
            stored.entry(tile).and_modify(|kept| kept.copy_from_slice(padded));
            self.tiling.given_rows().for_each(|row| {
                let cells;
                (cells, given) = std::mem::take(&mut given).split_at_mut(row.len());
                cells.copy_from_slice(&padded[row]);
            });
        }
        Ok(())
    }
}
