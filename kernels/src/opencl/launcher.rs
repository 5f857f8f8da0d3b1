//! A job's kernel and buffers on an OpenCL device.

use std::time::{Duration, Instant};

use idlegrid_common::Work;
use ocl::{Buffer, MemFlags, OclPrm};

use super::kernel::{Kernel, Wait};
use super::queue::Queue;
use crate::description::UNIT_WIDTH;
use crate::session::{IDLE, Launcher, part_words};
use crate::{DeviceKind, Input, KernelError};

/// The indices of the arguments that every kernel starts with. Its inputs follow them.
const PARAMS: usize = 0;
const PARTS: usize = 1;
const OUT: usize = 2;
const FIRST_INPUT: usize = 3;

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
    /// This field holds the context, so it comes last and is dropped after the buffers.
    kernel: Kernel,
}

impl OpenClLauncher {
    pub fn new(
        kernel: Kernel,
        kind: DeviceKind,
        work: &Work,
        inputs: impl Iterator<Item = Input>,
    ) -> Result<Self, KernelError> {
        let queue = &kernel.queue;
        let params = upload(queue, &work.kernel().params)?;
        let inputs: Vec<_> =
            inputs.map(|input| upload(queue, input.bytes())).collect::<Result<_, _>>()?;
        let mut sliced = Vec::new();
        for slices in &work.sliced {
            let slots = queue.buffer(slices.resident_bytes() as usize).flags(MemFlags::READ_ONLY);
            sliced.push((slots.build()?, slices.slice_bytes as usize));
        }
        kernel.set(PARAMS, &params)?;
        let all_inputs = inputs.iter().chain(sliced.iter().map(|(slots, _)| slots));
        for (index, input) in (FIRST_INPUT..).zip(all_inputs) {
            kernel.set(index, input)?;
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
            group: kernel.fit_group(group)?,
            part_time: Duration::ZERO,
            list: None,
            out: None,
            block_input: work
                .block_input()
                .map(|_| (FIRST_INPUT + inputs.len() + sliced.len(), None)),
            sliced,
            _arguments: (params, inputs),
            kernel,
        })
    }
}

fn upload<T: OclPrm>(queue: &Queue, data: &[T]) -> ocl::Result<Buffer<T>> {
    // OpenCL does not allow an empty buffer.
    let data = if data.is_empty() { &[T::default()] } else { data };
    queue.buffer(data.len()).flags(MemFlags::READ_ONLY).copy_host_slice(data).build()
}

/// The buffer in `kept`, which is replaced if it is shorter than `length`.
fn at_least<'a, T: OclPrm>(
    queue: &Queue,
    kept: &'a mut Option<Buffer<T>>,
    length: usize,
) -> ocl::Result<&'a Buffer<T>> {
    let buffer = match kept.take().filter(|buffer| buffer.len() >= length) {
        Some(buffer) => buffer,
        None => queue.buffer(length.next_power_of_two()).build()?,
    };
    Ok(kept.insert(buffer))
}

impl Launcher for OpenClLauncher {
    fn place(&mut self, input: usize, slot: u32, slice: Input) -> Result<(), KernelError> {
        let (slots, slot_bytes) = &self.sliced[input];
        Ok(slots.write(slice.bytes()).offset(slot as usize * slot_bytes).enq()?)
    }

    fn launch(
        &mut self,
        parts: &[u32],
        block_input: &[u8],
        out: &mut [u8],
    ) -> Result<(), KernelError> {
        let queue = &self.kernel.queue;
        let whole_groups = self.part_words * self.group.map_or(1, |[_, parts]| parts);
        let mut list = parts.to_vec();
        list.resize(list.len().next_multiple_of(whole_groups), IDLE);
        let list_buffer = at_least(queue, &mut self.list, list.len())?;
        let out_buffer = at_least(queue, &mut self.out, out.len())?;
        list_buffer.write(&list).enq()?;
        self.kernel.set(PARTS, list_buffer)?;
        self.kernel.set(OUT, out_buffer)?;
        if let Some((argument, kept)) = &mut self.block_input {
            let buffer = at_least(queue, kept, block_input.len())?;
            if !block_input.is_empty() {
                buffer.write(block_input).enq()?;
            }
            self.kernel.set(*argument, buffer)?;
        }

        let rows = list.len() / self.part_words;
        let wait = match self.kind {
            DeviceKind::Cpu => Wait::Blocking,
            DeviceKind::Gpu { .. } => Wait::Polling(self.part_time * rows as u32),
        };
        let began = Instant::now();
        // SAFETY: the buffers hold every part of this launch. Indices inside the inputs are
        // trusted; see the crate's documentation.
        unsafe { self.kernel.run([self.items, rows], self.group, wait)? };
        self.part_time = began.elapsed() / rows as u32;
        Ok(out_buffer.read(out).enq()?)
    }
}
