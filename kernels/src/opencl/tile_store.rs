//! Keeps a stepped job's tiles in a GPU's memory.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use idlegrid_common::stencil::Tiling;
use ocl::{Buffer, Event, Program};

use super::kernel::{Kernel, Wait};
use super::launcher::OpenClLauncher;
use super::queue::Queue;
use crate::session::{IDLE, Launcher};
use crate::stepping::TileStore;
use crate::{Input, KernelError, UNIT_WIDTH};

pub(super) const SOURCE: &str = include_str!("../../cl/halos.cl");

/// One of the kernels of [`SOURCE`], with its table of places.
struct HaloCopier {
    _places: Buffer<u32>,
    ring_bytes: usize,
    kernel: Kernel,
}

impl HaloCopier {
    fn new(
        kernel: Kernel,
        queue: &Queue,
        tiling: Tiling,
        rows: impl Iterator<Item = Range<usize>>,
    ) -> Result<Self, KernelError> {
        let places = queue.upload(&rows.flatten().map(|at| at as u32).collect::<Vec<_>>())?;
        kernel.set(2, &places)?;
        kernel.set_number(3, tiling.padded_bytes() as u32)?;
        Ok(Self { _places: places, ring_bytes: tiling.ring_bytes(), kernel })
    }

    /// # Safety
    ///
    /// The buffers must hold `count` padded tiles and as many rings.
    unsafe fn enqueue(
        &self,
        tiles: &Buffer<u8>,
        rings: &Buffer<u8>,
        count: usize,
    ) -> Result<Event, KernelError> {
        self.kernel.set(0, tiles)?;
        self.kernel.set(1, rings)?;
        // SAFETY: the caller vouches for the buffers, and every place is within a padded tile.
        unsafe { self.kernel.enqueue([self.ring_bytes, count], None) }
    }
}

pub(super) struct TilesOnDevice {
    tiling: Tiling,
    tiles: HashMap<u32, Buffer<u8>>,
    /// The tiles of a launch, before a step and after it.
    launched: [Option<Buffer<u8>>; 2],
    rings: Option<Buffer<u8>>,
    /// The list of parts for each step of a superstep.
    lists: Vec<Option<Buffer<u32>>>,
    /// The time that one tile took in the latest superstep.
    tile_time: Duration,
    take: HaloCopier,
    give: HaloCopier,
    launcher: OpenClLauncher,
    queue: Queue,
}

impl TilesOnDevice {
    /// `program` is that of [`SOURCE`].
    pub fn new(
        queue: &Queue,
        program: &Program,
        launcher: OpenClLauncher,
        tiling: Tiling,
    ) -> Result<Self, KernelError> {
        let [take, give] =
            ["take_halos", "give_halos"].map(|name| Kernel::new(queue, program, name));
        Ok(Self {
            tiling,
            tiles: HashMap::new(),
            launched: [None, None],
            rings: None,
            lists: vec![None; tiling.depth as usize],
            tile_time: Duration::ZERO,
            take: HaloCopier::new(take?, queue, tiling, tiling.taken_rows())?,
            give: HaloCopier::new(give?, queue, tiling, tiling.given_rows())?,
            launcher,
            queue: queue.clone(),
        })
    }
}

impl Launcher for TilesOnDevice {
    fn place(&mut self, input: usize, slot: u32, slice: Input) -> Result<(), KernelError> {
        self.launcher.place(input, slot, slice)
    }

    fn launch(
        &mut self,
        parts: &[u32],
        block_input: &[u8],
        out: &mut [u8],
    ) -> Result<(), KernelError> {
        self.launcher.launch(parts, block_input, out)
    }

    fn tile_store(&mut self) -> Option<&mut dyn TileStore> {
        Some(self)
    }
}

impl TileStore for TilesOnDevice {
    fn clear(&mut self) {
        self.tiles.clear();
    }

    fn put(&mut self, tile: u32, padded: Vec<u8>) -> Result<(), KernelError> {
        let buffer = self.queue.buffer(padded.len()).build()?;
        buffer.write(&padded).enq()?;
        self.tiles.insert(tile, buffer);
        Ok(())
    }

    fn get(&mut self, tile: u32) -> Result<Vec<u8>, KernelError> {
        let mut padded = vec![0; self.tiling.padded_bytes()];
        self.tiles[&tile].read(&mut padded).enq()?;
        Ok(self.tiling.crop(&padded))
    }

    fn step(
        &mut self,
        tiles: &[u32],
        steps: Range<u32>,
        taken: &[u8],
        given: &mut [u8],
    ) -> Result<(), KernelError> {
        let size = self.tiling.padded_bytes();
        let [before, after] = &mut self.launched;
        let mut before = self.queue.at_least(before, tiles.len() * size)?;
        let mut after = self.queue.at_least(after, tiles.len() * size)?;
        // Every write comes first, since one that waited behind a launch would spin a core.
        let rings = self.queue.at_least(&mut self.rings, taken.len())?;
        rings.write(taken).enq()?;
        let mut lists = Vec::new();
        for (step, kept) in steps.zip(&mut self.lists) {
            let idle = std::iter::repeat_n(IDLE, 2 * UNIT_WIDTH as usize);
            let list: Vec<_> = tiles.iter().flat_map(|&tile| [tile, step]).chain(idle).collect();
            let buffer = self.queue.at_least(kept, list.len())?;
            buffer.write(&list).enq()?;
            lists.push(buffer);
        }

        let began = Instant::now();
        for (row, tile) in tiles.iter().enumerate() {
            self.tiles[tile].copy(before, Some(row * size), Some(size)).enq()?;
        }
        // SAFETY: the buffers have been sized for these tiles.
        let mut launches = vec![unsafe { self.take.enqueue(before, rings, tiles.len())? }];
        for list in lists {
            launches.push(self.launcher.enqueue_step(list, tiles.len(), [before, after])?);
            std::mem::swap(&mut before, &mut after);
        }
        for (row, tile) in tiles.iter().enumerate() {
            before.copy(&self.tiles[tile], None, Some(size)).offset(row * size).enq()?;
        }
        // SAFETY: as above.
        launches.push(unsafe { self.give.enqueue(before, rings, tiles.len())? });
        Wait::Polling(self.tile_time * tiles.len() as u32).until_done(&self.queue, &launches)?;
        self.tile_time = began.elapsed() / tiles.len() as u32;
        Ok(rings.read(given).enq()?)
    }
}
