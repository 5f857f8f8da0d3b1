//! One `__kernel` function: setting its arguments, launching it, and waiting for it.
//!
//! `ocl::Kernel` is not used, because it asks for the types of the arguments. OpenCL promises those only
//! for a program that was built from source with an extra option.

use std::time::{Duration, Instant};

use ocl::core::{self, ArgVal, CommandExecutionStatus};
use ocl::enums::{DeviceInfo, DeviceInfoResult, KernelWorkGroupInfo, KernelWorkGroupInfoResult};
use ocl::{Buffer, Event, OclPrm, Program};

use super::queue::Queue;
use crate::{DeviceKind, KernelError};

/// The shortest and the longest sleep between two polls of a running launch.
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
const LONGEST_SLEEP: Duration = Duration::from_millis(2);

pub(super) struct Kernel {
    function: core::Kernel,
    queue: Queue,
}

/// How the calling thread waits for a launch.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    /// Block in the driver. A CPU's driver sleeps there, or uses the thread for the work.
    Blocking,
    /// Sleep and poll, more often as this expected duration nears. NVIDIA's and Intel's GPU drivers
    /// spin a core in any call that blocks.
    Polling(Duration),
}

impl Kernel {
    pub fn new(queue: &Queue, program: &Program, name: &str) -> Result<Self, KernelError> {
        Ok(Self { function: core::create_kernel(program, name)?, queue: queue.clone() })
    }

    /// Sets an argument. OpenCL does not retain the buffer, so the caller must keep it alive while
    /// it is set.
    pub fn set<T: OclPrm>(&self, index: usize, buffer: &Buffer<T>) -> Result<(), KernelError> {
        Ok(core::set_kernel_arg(&self.function, index as u32, ArgVal::mem(buffer))?)
    }

    /// Sets an argument of the type `uint`.
    pub fn set_number(&self, index: usize, number: u32) -> Result<(), KernelError> {
        Ok(core::set_kernel_arg(&self.function, index as u32, ArgVal::scalar(&number))?)
    }

    /// The largest work-group of this `width` and at most this `height` that the device allows;
    /// `None` if it allows none.
    pub fn fit_group(
        &self,
        [width, height]: [usize; 2],
    ) -> Result<Option<[usize; 2]>, KernelError> {
        let device = self.queue.device;
        let size = KernelWorkGroupInfo::WorkGroupSize;
        let (
            KernelWorkGroupInfoResult::WorkGroupSize(most),
            DeviceInfoResult::MaxWorkItemSizes(sides),
        ) = (
            core::get_kernel_work_group_info(&self.function, device, size)?,
            device.info(DeviceInfo::MaxWorkItemSizes)?,
        )
        else {
            return Ok(None);
        };
        let [widest, highest, ..] = sides[..] else { return Ok(None) };
        let height = height.min(highest).min(most / width);
        Ok((width <= widest && height > 0).then_some([width, height]))
    }

    /// Queues a grid of work-items. Without a `group` the driver chooses one.
    ///
    /// # Safety
    ///
    /// Every argument must be a live buffer that covers all that the work-items read and write.
    pub unsafe fn enqueue(
        &self,
        [width, height]: [usize; 2],
        group: Option<[usize; 2]>,
    ) -> Result<Event, KernelError> {
        let group = group.map(|[width, height]| [width, height, 1]);
        // A kernel that fails while it runs says so only through its event.
        let mut done = Event::empty();
        // SAFETY: the caller vouches for the arguments.
        unsafe {
            core::enqueue_kernel(
                &self.queue.commands,
                &self.function,
                2,
                None,
                &[width, height, 1],
                group,
                None::<&Event>,
                Some(&mut done),
            )?;
        }
        Ok(done)
    }
}

impl Wait {
    /// How to wait for a device of this kind, which is expected to take this long.
    pub fn on(kind: DeviceKind, expected: Duration) -> Self {
        if kind == DeviceKind::Cpu { Self::Blocking } else { Self::Polling(expected) }
    }

    /// Waits for launches that have just been queued, in their order.
    pub fn until_done(self, queue: &Queue, launches: &[Event]) -> Result<(), KernelError> {
        let began = Instant::now();
        if let (Self::Polling(expected), Some(last)) = (self, launches.last()) {
            // Until the queue is flushed, a driver need not start a launch.
            queue.commands.flush()?;
            // A failure ends the loop too, and the wait below reports it.
            while core::event_status(last).is_ok_and(|it| it != CommandExecutionStatus::Complete) {
                let sleep = expected.abs_diff(began.elapsed()) / 4;
                std::thread::sleep(sleep.clamp(SHORTEST_SLEEP, LONGEST_SLEEP));
            }
        }
        Ok(launches.iter().try_for_each(|launch| launch.wait_for())?)
    }
}
