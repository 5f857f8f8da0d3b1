//! A job's kernel and buffers on an OpenCL device.

use idlegrid_common::Work;
use ocl::enums::{KernelWorkGroupInfo, KernelWorkGroupInfoResult};
use ocl::{Buffer, Kernel, MemFlags, OclPrm, Program, Queue, SpatialDims};

use crate::session::{IDLE, Launcher, part_words};
use crate::{DeviceKind, Input, KernelError};

/// A GPU runs work-items in lockstep, so a group has at least this many, from several parts if need be.
const GPU_GROUP: usize = 64;

pub(super) struct Loaded {
    queue: Queue,
    kernel: Kernel,
    items: usize,
    part_words: usize,
    /// Items and parts in a work-group.
    group: Option<(usize, usize)>,
    /// Each sliced input's slots, and the size of one.
    sliced: Vec<(Buffer<u8>, usize)>,
    /// The list of parts and their output, kept from launch to launch.
    list: Option<Buffer<u32>>,
    out: Option<Buffer<u8>>,
    /// If it is fed, the number of that argument, and its buffer.
    fed: Option<(u32, Option<Buffer<u8>>)>,
    _arguments: (Buffer<u32>, Vec<Buffer<u8>>),
}

impl Loaded {
    pub fn new(
        queue: &Queue,
        kind: DeviceKind,
        (program, function): (&Program, &str),
        work: &Work,
        inputs: impl Iterator<Item = Input>,
    ) -> Result<Self, KernelError> {
        let params = upload(queue, &work.params)?;
        let inputs: Vec<_> =
            inputs.map(|input| upload(queue, input.bytes())).collect::<Result<_, _>>()?;
        let mut sliced = Vec::new();
        for slices in &work.sliced {
            let slots = Buffer::builder().queue(queue.clone()).flags(MemFlags::READ_ONLY);
            let slots = slots.len(slices.resident_bytes() as usize).build()?;
            sliced.push((slots, slices.slice_bytes as usize));
        }

        let mut builder = Kernel::builder();
        // SAFETY: the check only compares type names, and knows none of a kernel's structs.
        unsafe { builder.disable_arg_type_check() };
        builder.program(program).name(function).queue(queue.clone());
        builder.arg(&params).arg(None::<&Buffer<u32>>).arg(None::<&Buffer<u8>>);
        for input in inputs.iter().chain(sliced.iter().map(|(slots, _)| slots)) {
            builder.arg(input);
        }
        let fed = work.fed.map(|_| (3 + inputs.len() as u32, None));
        if fed.is_some() {
            builder.arg(None::<&Buffer<u8>>);
        }
        let kernel = builder.build()?;

        let items = work.shape.items as usize;
        let most = match kernel.wg_info(queue.device(), KernelWorkGroupInfo::WorkGroupSize)? {
            KernelWorkGroupInfoResult::WorkGroupSize(most) => most,
            _ => 0,
        };
        let group = match kind {
            // A row of a tile is as much work as a group of others' items.
            DeviceKind::Cpu if work.fed.is_some() => Some((1, 1)),
            // A CPU driver deals out whole groups, and small ones let its threads finish together.
            DeviceKind::Cpu if !work.needs.custom => Some((1, 1)),
            // An owner's body may be tiny, and is vectorised only across the items of a group.
            DeviceKind::Cpu => Some((items, 1)),
            DeviceKind::Gpu { .. } => Some((items, (GPU_GROUP.min(most) / items).max(1))),
        };
        Ok(Self {
            queue: queue.clone(),
            kernel,
            items,
            part_words: part_words(work),
            group: group.filter(|(items, _)| *items <= most),
            sliced,
            list: None,
            out: None,
            fed,
            _arguments: (params, inputs),
        })
    }
}

fn upload<T: OclPrm>(queue: &Queue, data: &[T]) -> ocl::Result<Buffer<T>> {
    // No buffer may be empty.
    let data = if data.is_empty() { &[T::default()] } else { data };
    let buffer = Buffer::builder().queue(queue.clone()).flags(MemFlags::READ_ONLY);
    buffer.len(data.len()).copy_host_slice(data).build()
}

/// The buffer in `kept`, which is replaced if it is shorter than `length`.
fn at_least<'a, T: OclPrm>(
    queue: &Queue,
    kept: &'a mut Option<Buffer<T>>,
    length: usize,
) -> ocl::Result<&'a Buffer<T>> {
    let buffer = match kept.take().filter(|buffer| buffer.len() >= length) {
        Some(buffer) => buffer,
        None => Buffer::builder().queue(queue.clone()).len(length.next_power_of_two()).build()?,
    };
    Ok(kept.insert(buffer))
}

impl Launcher for Loaded {
    fn place(&mut self, input: usize, slot: u32, slice: Input) -> Result<(), KernelError> {
        let (slots, slot_bytes) = &self.sliced[input];
        Ok(slots.write(slice.bytes()).offset(slot as usize * slot_bytes).enq()?)
    }

    fn launch(&mut self, parts: &[u32], fed: &[u8], out: &mut [u8]) -> Result<(), KernelError> {
        let whole_groups = self.part_words * self.group.map_or(1, |(_, parts)| parts);
        let mut list = parts.to_vec();
        list.resize(list.len().next_multiple_of(whole_groups), IDLE);
        let list_buffer = at_least(&self.queue, &mut self.list, list.len())?;
        let out_buffer = at_least(&self.queue, &mut self.out, out.len())?;
        list_buffer.write(&list).enq()?;
        self.kernel.set_arg(1, list_buffer)?;
        self.kernel.set_arg(2, out_buffer)?;
        if let Some((argument, kept)) = &mut self.fed {
            let buffer = at_least(&self.queue, kept, fed.len())?;
            if !fed.is_empty() {
                buffer.write(fed).enq()?;
            }
            self.kernel.set_arg(*argument, buffer)?;
        }
        let command = (self.kernel.cmd())
            .global_work_size((self.items, list.len() / self.part_words))
            .local_work_size(self.group.map_or(SpatialDims::Unspecified, Into::into));
        // A kernel that fails while it runs says so only through its event.
        let mut done = ocl::Event::empty();
        // SAFETY: the buffers hold every part of this launch. Indices inside the inputs are
        // trusted; see the crate's documentation.
        unsafe { command.enew(&mut done).enq()? };
        out_buffer.read(out).enq()?;
        Ok(done.wait_for()?)
    }
}
