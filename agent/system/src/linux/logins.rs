//! Who is logged in, by logind or else by utmp.

use std::path::Path;

use anyhow::Result;
use zbus::OwnedObjectPath;

use super::bus::{Bus, LOGIND};
use crate::{Logins, Sensor, unix};

/// A session as logind lists it: id, user id, user name, seat and object path.
type Session = (String, u32, String, String, OwnedObjectPath);

pub fn sensor() -> Sensor<Logins> {
    let mut kept = None;
    Sensor::new("logind", move || {
        let Some(bus) = kept.take().or_else(|| Bus::system().ok()) else {
            return Ok(from_records());
        };
        let logins = from_logind(&bus)?.unwrap_or_else(from_records);
        kept = Some(bus);
        Ok(logins)
    })
}

fn from_logind(bus: &Bus) -> Result<Option<Logins>> {
    let Some(sessions) = bus.call::<Vec<Session>>(LOGIND, "ListSessions", &())? else {
        return Ok(None);
    };
    let mut logins = Logins::default();
    for (_, user, _, seat, path) in sessions {
        let object = [LOGIND[0], path.as_str(), "org.freedesktop.login1.Session"];
        let properties = bus.properties(object)?.unwrap_or_default();
        let text = |key| properties.get(key).and_then(|value| <&str>::try_from(value).ok());
        let is = |key| properties.get(key).is_some_and(|value| bool::try_from(value) == Ok(true));
        // A login screen, cron and a user's manager have sessions too.
        let is_person = text("Class").is_some_and(|class| class.starts_with("user"));
        if !is_person || text("State") == Some("closing") {
            continue;
        }
        logins.anyone = true;
        let is_desktop = match text("Type") {
            Some("x11" | "wayland" | "mir") => true,
            // A session in which X was started from a console may still have the console's type.
            _ => !seat.is_empty() && Path::new("/tmp/.X11-unix/X0").exists(),
        };
        if !is_desktop || !is("Active") {
            continue;
        }
        if user != unix::user() {
            logins.other_desktop |= !is("LockedHint") && !is("IdleHint");
        } else if is("LockedHint") {
            logins.is_locked |= !seat.is_empty();
        } else {
            logins.own_desktop = true;
        }
    }
    logins.is_locked &= !logins.own_desktop;
    Ok(Some(logins))
}

fn from_records() -> Logins {
    let records = unix::login_records();
    let own_desktop =
        records.iter().any(|(line, host)| [line, host].iter().any(|at| at.starts_with(':')));
    Logins { anyone: !records.is_empty(), own_desktop, ..Logins::default() }
}
