//! What the default rule does differently for a job of tasks: blocks that may take hours, and can be suspended.
//!
//! Long tasks are leased singly, and the last ones are kept off slow devices. `core/work_stealing.rs` decides
//! about copies. Short tasks are batched like any other blocks.

mod durations;
mod suspensions;

use std::time::Duration;

use idlegrid_common::DeviceId;

pub(crate) use self::durations::Durations;
use self::suspensions::Suspensions;
use crate::fleet::{Device, Workers};

/// A task that should take this many seconds is long. A round trip between two such tasks costs next to nothing.
const LONG_SECONDS: f64 = 5.0;
/// A slow device gets a task only if it should end within this share of the time in which the fleet starts all
/// the free tasks, plus this many tasks' time on a device of the mean rate.
const SHARE_OF_QUEUE: f64 = 0.3;
const MEAN_TASKS: f64 = 3.0;

#[derive(Default)]
pub(crate) struct Tasks {
    pub durations: Durations,
    pub suspensions: Suspensions,
    /// When a task was last leased.
    pub leased_at: Duration,
}

impl Tasks {
    /// Whether a task on this device is long. Until one has ended, all count as long.
    pub fn is_long_on(&self, device: DeviceId) -> bool {
        self.durations.expected(device).is_none_or(|seconds| seconds >= LONG_SECONDS)
    }

    /// Whether a device should not be given one of the `free` tasks now.
    pub fn withholds_from(
        &self,
        device: &Device,
        free: u64,
        workers: &Workers,
        now: Duration,
    ) -> bool {
        if !self.is_long_on(device.id) {
            return false;
        }
        // A task that is queued behind a long one could have started elsewhere.
        if !device.is_idle() {
            return true;
        }
        let Some((own, mean_rate)) = self.durations.expected(device.id).zip(workers.mean_rate())
        else {
            return false;
        };
        let allowed = SHARE_OF_QUEUE * free as f64 / workers.total_rate() + MEAN_TASKS / mean_rate;
        // The faster devices may have stopped taking tasks, so a device waits for them only so long.
        own > allowed && now.saturating_sub(self.leased_at).as_secs_f64() < allowed
    }
}
