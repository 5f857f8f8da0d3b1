//! Notices that the PC has slept, which costs it its GPU contexts and its connections.

use std::time::Duration;

/// The two clocks that are compared are not equally fine.
const LEAST: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct SuspendDetector(Duration);

impl SuspendDetector {
    pub fn start() -> Self {
        Self(idlegrid_system::time_asleep())
    }

    pub fn has_slept(self) -> bool {
        idlegrid_system::time_asleep() > self.0 + LEAST
    }
}
