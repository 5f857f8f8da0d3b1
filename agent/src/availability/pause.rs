//! A pause that the volunteer has asked for. It outlasts a restart of the agent or the PC, so it
//! uses wall-clock time.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::PauseReason;
use crate::folder::{DataFolder, PAUSE};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    /// When it ends, in milliseconds since 1970 (UTC). `None` if it lasts until `resume`.
    until_ms: Option<u64>,
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Pause {
    /// A pause of this length from now, or one that lasts until `resume`.
    pub fn new(length: Option<Duration>) -> Self {
        Self { until_ms: length.map(|length| now().saturating_add(length).as_millis() as u64) }
    }

    /// The pause as a reason not to work. `None` once it has ended.
    pub fn reason(self) -> Option<PauseReason> {
        let left = self.until_ms.map(|until| Duration::from_millis(until).saturating_sub(now()));
        (left != Some(Duration::ZERO)).then_some(PauseReason::Paused(left))
    }

    pub fn load(folder: &DataFolder) -> Option<Self> {
        folder.read(PAUSE).ok().flatten()
    }

    pub fn save(pause: Option<Self>, folder: &DataFolder) -> Result<()> {
        match pause {
            Some(pause) => folder.write(PAUSE, &serde_json::to_vec(&pause)?),
            None => folder.remove(PAUSE),
        }
    }
}
