//! What the PC's parts draw, where a sensor says. Linux shows its sensors as files, and NVIDIA's tool reads NVML.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::Sensor;

/// NVIDIA's PCI vendor id.
pub const NVIDIA: u32 = 0x10de;
const MICRO: f64 = 1e-6;

/// What a sensor is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// All of the CPU's packages.
    Cpu,
    /// A graphics card.
    Gpu {
        /// Its maker's PCI id.
        vendor: u32,
        /// Its bus on the PCI tree.
        bus: u32,
    },
    /// The whole PC, while it runs on its battery.
    Whole,
}

/// What the sensors say.
#[derive(Debug, Default, PartialEq)]
pub struct Watts {
    /// The watts of each part. An energy counter gives the mean since the last reading, so its part
    /// is missing from the first.
    pub parts: BTreeMap<Part, f64>,
    /// A counter that this user may not read.
    pub unreadable: Option<PathBuf>,
}

/// The PC's power sensors. `nvidia-smi` costs a process, so it is run only if `has_nvidia`.
pub fn sensors(has_nvidia: bool) -> Sensor<Watts> {
    let mut files = Files::under("/sys/class");
    Sensor::new("the power sensors", move || {
        let mut watts =
            if cfg!(target_os = "linux") { files.read(Instant::now()) } else { Watts::default() };
        if has_nvidia {
            let table = crate::nvidia::run_smi(&[
                "--query-gpu=pci.bus_id,power.draw",
                "--format=csv,noheader,nounits",
            ]);
            watts.parts.extend(nvidia_cards(&table));
        }
        Ok(watts)
    })
}

/// Parses the output of `nvidia-smi`. A card that has no sensor shows `[N/A]`, and is left out.
fn nvidia_cards(table: &str) -> impl Iterator<Item = (Part, f64)> {
    table.lines().filter_map(|line| {
        let (address, watts) = line.split_once(',')?;
        Some((Part::Gpu { vendor: NVIDIA, bus: bus_of(address)? }, watts.trim().parse().ok()?))
    })
}

/// The bus number in a PCI address of the form `domain:bus:device.function`.
fn bus_of(address: &str) -> Option<u32> {
    u32::from_str_radix(address.split(':').nth(1)?, 16).ok()
}

/// The classes `powercap`, `hwmon` and `power_supply` of sysfs.
struct Files {
    root: PathBuf,
    /// When each counter was last read, and its microjoules then.
    counters: HashMap<PathBuf, (Instant, u64)>,
    unreadable: Option<PathBuf>,
}

fn text(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default().trim().to_owned()
}

fn number(folder: &Path, name: &str) -> Option<f64> {
    text(folder, name).parse::<i64>().ok().map(|micro| micro as f64 * MICRO)
}

/// The sum, or `None` if the list is empty or any value is unknown.
fn total(each: Vec<Option<f64>>) -> Option<f64> {
    each.iter().copied().sum::<Option<f64>>().filter(|_| !each.is_empty())
}

impl Files {
    fn under(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), counters: HashMap::new(), unreadable: None }
    }

    fn class(&self, name: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.root.join(name)).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).collect()
    }

    fn read(&mut self, now: Instant) -> Watts {
        let chips = self.class("hwmon");
        let cpu = self.packages(now).or(self.sockets(&chips, now));
        let mut parts: BTreeMap<_, _> =
            chips.iter().filter_map(|chip| self.card(chip, now)).collect();
        parts.extend(cpu.map(|watts| (Part::Cpu, watts)));
        parts.extend(self.batteries().map(|watts| (Part::Whole, watts)));
        Watts { parts, unreadable: self.unreadable.take().filter(|_| cpu.is_none()) }
    }

    /// The mean watts since an energy counter was last read. A counter that has fallen has wrapped
    /// at `range`, or, without a range, been reset.
    fn counter(&mut self, file: PathBuf, range: Option<u64>, now: Instant) -> Option<f64> {
        let read = fs::read_to_string(&file).inspect_err(|error| {
            if error.kind() == ErrorKind::PermissionDenied {
                self.unreadable = Some(file.clone());
            }
        });
        let count: u64 = read.ok()?.trim().parse().ok()?;
        let (then, before) = self.counters.insert(file, (now, count))?;
        let spent =
            count.checked_sub(before).or_else(|| Some(range?.checked_sub(before)? + count))?;
        (now > then).then(|| spent as f64 * MICRO / (now - then).as_secs_f64())
    }

    /// The CPU's watts by RAPL. Only packages count: their cores and memory have zones of their
    /// own, and `intel-rapl-mmio` repeats them.
    fn packages(&mut self, now: Instant) -> Option<f64> {
        let is_package = |zone: &PathBuf| {
            zone.file_name().is_some_and(|name| name.to_string_lossy().starts_with("intel-rapl:"))
                && text(zone, "name").starts_with("package-")
        };
        let zones = self.class("powercap").into_iter();
        let read = |zone: PathBuf| {
            self.counter(
                zone.join("energy_uj"),
                text(&zone, "max_energy_range_uj").parse().ok(),
                now,
            )
        };
        total(zones.filter(is_package).map(read).collect())
    }

    /// The CPU's watts by AMD's own drivers, which list a counter for each core and then one for
    /// each socket.
    fn sockets(&mut self, chips: &[PathBuf], now: Instant) -> Option<f64> {
        let mut each = Vec::new();
        for chip in
            chips.iter().filter(|chip| matches!(&*text(chip, "name"), "zenergy" | "amd_energy"))
        {
            let labels = (1..).map(|at| (at, text(chip, &format!("energy{at}_label"))));
            for (at, label) in labels.take_while(|(_, label)| !label.is_empty()) {
                if label.starts_with("Esocket") {
                    each.push(self.counter(chip.join(format!("energy{at}_input")), None, now));
                }
            }
        }
        total(each)
    }

    fn card(&mut self, chip: &Path, now: Instant) -> Option<(Part, f64)> {
        if !matches!(&*text(chip, "name"), "amdgpu" | "i915" | "xe" | "nouveau") {
            return None;
        }
        let properties = text(chip, "device/uevent");
        let fact = |key| properties.lines().find_map(|line| line.strip_prefix(key));
        let vendor = u32::from_str_radix(fact("PCI_ID=")?.split(':').next()?, 16).ok()?;
        let part = Part::Gpu { vendor, bus: bus_of(fact("PCI_SLOT_NAME=")?)? };
        let watts = number(chip, "power1_average").or_else(|| number(chip, "power1_input"));
        Some((part, watts.or_else(|| self.counter(chip.join("energy1_input"), None, now))?))
    }

    fn batteries(&self) -> Option<f64> {
        // A mouse has a battery too.
        let is_draining = |supply: &PathBuf| {
            text(supply, "type") == "Battery"
                && text(supply, "status") == "Discharging"
                && text(supply, "scope") != "Device"
        };
        // Some give only current and voltage, and some count a discharge as negative.
        let watts = |supply: PathBuf| {
            let product =
                || Some(number(&supply, "current_now")? * number(&supply, "voltage_now")?);
            number(&supply, "power_now").or_else(product).map(f64::abs)
        };
        total(self.class("power_supply").into_iter().filter(is_draining).map(watts).collect())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests;
