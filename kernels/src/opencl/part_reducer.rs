//! Reduces each part of a launch on a GPU. Otherwise the GPU would wait while every work-item's row
//! crossed its bus and was reduced by one thread of the host.

use idlegrid_common::{BlockShape, Gather, Reduce};
use ocl::{Buffer, Event, Program};

use super::kernel::Kernel;
use super::queue::Queue;
use crate::{DeviceDescription, DeviceKind, KernelError, UNIT_WIDTH};

/// The indices of the kernel's arguments.
const ROWS: usize = 0;
const TOTALS: usize = 1;
const PARTS: usize = 2;
const ITEMS: usize = 3;
const COLUMNS: usize = 4;

pub(super) struct PartReducer {
    /// The shape of the job's own kernel.
    shape: BlockShape,
    group: Option<[usize; 2]>,
    totals: Option<Buffer<u8>>,
    kernel: Kernel,
    queue: Queue,
}

impl PartReducer {
    /// The source for a job of this shape, if the device can reduce its parts and gains by it.
    pub fn source_for(shape: BlockShape, device: &DeviceDescription) -> Option<String> {
        let Gather::Reduce(reduce) = shape.gather else { return None };
        let is_float = shape.scalar.is_float();
        if device.kind == DeviceKind::Cpu
            || (is_float && !device.doubles)
            || shape.part_bytes() <= shape.result_bytes()
        {
            return None;
        }
        let combine = match reduce {
            Reduce::Sum if is_float => "SUM",
            Reduce::Sum => "WRAPPING_SUM",
            Reduce::Min => "LEAST",
            Reduce::Max => "GREATEST",
        };
        Some(format!(
            "{}#define VALUE {}\n#define WIDE {}\n#define COMBINE {combine}\n{}",
            if is_float { "#define DOUBLES\n" } else { "" },
            shape.scalar.c_name(),
            shape.scalar.widest().c_name(),
            include_str!("../../cl/reduce_parts.cl"),
        ))
    }

    /// `program` is that of [`Self::source_for`].
    pub fn new(queue: &Queue, program: &Program, shape: BlockShape) -> Result<Self, KernelError> {
        let kernel = Kernel::new(queue, program, "reduce_parts")?;
        kernel.set_number(ITEMS, shape.items)?;
        kernel.set_number(COLUMNS, shape.values)?;
        let group = kernel.fit_group([UNIT_WIDTH as usize, 1])?;
        Ok(Self { shape, group, totals: None, kernel, queue: queue.clone() })
    }

    /// The size of the job's kernel's output that is reduced to `total_bytes`.
    pub fn unreduced_bytes(&self, total_bytes: usize) -> usize {
        total_bytes / self.shape.result_bytes() * self.shape.part_bytes()
    }

    /// Queues the reduction of the parts in `rows` to `total_bytes`, and returns the buffer that will
    /// have those. `launched_parts` counts the idle ones too.
    ///
    /// # Safety
    ///
    /// `rows` must have at least [`Self::unreduced_bytes`].
    pub unsafe fn enqueue(
        &mut self,
        rows: &Buffer<u8>,
        launched_parts: usize,
        total_bytes: usize,
    ) -> Result<(Event, &Buffer<u8>), KernelError> {
        let totals = self.queue.at_least(&mut self.totals, total_bytes)?;
        self.kernel.set(ROWS, rows)?;
        self.kernel.set(TOTALS, totals)?;
        self.kernel.set_number(PARTS, (total_bytes / self.shape.result_bytes()) as u32)?;
        // SAFETY: the kernel touches only the first `PARTS` parts, which both buffers hold.
        let done =
            unsafe { self.kernel.enqueue([UNIT_WIDTH as usize, launched_parts], self.group)? };
        Ok((done, totals))
    }
}
