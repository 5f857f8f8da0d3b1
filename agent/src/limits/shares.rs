//! How much of its time each device gives.

use std::collections::BTreeMap;
use std::fmt;

use idlegrid_common::protocol::MAX_DEVICES;
use serde::Deserialize;

use super::Percent;

const WHOLE: Percent = Percent(100);

/// What the volunteer calls a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceLabel {
    /// `cpu`.
    Cpu,
    /// `gpu1` and up.
    Gpu(usize),
    /// The same, on a PC where something is set aside, so that it may usually have another number.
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

/// The shares that are not whole.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Shares(BTreeMap<Key, Percent>);

/// `gpu`, or a device's label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Key(String);

impl Shares {
    /// A device's own share, or else that of all GPUs. One whose number is unsure gets the least that it could have.
    pub fn of(&self, device: DeviceLabel) -> Percent {
        if let DeviceLabel::UnsureGpu(first) = device {
            let named = (first..=MAX_DEVICES)
                .map(DeviceLabel::Gpu)
                .filter(|gpu| self.0.contains_key(&Key(gpu.to_string())));
            let each = named.chain([DeviceLabel::Gpu(first)]).map(|gpu| self.of(gpu).0);
            return each.min().map_or(WHOLE, Percent);
        }
        let common = self.0.get(&Key("gpu".into())).filter(|_| device != DeviceLabel::Cpu);
        self.0.get(&Key(device.to_string())).or(common).copied().unwrap_or(WHOLE)
    }

    pub(super) fn unused(&self) -> Vec<DeviceLabel> {
        DeviceLabel::all().filter(|&device| self.of(device).0 == 0).collect()
    }
}

impl PartialEq for Shares {
    fn eq(&self, other: &Self) -> bool {
        DeviceLabel::all().all(|device| self.of(device) == other.of(device))
    }
}

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        if key == "gpu" || DeviceLabel::all().any(|device| device.to_string() == key) {
            return Ok(Self(key));
        }
        Err(format!(
            "{key:?} is not cpu, gpu, gpu1, gpu2 or the like; other limits go above [shares]"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_that_is_not_lent_stays_so_when_it_moves_up_the_list() {
        let shares =
            Shares([(Key("gpu2".into()), Percent(0)), (Key("gpu".into()), Percent(60))].into());
        let devices = [
            DeviceLabel::Gpu(1),
            DeviceLabel::UnsureGpu(1),
            DeviceLabel::UnsureGpu(3),
            DeviceLabel::Cpu,
        ];
        assert_eq!(devices.map(|device| shares.of(device).0), [60, 0, 60, 100]);
    }
}
