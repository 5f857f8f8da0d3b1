//! The volunteer's own pause. It outlasts the agent and a restart of the PC, so it goes by the time of day.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::PauseReason;
use crate::folder::{DataFolder, PAUSE};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    /// In milliseconds since 1970 (UTC).
    until_ms: Option<u64>,
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Pause {
    /// For so long, or until it is lifted.
    pub fn new(length: Option<Duration>) -> Self {
        Self { until_ms: length.map(|length| now().saturating_add(length).as_millis() as u64) }
    }

    /// `None` once it has run out.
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
