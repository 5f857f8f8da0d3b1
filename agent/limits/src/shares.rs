//! How much of its time each device gives.

use std::collections::BTreeMap;

use idlegrid_common::protocol::MAX_DEVICES;
use serde::Deserialize;

use super::Percent;
use super::per_device::{DeviceKey, DeviceLabel};

const WHOLE: Percent = Percent(100);

/// The `[shares]` table. A device that it does not cover has 100 %.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Shares(BTreeMap<Key, Percent>);

/// `gpu`, or a device's label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Key(DeviceKey);

impl Shares {
    /// A device's own share, or else that of all GPUs. A GPU whose number is unsure gets the
    /// smallest share of any GPU that it could be.
    pub fn of(&self, device: DeviceLabel) -> Percent {
        if let DeviceLabel::UnsureGpu(first) = device {
            let named = (first..=MAX_DEVICES)
                .map(DeviceLabel::Gpu)
                .filter(|gpu| self.0.contains_key(&Key((*gpu).into())));
            let each = named.chain([DeviceLabel::Gpu(first)]).map(|gpu| self.of(gpu).0);
            return each.min().map_or(WHOLE, Percent);
        }
        DeviceKey::look_up(device, |key| self.0.get(&Key(key)).copied()).unwrap_or(WHOLE)
    }

    /// Whether no GPU has less than 100 %.
    pub fn has_all_gpus_in_full(&self) -> bool {
        DeviceLabel::all().all(|device| device == DeviceLabel::Cpu || self.of(device) == WHOLE)
    }

    /// For each device, the smaller of its two shares.
    pub(super) fn min(&self, other: &Self) -> Self {
        let least = |device| Percent(self.of(device).0.min(other.of(device).0));
        Self(DeviceLabel::all().map(|device| (Key(device.into()), least(device))).collect())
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
        DeviceKey::parse(&key).map(Self).ok_or_else(|| {
            format!(
                "{key:?} is not cpu, gpu, gpu1, gpu2 or the like; other limits go above [shares]"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_that_is_not_lent_stays_so_when_it_moves_up_the_list() {
        let shares: Shares = toml::from_str("gpu2 = 0\ngpu = 60").unwrap();
        let devices = [
            DeviceLabel::Gpu(1),
            DeviceLabel::UnsureGpu(1),
            DeviceLabel::UnsureGpu(3),
            DeviceLabel::Cpu,
        ];
        assert_eq!(devices.map(|device| shares.of(device).0), [60, 0, 60, 100]);
    }
}
