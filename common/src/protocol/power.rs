//! What a device draws, and how much of its time it may compute.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Micros;

/// The least and the most watts that are believed of a device, or of a PC that is kept awake.
pub const WATTS: (f64, f64) = (0.01, 10_000.0);

/// A cap holds for the mean over any span of this length.
pub const WINDOW: Duration = Duration::from_secs(10);

/// How a figure of power is known.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// A sensor reads it.
    Measured,
    /// The volunteer has given it.
    Declared,
    /// It is a guess from the kind of device.
    #[default]
    #[serde(other)]
    Estimated,
}

impl Source {
    /// Every one, the surest first.
    pub const ALL: [Self; 3] = [Self::Measured, Self::Declared, Self::Estimated];
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The power that a device's work adds to what its PC would draw anyway.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Draw {
    /// While it computes, averaged over the rests that its volunteer's limits ask for.
    pub watts: f64,
    /// How that is known.
    pub source: Source,
    /// What its PC draws idle, if the agent keeps it from sleeping; otherwise 0.
    #[serde(default)]
    pub awake_watts: f64,
    /// How that is known.
    #[serde(default)]
    pub awake_source: Source,
}

impl Default for Draw {
    fn default() -> Self {
        Self::ASSUMED
    }
}

impl Draw {
    /// What a device is taken to draw until it reports a figure.
    pub const ASSUMED: Self = Self::new(100.0, Source::Estimated);

    /// The draw of a device whose PC is awake anyway.
    pub const fn new(watts: f64, source: Source) -> Self {
        Self { watts, source, awake_watts: 0.0, awake_source: source }
    }

    /// Clamps it to [`WATTS`], so that one device's report cannot ruin a total.
    pub fn believed(self) -> Self {
        let within = |watts: f64, least| if watts > least { watts.min(WATTS.1) } else { least };
        let watts = within(self.watts, WATTS.0);
        let awake_watts = within(self.awake_watts, 0.0);
        Self { watts, awake_watts, ..self }
    }
}

/// What the power budget asks of a device. The volunteer's own limits apply on top.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Duty {
    /// The share of its time for which it may compute, from 0 to 1. It rests after each launch.
    pub share: f64,
    /// Under a cap: it starts no launch once this long has passed without another reply.
    #[serde(default)]
    pub valid_for: Option<Micros>,
    /// A deadline may yet need it, so its PC is to be kept awake, if its volunteer allows that.
    #[serde(default)]
    pub stands_by: bool,
}
