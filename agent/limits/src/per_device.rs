//! Tables of the limits file that have a value for each device: `[shares]` and `[watts]`.

use std::fmt;

use idlegrid_common::protocol::MAX_DEVICES;

/// What the volunteer calls a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceLabel {
    /// `cpu`.
    Cpu,
    /// `gpu1` and up.
    Gpu(usize),
    /// A GPU's number on a PC where a driver or a device has been set aside. With that one back,
    /// the number may be higher.
    UnsureGpu(usize),
}

impl DeviceLabel {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        (1..=MAX_DEVICES).map(Self::Gpu).chain([Self::Cpu])
    }
}

impl fmt::Display for DeviceLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Gpu(number) | Self::UnsureGpu(number) => write!(f, "gpu{number}"),
        }
    }
}

/// A key of such a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DeviceKey {
    /// `cpu`.
    Cpu,
    /// `gpu1` and up.
    Gpu(usize),
    /// `gpu`, for every GPU that has no key of its own.
    AnyGpu,
}

impl DeviceKey {
    pub fn parse(key: &str) -> Option<Self> {
        match key {
            "gpu" => Some(Self::AnyGpu),
            _ => DeviceLabel::all().find(|device| device.to_string() == key).map(Self::from),
        }
    }

    /// The value for a device: that of its own key, or else, for a GPU, that of `gpu`.
    pub fn look_up<T>(device: DeviceLabel, get: impl Fn(Self) -> Option<T>) -> Option<T> {
        match device.into() {
            Self::Cpu => get(Self::Cpu),
            own => get(own).or_else(|| get(Self::AnyGpu)),
        }
    }
}

impl From<DeviceLabel> for DeviceKey {
    fn from(device: DeviceLabel) -> Self {
        match device {
            DeviceLabel::Cpu => Self::Cpu,
            DeviceLabel::Gpu(number) | DeviceLabel::UnsureGpu(number) => Self::Gpu(number),
        }
    }
}
