//! What a device has reported about its network link and its power, whatever job it was on.

use std::time::Duration;

use idlegrid_common::protocol::{Draw, SyncRequest, WINDOW};

use super::Device;
use crate::stats::{median, smoothed};

/// Reported latencies are clamped to this many seconds.
const MAX_LATENCY: f64 = 10.0;
/// Reported bandwidths are clamped to this range, in bytes a second.
const BANDWIDTHS: (f64, f64) = (1e3, 1e11);

/// A host's network link to the server.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    /// In seconds.
    pub latency: f64,
    /// In bytes a second.
    pub bandwidth: f64,
}

impl Link {
    /// Assumed while no link has been measured.
    const DEFAULT: Self = Self { latency: 0.01, bandwidth: 10e6 };

    /// The median link of some devices, to assume for one whose own has not been measured.
    pub fn typical<'a>(devices: impl Iterator<Item = &'a Device> + Clone) -> Self {
        let latency = median(devices.clone().filter_map(|device| device.telemetry.latency));
        let bandwidth = median(devices.filter_map(|device| device.telemetry.bandwidth));
        Self {
            latency: latency.unwrap_or(Self::DEFAULT.latency),
            bandwidth: bandwidth.unwrap_or(Self::DEFAULT.bandwidth),
        }
    }
}

pub(crate) struct Telemetry {
    latency: Option<f64>,
    pub bandwidth: Option<f64>,
    /// The device's rate over the mean rate of the devices on the same job, averaged over its jobs.
    pub relative_speed: f64,
    /// The power that it draws.
    pub draw: Draw,
    pub longest_launch: Duration,
}

impl Telemetry {
    pub const UNKNOWN: Self = Self {
        latency: None,
        bandwidth: None,
        relative_speed: 1.0,
        draw: Draw::ASSUMED,
        longest_launch: Duration::ZERO,
    };

    /// The device's link, with `typical` standing in for what has not been measured.
    pub fn link_or(&self, typical: Link) -> Link {
        Link {
            latency: self.latency.unwrap_or(typical.latency),
            bandwidth: self.bandwidth.unwrap_or(typical.bandwidth),
        }
    }

    pub fn measure_link(&mut self, request: &SyncRequest) {
        if request.latency.0 > 0 {
            let sample = Duration::from(request.latency).as_secs_f64().min(MAX_LATENCY);
            self.latency = Some(smoothed(self.latency, sample));
        }
        if request.bandwidth > 0 {
            let sample = (request.bandwidth as f64).clamp(BANDWIDTHS.0, BANDWIDTHS.1);
            self.bandwidth = Some(smoothed(self.bandwidth, sample));
        }
    }

    pub fn measure_relative_speed(&mut self, sample: f64) {
        self.relative_speed = smoothed(Some(self.relative_speed), sample).clamp(1e-3, 1e3);
    }

    pub(super) fn note_power(&mut self, request: &SyncRequest) {
        self.draw = request.draw.believed();
        self.longest_launch = Duration::from(request.longest_launch).min(WINDOW);
    }
}
