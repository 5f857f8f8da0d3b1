//! Detects that the PC has slept, which invalidates GPU contexts and network connections.

use std::time::Duration;

/// A shorter sleep is ignored, because the two clocks that measure it differ in resolution.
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
