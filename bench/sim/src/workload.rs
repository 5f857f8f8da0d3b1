//! The data that a scenario's job carries, and how its blocks depend on each other.

use std::cell::RefCell;

use idlegrid_api::spec::{Cut, Flow, whole_number};
use idlegrid_common::stencil::{MAX_TILE, Tiling};
use idlegrid_common::{
    BlockId, BlockInput, BlockShape, Digest, Gather, MAX_BLOCKS, MAX_SLICE_BYTES, Order, Scalar,
    SliceStride, Slices, SplitMix64, Work,
};
use serde::Deserialize;

use crate::host::SHAPE;
use crate::scenario::{Scenario, require};

const CELL: Scalar = Scalar::F32;
pub(crate) const ITEM_BYTES: u32 = 16;
const MAX_INPUTS: usize = 8;
const MAX_SLICES: u64 = 1 << 17;

/// A sliced input. Iteration `i` needs its slice `i / every % count`.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct SlicedInput {
    #[serde(deserialize_with = "whole_number")]
    bytes: u64,
    every: u32,
    count: u32,
}

/// Makes the job a stepped one. Its iterations are its tiles, and their costs are those of one
/// step.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Plate {
    across: u64,
    steps: u64,
    tile: u32,
    depth: Option<u32>,
    checkpoint: Option<u32>,
}

/// Makes the job a spawning one. Every iteration but the roots is the child of an earlier one.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Tree {
    roots: u64,
    /// Half of the iterations have this many children, and the others have none.
    children: u64,
}

impl Scenario {
    /// How its job's blocks depend on each other.
    pub fn flow(&self) -> Flow {
        self.plate
            .map(|_| Flow::Stepped)
            .or(self.tree.map(|_| Flow::Spawning))
            .unwrap_or(Flow::Loop)
    }

    /// Whether the job is a loop that carries no data, on a fleet that has run nothing before.
    pub fn is_bare(&self) -> bool {
        self.flow() == Flow::Loop && self.slices.is_empty() && self.earlier.is_none()
    }

    /// How many times each iteration is run.
    pub(crate) fn passes(&self) -> f64 {
        self.plate.map_or(1.0, |plate| plate.steps as f64)
    }

    fn tiling(&self) -> Result<Option<Tiling>, String> {
        let Some(Plate { across, steps, tile, depth, checkpoint }) = self.plate else {
            return Ok(None);
        };
        require(self.iterations.is_multiple_of(across), || {
            "plate.across: must divide the iterations, which are the tiles".into()
        })?;
        let size = [across, self.iterations / across].map(|it| it * u64::from(tile.min(MAX_TILE)));
        let tiling =
            Cut { tile: Some(tile), depth, checkpoint }.tiling(size, CELL.bytes() as u32, steps);
        tiling
            .map(Some)
            .map_err(|error| format!("plate: {}", error.to_string().replace("cut.", "")))
    }

    pub(crate) fn check_workload(&self) -> Result<(), String> {
        let kinds = [!self.slices.is_empty(), self.plate.is_some(), self.tree.is_some()];
        let kinds = kinds.into_iter().filter(|&is_given| is_given).count();
        require(kinds <= 1, || "a job has only one of slices, plate and tree".into())?;
        require(!self.tasks || self.flow() == Flow::Loop, || {
            "tasks: a job with a plate or a tree has none".into()
        })?;
        require((kinds == 0 && !self.tasks) || self.iterations <= MAX_BLOCKS, || {
            format!(
                "iterations: with tasks, slices, a plate or a tree there are at most {MAX_BLOCKS}"
            )
        })?;
        let is_sound = |input: &SlicedInput| {
            (1..=MAX_SLICE_BYTES).contains(&input.bytes)
                && (1..=MAX_SLICES).contains(&input.count.into())
                && input.every > 0
        };
        require(self.slices.len() <= MAX_INPUTS && self.slices.iter().all(is_sound), || {
            format!(
                "slices: there are up to {MAX_INPUTS} inputs, each with `bytes` from 1 to {MAX_SLICE_BYTES}, \
                 `count` from 1 to {MAX_SLICES}, and `every` from 1"
            )
        })?;
        let grows = |tree: Tree| (1..=self.iterations).contains(&tree.roots) && tree.children > 0;
        require(self.tree.is_none_or(grows), || {
            "tree: there must be from 1 root to as many as iterations, and at least 1 child".into()
        })?;
        require(self.earlier.is_none_or(|time| time > 0.0 && time <= 1e6), || {
            "earlier: must be above 0 and up to 1e6 s".into()
        })?;
        self.tiling().map(drop)
    }

    /// The job as its devices see it. `order` gives the order of a loop whose blocks are in groups
    /// of a given size.
    pub(crate) fn describe(&self, order: impl Fn(u64) -> Order) -> Work {
        let first = Digest::of(b"");
        if let Ok(Some(tiling)) = self.tiling() {
            let block_input = BlockInput::Tiles { tiling, first };
            return Work::of_kernel("", tiling.order(), tiling.shape(CELL))
                .with_block_input(block_input);
        } else if self.tree.is_some() {
            let block_input = BlockInput::Items { bytes: ITEM_BYTES, first };
            let shape = BlockShape { gather: Gather::Join, ..SHAPE };
            return Work::of_kernel("", Order::sequential(self.iterations, 1), shape)
                .with_block_input(block_input);
        }
        let slices = |(&SlicedInput { bytes, every, count }, number): (&SlicedInput, u8)| Slices {
            file: first,
            start: 0,
            end: bytes * u64::from(count),
            slice_bytes: bytes,
            hashes: Digest::of(&[number]),
            numbering: vec![SliceStride { every, count, step: 1 }],
            slots: count,
        };
        // As with a matrix product, blocks that share slices in several ways stay in order.
        let group = match self.slices[..] {
            [] => 1,
            [only] => only.every.into(),
            _ => self.iterations,
        };
        let sliced = self.slices.iter().zip(0..).map(slices).collect();
        Work { sliced, ..Work::of_kernel("", order(group), SHAPE) }
    }
}

/// A spawning job's tree, and as much of it as the server has seen.
pub(crate) struct SpawnedTree {
    /// Where each iteration's children end. They start where those of the iteration before end.
    ends: Vec<u64>,
    roots: u64,
    /// The iteration at each position.
    seen: RefCell<Vec<u64>>,
}

impl SpawnedTree {
    pub fn new(Tree { roots, children }: Tree, iterations: u64, seed: u64) -> Self {
        let mut random = SplitMix64::new(seed);
        let mut spawned = roots;
        let ends = (0..iterations).map(|parent| {
            if random.pick(2) == 0 || parent + 1 == spawned {
                spawned = spawned.saturating_add(children).min(iterations);
            }
            spawned
        });
        Self { ends: ends.collect(), roots, seen: RefCell::default() }
    }

    /// Forgets all but the roots, and returns how many roots there are.
    pub fn reset(&self) -> u64 {
        self.seen.replace((0..self.roots).collect());
        self.roots
    }

    pub fn iteration_at(&self, position: u64) -> BlockId {
        // A host may still be on a block of the earlier job.
        BlockId(self.seen.borrow().get(position as usize).copied().unwrap_or(0))
    }

    /// Takes in the result at a position, and returns how many blocks it adds.
    pub fn spawn(&self, position: u64) -> u64 {
        let parent = self.iteration_at(position).0 as usize;
        let start = parent.checked_sub(1).map_or(self.roots, |before| self.ends[before]);
        self.seen.borrow_mut().extend(start..self.ends[parent]);
        self.ends[parent] - start
    }
}
