//! What the volunteer says that the PC draws.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::per_device::DeviceKey;
use super::values::optional;
use super::{Bounded, DeviceLabel};

/// The `[watts]` table.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Watts(BTreeMap<Key, Figure>);

/// `idle`, `gpu`, or a device's label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
enum Key {
    Idle,
    Device(DeviceKey),
}

#[derive(Clone, Copy, Debug, Deserialize)]
struct Figure(#[serde(deserialize_with = "optional")] Option<Bounded<1, 10_000>>);

impl Watts {
    /// What a device adds while it computes: its own figure, or else that of all GPUs.
    pub fn of(&self, device: DeviceLabel) -> Option<f64> {
        DeviceKey::look_up(device, |key| self.get(Key::Device(key)))
    }

    /// What the PC draws when it is awake, and does nothing.
    pub fn idle(&self) -> Option<f64> {
        self.get(Key::Idle)
    }

    fn get(&self, key: Key) -> Option<f64> {
        self.0.get(&key)?.0.map(|watts| watts.0.into())
    }
}

impl PartialEq for Watts {
    fn eq(&self, other: &Self) -> bool {
        self.idle() == other.idle() && DeviceLabel::all().all(|it| self.of(it) == other.of(it))
    }
}

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        if key == "idle" {
            return Ok(Self::Idle);
        }
        DeviceKey::parse(&key).map(Self::Device).ok_or_else(|| {
            format!("{key:?} is not idle, cpu, gpu, gpu1, gpu2 or the like; other limits go above [shares]")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_without_a_figure_of_its_own_has_that_of_all_gpus() {
        let watts: Watts =
            toml::from_str("gpu = 90\ngpu1 = 'auto'\ngpu2 = 200\nidle = 30").unwrap();
        let devices =
            [DeviceLabel::Cpu, DeviceLabel::Gpu(1), DeviceLabel::UnsureGpu(2), DeviceLabel::Gpu(3)];
        assert_eq!(
            devices.map(|device| watts.of(device)),
            [None, Some(90.0), Some(200.0), Some(90.0)]
        );
        assert_eq!(watts.idle(), Some(30.0));
    }
}
