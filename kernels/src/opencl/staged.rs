//! Runs the path tracer's stages as kernels of their own; see `cl/pathtrace_staged.cl`.

use std::time::{Duration, Instant};

use ocl::{Buffer, Event, OclPrm, Program};

use super::kernel::{Kernel, Wait};
use super::queue::Queue;
use crate::{DeviceDescription, DeviceKind, KernelError};

/// The kernel that comes first, and then those of a round.
const STAGES: [&str; 6] =
    ["start_stage", "generate_stage", "trace_stage", "shade_stage", "shadow_stage", "sheet_stage"];
/// The indices of the arguments that follow those of the single kernel.
const STATES: usize = 5;
const QUEUE_ENTRIES: usize = 6;
const FIRST_ITEM: usize = 7;
const PATHS: usize = 8;
const ROUND: usize = 9;
/// The number of queues, and the one that holds the paths that have ended.
const QUEUES: usize = 5;
const TO_GENERATE: usize = 2;
const GROUP: usize = 64;
/// The most paths that are followed at once. Their states also take at most one part in `MEMORY_SHARE` of the
/// device's memory.
const MAX_PATHS: usize = 1 << 18;
const MEMORY_SHARE: u64 = 32;
/// The lengths of the queues are read after this many rounds, since the device is idle meanwhile.
const ROUNDS_AT_ONCE: u32 = 8;

pub(super) struct StagedKernels {
    kind: DeviceKind,
    state_bytes: usize,
    max_paths: usize,
    /// What the latest rounds took together.
    rounds_time: Duration,
    states: Option<Buffer<u8>>,
    queues: Option<Buffer<u32>>,
    /// Each stage's kernel and work-group.
    stages: Vec<(Kernel, Option<[usize; 2]>)>,
    queue: Queue,
}

impl StagedKernels {
    pub fn new(
        queue: &Queue,
        program: &Program,
        device: &DeviceDescription,
    ) -> Result<Self, KernelError> {
        let stage = |name| {
            let kernel = Kernel::new(queue, program, name)?;
            let group = kernel.fit_group([GROUP, 1])?;
            Ok((kernel, group))
        };
        let state_bytes = measure_state(queue, program)?;
        let fitting = (device.memory / MEMORY_SHARE).min(device.buffer / 2) / state_bytes as u64;
        Ok(Self {
            kind: device.kind,
            state_bytes,
            max_paths: (fitting as usize).clamp(GROUP, MAX_PATHS),
            rounds_time: Duration::ZERO,
            states: None,
            queues: None,
            stages: STAGES.into_iter().map(stage).collect::<Result<_, KernelError>>()?,
            queue: queue.clone(),
        })
    }

    /// Sets an argument of every stage.
    pub fn set<T: OclPrm>(&self, index: usize, buffer: &Buffer<T>) -> Result<(), KernelError> {
        self.stages.iter().try_for_each(|(kernel, _)| kernel.set(index, buffer))
    }

    fn set_number(&self, index: usize, number: usize) -> Result<(), KernelError> {
        self.stages.iter().try_for_each(|(kernel, _)| kernel.set_number(index, number as u32))
    }

    /// Does the work of this many work-items of the single kernel, and waits for it.
    ///
    /// # Safety
    ///
    /// The arguments of the single kernel must be set as they would be for such a launch.
    pub unsafe fn run(&mut self, items: usize) -> Result<(), KernelError> {
        let most = items.div_ceil(items.div_ceil(self.max_paths));
        let states = self.queue.at_least(&mut self.states, most * self.state_bytes)?.clone();
        let queues = self.queue.at_least(&mut self.queues, QUEUES * (1 + most))?.clone();
        self.set(STATES, &states)?;
        self.set(QUEUE_ENTRIES, &queues)?;
        for first in (0..items).step_by(most) {
            let mut active = most.min(items - first);
            self.set_number(FIRST_ITEM, first)?;
            self.set_number(PATHS, active)?;
            self.set_number(ROUND, 0)?;
            queues.write(&[0; QUEUES][..]).enq()?;
            // SAFETY: the caller vouches for its arguments, and these buffers have room for `most` paths.
            let mut launches = vec![unsafe { self.enqueue(0, active)? }];
            let mut round = 0;
            while active > 0 {
                let began = Instant::now();
                for _ in 0..ROUNDS_AT_ONCE {
                    self.set_number(ROUND, round)?;
                    for stage in 1..STAGES.len() {
                        // SAFETY: as above.
                        launches.push(unsafe { self.enqueue(stage, active)? });
                    }
                    round += 1;
                }
                Wait::on(self.kind, self.rounds_time).until_done(&self.queue, &launches)?;
                self.rounds_time = began.elapsed();
                launches.clear();
                let mut lengths = [0; QUEUES];
                queues.read(&mut lengths[..]).enq()?;
                active = active.min(lengths[round % 2] as usize + lengths[TO_GENERATE] as usize);
            }
        }
        Ok(())
    }

    /// Queues a stage, with a work-item for each path that may be waiting for it.
    unsafe fn enqueue(&self, stage: usize, paths: usize) -> Result<Event, KernelError> {
        let (kernel, group) = &self.stages[stage];
        // SAFETY: the caller has set the arguments.
        unsafe { kernel.enqueue([paths.next_multiple_of(GROUP), 1], *group) }
    }
}

/// The size of a path's state, which depends on the features and on the compiler.
fn measure_state(queue: &Queue, program: &Program) -> Result<usize, KernelError> {
    let kernel = Kernel::new(queue, program, "measure_state")?;
    let buffer = queue.buffer::<u32>(1).build()?;
    kernel.set(0, &buffer)?;
    // SAFETY: the one work-item writes one number.
    let done = unsafe { kernel.enqueue([1, 1], None)? };
    Wait::Blocking.until_done(queue, &[done])?;
    let mut size = [0];
    buffer.read(&mut size[..]).enq()?;
    Ok(size[0].max(1) as usize)
}
