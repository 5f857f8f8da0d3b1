//! One job loaded on one device.

use std::collections::HashMap;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use idlegrid_common::{
    BlockInput, BlockRange, BlockShape, Fold, Gather, MAX_LAUNCH_PARTS, Reduce, Scalar, SliceId,
    Work,
};

use crate::stepping::{Stepper, TileStore};
use crate::{Input, KernelError, Slots, Superstep};

/// In place of a block number, this makes a part's work-items do nothing.
pub(crate) const IDLE: u32 = u32::MAX;

/// A kernel with its parameters and inputs in place.
pub(crate) trait Launcher: Send {
    /// Puts a slice into a slot of a sliced input. The slice must be exactly the size of a slot.
    fn place(&mut self, input: usize, slot: u32, slice: Input) -> Result<(), KernelError>;

    /// Runs some parts, and writes their results to `out`, one after another. `parts` has
    /// [`part_words`] numbers for each. [`IDLE`] parts come last, and need no room in `out`. If the
    /// job has a block input, `block_input` has an equal number of bytes for each part.
    fn launch(
        &mut self,
        parts: &[u32],
        block_input: &[u8],
        out: &mut [u8],
    ) -> Result<(), KernelError>;

    /// Whether it returns each part of a reduction as one row of the widest type, and not as a row for
    /// each work-item.
    fn reduces_parts(&self) -> bool {
        false
    }

    /// Where it keeps a stepped job's tiles, if that is not the host's memory.
    fn tile_store(&mut self) -> Option<&mut dyn TileStore> {
        None
    }
}

/// How many words describe one part to a kernel: its block, its number, and a slot of each sliced
/// input.
pub fn part_words(work: &Work) -> usize {
    2 + work.sliced.len()
}

/// Runs a job's blocks on one device. A block's result is the same however its parts are divided
/// into launches.
pub struct Session {
    /// The compiler's log, if the job is an owner's kernel.
    pub build_log: String,
    work: Arc<Work>,
    launcher: Box<dyn Launcher>,
    /// The slot of each slice that is on the device.
    slots: HashMap<SliceId, u32>,
    /// The slice in each slot, by input and slot.
    occupants: HashMap<(usize, u32), SliceId>,
    /// The shape of what the launcher returns.
    shape: BlockShape,
    out: Input,
    /// The running sum or reduction of the current block; `None` if a block's parts are only
    /// concatenated.
    fold: Option<Fold>,
    /// For a sum of floats, sums each part before `fold` gets it. A GPU does that itself, and every
    /// device must round alike.
    part_sum: Option<Fold>,
    /// The part at which a launch may continue an unfinished block.
    next_part: u64,
    /// The results of the latest launch, then the concatenated parts of any block that it left
    /// unfinished.
    results: Vec<u8>,
    stepper: Stepper,
}

impl Session {
    pub(crate) fn new(
        work: Arc<Work>,
        mut launcher: Box<dyn Launcher>,
        build_log: String,
    ) -> Result<Self, KernelError> {
        let mut shape = work.kernel().shape;
        if launcher.reduces_parts() {
            shape = BlockShape { items: 1, scalar: shape.scalar.widest(), ..shape };
        }
        let BlockShape { items, values, scalar, gather, .. } = shape;
        // Warm up with an idle launch. Drivers put off compiling and copying until the first
        // launch, which would distort its timing. An owner's kernel gets the widest launch, because
        // PoCL opens its files again for any launch wider than before, and a sealed sandbox refuses
        // that.
        let widest = if work.needs.custom { MAX_LAUNCH_PARTS as usize } else { 1 };
        let mut out = Input::default();
        launcher.launch(
            &vec![IDLE; widest * part_words(&work)],
            &[],
            out.resized(shape.part_bytes())?,
        )?;
        let is_float_sum = gather == Gather::Reduce(Reduce::Sum) && scalar.is_float();
        let part_sum = is_float_sum.then(|| Fold::new(Reduce::Sum, scalar, values as usize));
        let fold = match gather {
            Gather::Add => Some(Fold::new(Reduce::Sum, scalar, (items * values) as usize)),
            _ if is_float_sum => Some(Fold::new(Reduce::Sum, Scalar::F64, values as usize)),
            Gather::Reduce(reduce) => Some(Fold::new(reduce, scalar, values as usize)),
            Gather::Join => None,
        };
        Ok(Self {
            build_log,
            work,
            launcher,
            slots: HashMap::new(),
            occupants: HashMap::new(),
            shape,
            out,
            fold,
            part_sum,
            next_part: 0,
            results: Vec::new(),
            stepper: Stepper::default(),
        })
    }

    /// Puts a slice into the slot that [`Slots::assign`] chose for it.
    pub fn place(&mut self, slice: SliceId, slot: u32, bytes: Input) -> Result<(), KernelError> {
        let fits = self.work.sliced.get(slice.input).is_some_and(|slices| {
            let Range { start, end } = slices.bytes_of(slice.number.min(slices.count() - 1));
            slot < slices.slots && bytes.bytes().len() as u64 == end - start
        });
        if !fits {
            return Err(KernelError::Mismatch(format!("{slice:?} does not fit slot {slot}")));
        }
        if let Some(old) = self.occupants.insert((slice.input, slot), slice) {
            self.slots.remove(&old);
        }
        self.slots.insert(slice, slot);
        // The last slice may be short, and a kernel may read all of a slot.
        let bytes = match self.work.sliced[slice.input].slice_bytes {
            whole if whole == bytes.bytes().len() as u64 => bytes,
            whole => Input::read(whole, bytes.bytes().chain(io::repeat(0)))?,
        };
        self.launcher.place(slice.input, slot, bytes)
    }

    /// Runs the whole job in launches of up to `size` parts, and returns the results in the job's
    /// order. `read` gives a slice.
    pub fn run_all(
        &mut self,
        size: u64,
        mut read: impl FnMut(SliceId) -> io::Result<Input>,
    ) -> Result<Vec<u8>, KernelError> {
        let work = Arc::clone(&self.work);
        let per_block = u64::from(self.work.kernel().shape.parts);
        let mut slots = Slots::new(&work);
        let mut results = Vec::new();
        let mut start = 0;
        while start < work.order.blocks {
            let most =
                BlockRange::new(start, work.order.blocks.min(start + size.div_ceil(per_block)));
            let end = start + slots.launchable_blocks(&work, most, |_| true);
            for (slice, slot) in slots.assign(&work, BlockRange::new(start, end)) {
                self.place(slice, slot, read(slice)?)?;
            }
            for first in (start * per_block..end * per_block).step_by(size as usize) {
                results.extend_from_slice(self.launch(first..(end * per_block).min(first + size))?);
            }
            start = end;
        }
        Ok(results)
    }

    /// Runs one launch, and returns the results of the blocks that it completes.
    ///
    /// `parts` counts through the blocks in the job's order: the block at position `p` starts at
    /// part `p * shape.parts`. The range must start at a block's first part, or where the last
    /// launch ended.
    pub fn launch(&mut self, parts: Range<u64>) -> Result<&[u8], KernelError> {
        let shape = self.shape;
        let per_block = u64::from(shape.parts);
        let list = self.list(parts.clone())?;
        let out = self.out.resized((parts.end - parts.start) as usize * shape.part_bytes())?;
        self.next_part = 0;
        self.launcher.launch(&list, &[], out)?;
        self.next_part = parts.end;

        let unfinished = |part: u64| (part % per_block) as usize * shape.part_bytes();
        let Some(fold) = &mut self.fold else {
            if unfinished(parts.start) + unfinished(parts.end) == 0 {
                return Ok(out);
            }
            self.results.drain(..self.results.len() - unfinished(parts.start));
            self.results.extend_from_slice(out);
            return Ok(&self.results[..self.results.len() - unfinished(parts.end)]);
        };
        let scalar = if shape.gather == Gather::Add { shape.scalar } else { shape.scalar.widest() };
        self.results.clear();
        if parts.start.is_multiple_of(per_block) {
            // Discard the sums of any block that was abandoned half way.
            fold.take(scalar);
        }
        for (part, values) in parts.zip(out.chunks_exact(shape.part_bytes())) {
            match &mut self.part_sum {
                Some(part_sum) => {
                    part_sum.add(values);
                    fold.add(&part_sum.take(Scalar::F64));
                }
                None => fold.add(values),
            }
            if (part + 1).is_multiple_of(per_block) {
                self.results.append(&mut fold.take(scalar));
            }
        }
        Ok(&self.results)
    }

    /// Runs some blocks of a spawning job from their items, and returns their results.
    pub fn launch_items(&mut self, blocks: &[u32], items: &[u8]) -> Result<&[u8], KernelError> {
        let [input_bytes, out_bytes] = self.work.kernel().row_bytes().map(|row| row * blocks.len());
        if !(1..=MAX_LAUNCH_PARTS).contains(&(blocks.len() as u64))
            || blocks.iter().any(|&block| u64::from(block) >= self.work.order.blocks)
            || !matches!(self.work.block_input(), Some(BlockInput::Items { .. }))
            || items.len() != input_bytes
        {
            return Err(KernelError::Mismatch(format!(
                "these are not the items of {} blocks",
                blocks.len()
            )));
        }
        let list: Vec<_> = blocks.iter().flat_map(|&block| [block, 0]).collect();
        self.launcher.launch(&list, items, self.out.resized(out_bytes)?)?;
        Ok(self.out.bytes())
    }

    /// Runs a superstep of a stepped job, and returns its output.
    pub fn run_superstep(
        &mut self,
        superstep: &Superstep,
        input: &[u8],
    ) -> Result<&[u8], KernelError> {
        let tiling = self.work.tiling();
        let tiling =
            tiling.ok_or_else(|| KernelError::Mismatch("the job is not stepped".into()))?;
        self.stepper.run(&mut *self.launcher, tiling, superstep, input)
    }

    /// The kernel's `parts` argument for a launch of these parts.
    fn list(&self, parts: Range<u64>) -> Result<Vec<u32>, KernelError> {
        let order = self.work.order;
        let per_block = u64::from(self.work.kernel().shape.parts);
        let mismatch = || KernelError::Mismatch(format!("cannot launch the parts {parts:?}"));
        let continues = parts.start.is_multiple_of(per_block) || parts.start == self.next_part;
        if parts.is_empty()
            || self.work.block_input().is_some()
            || !continues
            || parts.end > order.blocks * per_block
            || parts.end - parts.start > MAX_LAUNCH_PARTS
        {
            return Err(mismatch());
        }
        let mut list = Vec::new();
        let mut row = Vec::new();
        for part in parts.clone() {
            if row.is_empty() || part.is_multiple_of(per_block) {
                row.splice(.., [order.block_at(part / per_block).0 as u32, 0]);
                for slice in self.work.slices_at(part / per_block) {
                    row.push(*self.slots.get(&slice).ok_or_else(mismatch)?);
                }
            }
            row[1] = (part % per_block) as u32;
            list.extend_from_slice(&row);
        }
        Ok(list)
    }
}
