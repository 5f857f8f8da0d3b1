//! Which of a PC's devices are used. Each piece of hardware is used once, however many drivers list it.

use idlegrid_kernels::{DeviceDescription, DeviceKind, Place};

use crate::hardware::ListedDevice;
use idlegrid_limits::DeviceChoice;

/// Drivers for GPUs that reach one through another interface, and are slower than its maker's.
const LAYERED_DRIVERS: [&str; 4] = ["OpenCLOn12", "Clover", "rusticl", "clvk"];

/// Picks one driver for each GPU, and one for the CPU. The CPU comes last.
pub fn choose(
    choice: DeviceChoice,
    listed: &[ListedDevice],
    native: DeviceDescription,
) -> Vec<ListedDevice> {
    let is_cpu = |found: &&ListedDevice| found.description.kind == DeviceKind::Cpu;
    let mut gpus: Vec<&ListedDevice> = listed.iter().filter(|found| !is_cpu(found)).collect();
    // PoCL reaches a GPU through another interface too.
    gpus.sort_by_key(|gpu| is_layered(gpu) || gpu.description.is_pocl());
    let is_used = |&(at, gpu): &(usize, &&ListedDevice)| {
        let makers = || gpus.iter().filter(|other| other.description.kind == gpu.description.kind);
        let bus = |found: &ListedDevice| found.description.bus;
        if makers().all(|other| bus(other).is_some()) {
            let is_same = |other: &&ListedDevice| {
                (other.description.kind, bus(other)) == (gpu.description.kind, bus(gpu))
            };
            return gpus[..at].iter().all(|other| !is_same(other) || same_driver(other, gpu));
        }
        // Drivers name the same card differently. So without PCI addresses, all of a maker's cards
        // are taken from one driver: the first that lists the most. Two identical cards then stay
        // two.
        let cards = |one: &&&ListedDevice| makers().filter(|other| same_driver(one, other)).count();
        makers().rev().max_by_key(cards).is_some_and(|best| same_driver(best, gpu))
    };
    let cpu = match choice {
        DeviceChoice::Opencl => best_cpu(listed).cloned(),
        _ => Some(ListedDevice { description: native, icd: None }),
    };
    gpus.iter().enumerate().filter(is_used).map(|(_, &gpu)| gpu.clone()).chain(cpu).collect()
}

/// The first driver that offers the CPU with doubles, or else without. Drivers that are meant for
/// GPUs come last.
pub fn best_cpu(listed: &[ListedDevice]) -> Option<&ListedDevice> {
    let cpus = listed.iter().filter(|found| found.description.kind == DeviceKind::Cpu);
    cpus.min_by_key(|cpu| (is_layered(cpu), !cpu.description.doubles))
}

fn is_layered(found: &ListedDevice) -> bool {
    LAYERED_DRIVERS.iter().any(|name| found.description.driver.contains(name))
}

fn same_driver(one: &ListedDevice, other: &ListedDevice) -> bool {
    let platform = |found: &ListedDevice| match found.description.place {
        Place::OpenCl { platform, .. } => Some(platform),
        _ => None,
    };
    one.icd == other.icd && platform(one) == platform(other)
}

#[cfg(test)]
mod tests {
    use super::*;

    const AMD: DeviceKind = DeviceKind::Gpu { vendor: 0x1002 };
    const NVIDIA: DeviceKind = DeviceKind::Gpu { vendor: 0x10de };

    fn chosen(
        choice: DeviceChoice,
        listed: &[(&str, DeviceKind, usize, Option<u32>)],
    ) -> Vec<String> {
        let found = |&(driver, kind, platform, bus): &(&str, _, _, _)| {
            let place = Place::OpenCl { platform, device: 0, form: idlegrid_kernels::Form::Single };
            let description = DeviceDescription {
                driver: driver.into(),
                kind,
                bus,
                place,
                ..DeviceDescription::native(1)
            };
            ListedDevice { description, icd: None }
        };
        let native = DeviceDescription { driver: "native".into(), ..DeviceDescription::native(1) };
        let chosen = choose(choice, &listed.iter().map(found).collect::<Vec<_>>(), native);
        chosen.into_iter().map(|found| found.description.driver).collect()
    }

    #[test]
    fn a_gpu_that_two_drivers_list_is_used_once_and_two_like_cards_stay_two() {
        let listed = [
            ("pocl cpu", DeviceKind::Cpu, 0, None),
            ("pocl cuda", NVIDIA, 0, None),
            ("Clover", AMD, 1, None),
            ("mesa cpu", DeviceKind::Cpu, 1, None),
            ("rocm", AMD, 2, Some(3)),
            ("twin a", NVIDIA, 3, None),
            ("twin b", NVIDIA, 3, None),
        ];
        assert_eq!(chosen(DeviceChoice::Auto, &listed), ["rocm", "twin a", "twin b", "native"]);
        assert_eq!(chosen(DeviceChoice::Opencl, &listed), ["rocm", "twin a", "twin b", "pocl cpu"]);
    }

    #[test]
    fn with_addresses_each_card_gets_its_best_driver() {
        let listed = [
            ("rusticl a", AMD, 0, Some(3)),
            ("rusticl b", AMD, 0, Some(9)),
            ("rocm a", AMD, 1, Some(3)),
        ];
        assert_eq!(chosen(DeviceChoice::Opencl, &listed), ["rocm a", "rusticl b"]);
    }
}
