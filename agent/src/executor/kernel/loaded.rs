//! A job that is loaded in the kernel process: the size of its launches, and the slices that it
//! has.

use std::ops::Range;
use std::sync::Arc;

use idlegrid_common::{BlockRange, JobId, Work};
use idlegrid_kernels::{DeviceDescription, DeviceKind, Slots, UNIT_WIDTH, pathtrace};
use idlegrid_leases::{LaunchSize, Run};

use crate::executor::kernel::process::{KernelProcess, Request};
use crate::inputs::Inputs;

pub struct Loaded {
    pub job_id: JobId,
    pub work: Arc<Work>,
    pub size: LaunchSize,
    pub slots: Slots,
}

/// How a device's launches of a job are sized.
pub(crate) fn launch_size(work: &Work, device: &DeviceDescription) -> LaunchSize {
    let size = match device.kind {
        DeviceKind::Gpu { .. } => {
            let size = LaunchSize::for_gpu(work.kernel().shape, device.width);
            // A GPU keeps its tiles, so they are no input, and it has no cache that they should fit.
            if work.tiling().is_some() {
                return size;
            }
            let is_adaptive = pathtrace::Params::of(work).is_some_and(|params| params.noise > 0.0);
            if is_adaptive { size.in_pieces() } else { size }
        }
        DeviceKind::Cpu if work.needs.custom => {
            LaunchSize::in_waves(work.kernel().shape, device.width / UNIT_WIDTH)
        }
        DeviceKind::Cpu => LaunchSize::new(work.kernel().shape, device.width),
    };
    size.within_input_limit(work)
}

impl Loaded {
    /// Asks the child to load a job whose inputs are ready.
    pub fn new(
        (job_id, work): (JobId, &Arc<Work>),
        device: &DeviceDescription,
        child: &KernelProcess,
        inputs: &mut Inputs,
    ) -> Self {
        let is_custom_on_cpu = work.needs.custom && device.kind == DeviceKind::Cpu;
        let load = Request::Load { job_id, work: Arc::clone(work), seal: is_custom_on_cpu };
        child.send(load, inputs.take_files(job_id, None));
        Self {
            job_id,
            work: Arc::clone(work),
            size: launch_size(work, device),
            slots: Slots::new(work),
        }
    }

    /// How many blocks from the start of `range` the next run should have; 0 if a slice is not
    /// ready.
    pub fn run_length(&self, range: BlockRange, inputs: &Inputs) -> u64 {
        let blocks = (self.size.parts() / u64::from(self.work.kernel().shape.parts)).max(1);
        let most = BlockRange::new(range.start, range.end.min(range.start + blocks));
        self.slots.launchable_blocks(&self.work, most, |slice| inputs.has(self.job_id, Some(slice)))
    }

    /// Sends the slices that a run needs, and returns its parts.
    pub fn begin(&mut self, run: &Run, child: &KernelProcess, inputs: &mut Inputs) -> Range<u64> {
        for (slice, slot) in self.slots.assign(&self.work, run.range) {
            child.send(
                Request::LoadSlice { job_id: self.job_id, slice, slot },
                inputs.take_files(self.job_id, Some(slice)),
            );
        }
        let per_block = u64::from(self.work.kernel().shape.parts);
        run.range.start * per_block..run.range.end * per_block
    }
}
