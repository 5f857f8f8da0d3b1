//! A job's kernel and buffers on an OpenCL device.

use std::time::{Duration, Instant};

use idlegrid_common::Work;
use ocl::{Buffer, Event, MemFlags, OclPrm};

use super::kernel::{Kernel, Wait};
use super::part_reducer::PartReducer;
use super::queue::Queue;
use super::staged::StagedKernels;
use crate::description::UNIT_WIDTH;
use crate::session::{IDLE, Launcher, part_words};
use crate::{DeviceKind, Input, KernelError, pathtrace};

/// The indices of the arguments that every kernel starts with. Its inputs follow them.
const PARAMS: usize = 0;
const PARTS: usize = 1;
const OUT: usize = 2;
const FIRST_INPUT: usize = 3;

/// What a launch runs.
pub(super) enum Kernels {
    Single(Kernel),
    Staged(Box<StagedKernels>),
}

impl Kernels {
    fn set<T: OclPrm>(&self, index: usize, buffer: &Buffer<T>) -> Result<(), KernelError> {
        match self {
            Self::Single(kernel) => kernel.set(index, buffer),
            Self::Staged(kernels) => kernels.set(index, buffer),
        }
    }
}

pub(super) struct OpenClLauncher {
    kind: DeviceKind,
    items: usize,
    part_words: usize,
    /// The items and the parts in a work-group; `None` lets the driver choose.
    group: Option<[usize; 2]>,
    /// The time that one part took in the latest launch.
    part_time: Duration,
    /// For each sliced input, the buffer of its slots and the size of one slot.
    sliced: Vec<(Buffer<u8>, usize)>,
    /// The buffers for the list of parts and for their output, which are reused between launches.
    list: Option<Buffer<u32>>,
    out: Option<Buffer<u8>>,
    /// If the job has a block input, that argument's index and its buffer.
    block_input: Option<(usize, Option<Buffer<u8>>)>,
    _arguments: (Buffer<u32>, Vec<Buffer<u8>>),
    kernels: Kernels,
    reducer: Option<PartReducer>,
    /// This field holds the context, so it comes last and is dropped after the buffers.
    queue: Queue,
}

impl OpenClLauncher {
    pub fn new(
        queue: Queue,
        kernels: Kernels,
        reducer: Option<PartReducer>,
        kind: DeviceKind,
        work: &Work,
        inputs: impl Iterator<Item = Input>,
    ) -> Result<Self, KernelError> {
        let params = queue.upload(&work.kernel().params)?;
        let inputs: Vec<_> =
            inputs.map(|input| queue.upload(input.bytes())).collect::<Result<_, _>>()?;
        let mut sliced = Vec::new();
        for slices in &work.sliced {
            let slots = queue.buffer(slices.resident_bytes() as usize).flags(MemFlags::READ_ONLY);
            sliced.push((slots.build()?, slices.slice_bytes as usize));
        }
        kernels.set(PARAMS, &params)?;
        let all_inputs = inputs.iter().chain(sliced.iter().map(|(slots, _)| slots));
        for (index, input) in (FIRST_INPUT..).zip(all_inputs) {
            kernels.set(index, input)?;
        }

        let items = work.kernel().shape.items as usize;
        let group = match kind {
            // One work-item, a whole row of a tile, is as much work as a group of another kernel's.
            DeviceKind::Cpu if work.block_input().is_some() => [1, 1],
            // A CPU driver hands out whole groups to threads, and small groups let them finish
            // together.
            DeviceKind::Cpu if !work.needs.custom => [1, 1],
            // An owner's iteration may be tiny, and the driver vectorises only across the items of
            // a group.
            DeviceKind::Cpu => [items, 1],
            // A GPU runs work-items in lockstep, so a group takes them from several parts if need be.
            DeviceKind::Gpu { .. } => [items, (UNIT_WIDTH as usize / items).max(1)],
        };
        Ok(Self {
            kind,
            items,
            part_words: part_words(work),
            group: match &kernels {
                Kernels::Single(kernel) => kernel.fit_group(group)?,
                Kernels::Staged(_) => None,
            },
            part_time: Duration::ZERO,
            list: None,
            out: None,
            block_input: work
                .block_input()
                .map(|_| (FIRST_INPUT + inputs.len() + sliced.len(), None)),
            sliced,
            _arguments: (params, inputs),
            kernels,
            reducer,
            queue,
        })
    }

    /// Queues one step of some tiles, from one buffer of padded tiles to another. `parts` has two words for each
    /// of the `rows`, and then at least [`UNIT_WIDTH`] idle ones.
    pub fn enqueue_step(
        &self,
        parts: &Buffer<u32>,
        rows: usize,
        [before, after]: [&Buffer<u8>; 2],
    ) -> Result<Event, KernelError> {
        let (Kernels::Single(kernel), Some((argument, _))) = (&self.kernels, &self.block_input)
        else {
            return Err(KernelError::Mismatch("the job is not stepped".into()));
        };
        kernel.set(PARTS, parts)?;
        kernel.set(OUT, after)?;
        kernel.set(*argument, before)?;
        // SAFETY: the caller's buffers hold `rows` tiles, and any rows beyond those are idle.
        unsafe { kernel.enqueue([self.items, self.in_whole_groups(rows)], self.group) }
    }

    fn in_whole_groups(&self, rows: usize) -> usize {
        rows.next_multiple_of(self.group.map_or(1, |[_, parts]| parts))
    }
}

impl Launcher for OpenClLauncher {
    fn place(&mut self, input: usize, slot: u32, mut slice: Input) -> Result<(), KernelError> {
        if let Kernels::Staged(_) = self.kernels {
            pathtrace::compact::convert(slice.as_mut())?;
        }
        let (slots, slot_bytes) = &self.sliced[input];
        Ok(slots.write(slice.bytes()).offset(slot as usize * slot_bytes).enq()?)
    }

    fn launch(
        &mut self,
        parts: &[u32],
        block_input: &[u8],
        out: &mut [u8],
    ) -> Result<(), KernelError> {
        let rows = self.in_whole_groups(parts.len() / self.part_words);
        let mut list = parts.to_vec();
        list.resize(rows * self.part_words, IDLE);
        let list_buffer = self.queue.at_least(&mut self.list, list.len())?;
        let out_bytes = self.reducer.as_ref().map_or(out.len(), |it| it.unreduced_bytes(out.len()));
        let mut out_buffer = self.queue.at_least(&mut self.out, out_bytes)?;
        list_buffer.write(&list).enq()?;
        self.kernels.set(PARTS, list_buffer)?;
        self.kernels.set(OUT, out_buffer)?;
        if let Some((argument, kept)) = &mut self.block_input {
            let buffer = self.queue.at_least(kept, block_input.len())?;
            if !block_input.is_empty() {
                buffer.write(block_input).enq()?;
            }
            self.kernels.set(*argument, buffer)?;
        }

        let began = Instant::now();
        match &mut self.kernels {
            Kernels::Single(kernel) => {
                // SAFETY: the buffers hold every part of this launch. Indices inside the inputs are
                // trusted; see the crate's documentation.
                let mut queued = vec![unsafe { kernel.enqueue([self.items, rows], self.group)? }];
                if let Some(reducer) = &mut self.reducer {
                    // SAFETY: the buffer has been given `unreduced_bytes`.
                    let (done, totals) = unsafe { reducer.enqueue(out_buffer, rows, out.len())? };
                    queued.push(done);
                    out_buffer = totals;
                }
                Wait::on(self.kind, self.part_time * rows as u32)
                    .until_done(&self.queue, &queued)?;
            }
            // SAFETY: as above.
            Kernels::Staged(kernels) => unsafe { kernels.run(self.items * rows)? },
        }
        self.part_time = began.elapsed() / rows as u32;
        Ok(out_buffer.read(out).enq()?)
    }

    fn reduces_parts(&self) -> bool {
        self.reducer.is_some()
    }
}
