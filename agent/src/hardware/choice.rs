//! Which of a PC's devices are used. Each piece of hardware is used once, however many drivers list it.

use std::collections::BTreeMap;

use clap::ValueEnum;
use idlegrid_kernels::{DeviceDescription, DeviceKind, Place};

/// Which devices to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum DeviceChoice {
    /// Every GPU through OpenCL, and the CPU natively
    #[default]
    Auto,
    /// Only the CPU, natively
    Native,
    /// Only OpenCL: every GPU, and the CPU if a driver offers it
    Opencl,
}

pub fn choose(
    choice: DeviceChoice,
    listed: Vec<DeviceDescription>,
    native: DeviceDescription,
) -> Vec<DeviceDescription> {
    // Drivers name one card differently, so each maker's cards are taken from a single driver: the
    // first that lists the most. Two identical cards then stay two.
    let mut by_vendor: BTreeMap<u32, BTreeMap<usize, Vec<DeviceDescription>>> = BTreeMap::new();
    let mut cpu = (choice != DeviceChoice::Opencl).then_some(native);
    for device in listed {
        match (device.kind, device.place) {
            (DeviceKind::Gpu { vendor }, Place::OpenCl { platform, .. }) => {
                by_vendor.entry(vendor).or_default().entry(platform).or_default().push(device);
            }
            _ => _ = cpu.get_or_insert(device),
        }
    }
    let gpus = by_vendor
        .into_values()
        .filter_map(|drivers| drivers.into_values().rev().max_by_key(Vec::len));
    gpus.flatten().chain(cpu).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_piece_of_hardware_is_used_once() {
        let (amd, nvidia) =
            (DeviceKind::Gpu { vendor: 0x1002 }, DeviceKind::Gpu { vendor: 0x10de });
        let listed = [
            ("pocl cpu", DeviceKind::Cpu, 0),
            ("pocl cuda", nvidia, 0),
            ("rocm", amd, 1),
            ("mesa", amd, 2),
            ("mesa cpu", DeviceKind::Cpu, 2),
            ("twin a", nvidia, 3),
            ("twin b", nvidia, 3),
        ]
        .map(|(name, kind, platform)| DeviceDescription {
            name: name.into(),
            kind,
            place: Place::OpenCl { platform, device: 0 },
            ..DeviceDescription::native(1)
        });
        let native = DeviceDescription { name: "native".into(), ..DeviceDescription::native(1) };
        let names = |choice| {
            choose(choice, listed.to_vec(), native.clone())
                .into_iter()
                .map(|device| device.name)
                .collect::<Vec<_>>()
        };
        assert_eq!(names(DeviceChoice::Auto), ["rocm", "twin a", "twin b", "native"]);
        assert_eq!(names(DeviceChoice::Opencl), ["rocm", "twin a", "twin b", "pocl cpu"]);
    }
}
