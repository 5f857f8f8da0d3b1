//! The battery, and staying awake.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use zbus::OwnedFd;

use super::bus::{Bus, GNOME_SESSION, LOGIND, Object};
use crate::Sensor;

const WHO: &str = "idlegrid";
const WHY: &str = "Computing for a grid";
/// GNOME's flag for "do not suspend".
const GNOME_SUSPEND: u32 = 4;
/// The inhibitor of KDE and Xfce.
const POWER_MANAGER: Object = [
    "org.freedesktop.PowerManagement",
    "/org/freedesktop/PowerManagement/Inhibit",
    "org.freedesktop.PowerManagement.Inhibit",
];

pub fn on_battery() -> Sensor<bool> {
    Sensor::new("the power supplies", || {
        let mut has_battery = false;
        let mut is_draining = false;
        let mut plugged = None;
        for supply in fs::read_dir("/sys/class/power_supply").into_iter().flatten().flatten() {
            let read = |name| attribute(&supply.path(), name);
            match &*read("type") {
                // A mouse has a battery too.
                _ if read("scope") == "Device" => {}
                "Battery" | "UPS" if read("present") != "0" => {
                    has_battery = true;
                    is_draining |= read("status") == "Discharging";
                }
                "Battery" | "UPS" => {}
                _ => plugged = plugged.max(Some(!matches!(&*read("online"), "0" | ""))),
            }
        }
        // A battery that is held at a charge limit may say that it drains while on mains.
        Ok(has_battery && plugged.map_or(is_draining, |is_plugged| !is_plugged))
    })
}

fn attribute(supply: &Path, name: &str) -> String {
    fs::read_to_string(supply.join(name)).unwrap_or_default().trim().to_owned()
}

/// Asks the desktop first, since its inhibitor still lets the volunteer suspend the PC, and
/// logind's does not. The desktop's lasts as long as the connection.
pub fn stay_awake() -> Result<Box<dyn Send>> {
    if let Ok(bus) = Bus::session() {
        let gnome = || bus.call::<u32>(GNOME_SESSION, "Inhibit", &(WHO, 0u32, WHY, GNOME_SUSPEND));
        if gnome()?.is_some() || bus.call::<u32>(POWER_MANAGER, "Inhibit", &(WHO, WHY))?.is_some() {
            return Ok(Box::new(bus));
        }
    }
    let lock = Bus::system()?.call::<OwnedFd>(LOGIND, "Inhibit", &("sleep", WHO, WHY, "block"))?;
    Ok(Box::new(lock.context("neither the desktop nor logind grants it")?))
}
