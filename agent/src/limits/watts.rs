//! What the volunteer says that the PC draws.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::values::optional;
use super::{Bounded, DeviceLabel};

/// The figures that are given.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Watts(BTreeMap<Key, Figure>);

/// `idle`, `gpu`, or a device's label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Key(String);

#[derive(Clone, Copy, Debug, Deserialize)]
struct Figure(#[serde(deserialize_with = "optional")] Option<Bounded<1, 10_000>>);

impl Watts {
    /// What a device adds while it computes: its own figure, or else that of all GPUs.
    pub fn of(&self, device: DeviceLabel) -> Option<f64> {
        self.get(&device.to_string()).or(self.get("gpu").filter(|_| device != DeviceLabel::Cpu))
    }

    /// What the PC draws when it is awake, and does nothing.
    pub fn idle(&self) -> Option<f64> {
        self.get("idle")
    }

    fn get(&self, key: &str) -> Option<f64> {
        self.0.get(&Key(key.into()))?.0.map(|watts| watts.0.into())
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
        if matches!(&*key, "idle" | "gpu") || DeviceLabel::all().any(|it| it.to_string() == key) {
            return Ok(Self(key));
        }
        Err(format!(
            "{key:?} is not idle, cpu, gpu, gpu1, gpu2 or the like; other limits go above [shares]"
        ))
    }
}
