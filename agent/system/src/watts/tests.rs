//! The readers, on trees that are laid out as the kernel's documentation has them.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use tempfile::TempDir;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

struct Tree(TempDir, Files, Instant);

impl Tree {
    fn new(folders: &[(&str, &[(&str, &str)])]) -> Self {
        let root = TempDir::new().unwrap();
        let files = Files::under(root.path());
        let tree = Self(root, files, Instant::now());
        for (folder, files) in folders {
            files.iter().for_each(|(name, text)| tree.put(&format!("{folder}/{name}"), text));
        }
        tree
    }

    fn put(&self, name: &str, text: &str) {
        let file = self.0.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, format!("{text}\n")).unwrap();
    }

    /// Two seconds after the last reading, to the milliwatt.
    fn read(&mut self) -> Vec<(Part, f64)> {
        self.2 += 2 * SECOND;
        let parts = self.1.read(self.2).parts.into_iter();
        parts.map(|(part, watts)| (part, (watts * 1e3).round() / 1e3)).collect()
    }
}

fn zone(name: &'static str, energy: &'static str) -> [(&'static str, &'static str); 3] {
    [("name", name), ("energy_uj", energy), ("max_energy_range_uj", "262143328850")]
}

#[test]
fn rapl_adds_up_the_packages_alone_even_as_one_wraps() {
    let mut tree = Tree::new(&[
        ("powercap/intel-rapl", &[("enabled", "1")]),
        ("powercap/intel-rapl:0", &zone("package-0", "262113328850")),
        ("powercap/intel-rapl:0:0", &zone("core", "0")),
        ("powercap/intel-rapl:1", &zone("package-1", "5000000")),
        ("powercap/intel-rapl:2", &zone("psys", "0")),
        ("powercap/intel-rapl-mmio:0", &zone("package-0", "0")),
    ]);
    assert_eq!(tree.read(), []);
    for zone in [":0", ":0:0", ":1", ":2", "-mmio:0"] {
        tree.put(&format!("powercap/intel-rapl{zone}/energy_uj"), "70000000");
    }
    assert_eq!(tree.read(), [(Part::Cpu, 50.0 + 32.5)]);
}

#[test]
fn a_counter_that_may_not_be_read_is_named_and_the_rest_still_are() {
    let mut tree = Tree::new(&[
        ("powercap/intel-rapl:0", &zone("package-0", "1")),
        (
            "power_supply/BAT0",
            &[("type", "Battery"), ("status", "Discharging"), ("power_now", "9500000")],
        ),
    ]);
    let counter = tree.0.path().join("powercap/intel-rapl:0/energy_uj");
    fs::set_permissions(&counter, fs::Permissions::from_mode(0o000)).unwrap();
    fs::set_permissions(tree.0.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let read = || {
        // SAFETY: it takes no pointer. It has root, who may read anything, act as nobody in this thread alone.
        #[allow(unsafe_code, reason = "calls the operating system")]
        unsafe {
            libc::setfsuid(65534)
        };
        tree.1.read(Instant::now())
    };
    let watts = std::thread::scope(|scope| scope.spawn(read).join().unwrap());
    assert_eq!(watts, Watts { parts: [(Part::Whole, 9.5)].into(), unreadable: Some(counter) });
}

#[test]
fn hwmon_gives_cards_by_their_bus_and_sockets_without_their_cores() {
    let card = |id, slot| format!("DRIVER=x\nPCI_CLASS=30000\nPCI_ID={id}\nPCI_SLOT_NAME={slot}");
    let [radeon, newer, arc] = [
        ("1002:73BF", "0000:0c:00.0"),
        ("1002:744C", "0000:2d:00.0"),
        ("8086:56A0", "0000:03:00.0"),
    ]
    .map(|(id, slot)| card(id, slot));
    let mut tree = Tree::new(&[
        ("hwmon/hwmon0", &[("name", "nvme"), ("power1_input", "3000000")]),
        (
            "hwmon/hwmon1",
            &[("name", "amdgpu"), ("device/uevent", &radeon), ("power1_average", "203000000")],
        ),
        (
            "hwmon/hwmon2",
            &[("name", "amdgpu"), ("device/uevent", &newer), ("power1_input", "41000000")],
        ),
        (
            "hwmon/hwmon3",
            &[("name", "i915"), ("device/uevent", &arc), ("energy1_input", "1000000")],
        ),
        (
            "hwmon/hwmon4",
            &[("name", "zenergy"), ("energy1_label", "Ecore000"), ("energy1_input", "0")],
        ),
        ("hwmon/hwmon4", &[("energy2_label", "Esocket0"), ("energy2_input", "0")]),
    ]);
    let gpu = |vendor, bus, watts| (Part::Gpu { vendor, bus }, watts);
    let radeons = [gpu(0x1002, 0x0c, 203.0), gpu(0x1002, 0x2d, 41.0)];
    assert_eq!(tree.read(), radeons);
    for name in ["hwmon3/energy1_input", "hwmon4/energy1_input", "hwmon4/energy2_input"] {
        tree.put(&format!("hwmon/{name}"), "161000000");
    }
    assert_eq!(tree.read(), [(Part::Cpu, 80.5), radeons[0], radeons[1], gpu(0x8086, 3, 80.0)]);
    // A driver that is loaded again counts from 0, and has no range to wrap at.
    tree.put("hwmon/hwmon3/energy1_input", "5");
    assert_eq!(tree.read(), [(Part::Cpu, 0.0), radeons[0], radeons[1]]);
}

#[test]
fn only_the_pcs_own_draining_batteries_count() {
    let draining = [("type", "Battery"), ("status", "Discharging")];
    let mut tree = Tree::new(&[
        ("power_supply/AC", &[("type", "Mains"), ("online", "0")]),
        ("power_supply/BAT0", &draining),
        ("power_supply/BAT0", &[("current_now", "-1500000"), ("voltage_now", "12000000")]),
        (
            "power_supply/BAT1",
            &[("type", "Battery"), ("status", "Not charging"), ("power_now", "7000000")],
        ),
        ("power_supply/hidpp_battery_0", &draining),
        ("power_supply/hidpp_battery_0", &[("scope", "Device")]),
    ]);
    assert_eq!(tree.read(), [(Part::Whole, 18.0)]);
    tree.put("power_supply/BAT0/status", "Charging");
    assert_eq!(tree.read(), []);
}

#[test]
fn nvidias_cards_without_a_sensor_are_passed_over() {
    let table = "00000000:01:00.0, [N/A]\r\n00000000:C1:00.0, 312.47\r\nNo devices were found\n";
    let cards: Vec<_> = nvidia_cards(table).collect();
    assert_eq!(cards, [(Part::Gpu { vendor: NVIDIA, bus: 0xc1 }, 312.47)]);
}
