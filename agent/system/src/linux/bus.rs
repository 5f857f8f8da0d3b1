//! What the desktop and the system's daemons tell over D-Bus.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use zbus::connection::Builder;
use zbus::{Connection, DynamicType, Message, OwnedVariant, Type};

use crate::{Screen, Sensor};

/// The agent stops waiting for a sensor long before this. The limit only frees the sensor's thread.
const CALL_LIMIT: Duration = Duration::from_secs(10);
/// GNOME's flag for "do not mark the session idle", and KDE's for "do not dim the screen".
const GNOME_IDLE: u32 = 8;
const KDE_SCREEN: u32 = 4;

/// Where a method lives: a service, a path and an interface.
pub type Object<'a> = [&'a str; 3];

/// An object whose service, path and interface are made of the same words.
macro_rules! object {
    ($first:literal $(. $rest:literal)*) => {
        [concat!($first $(, ".", $rest)*), concat!("/", $first $(, "/", $rest)*), concat!($first $(, ".", $rest)*)]
    };
}

pub const GNOME_SESSION: Object = object!("org"."gnome"."SessionManager");
pub const LOGIND: Object =
    ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"];
const GNOME_LOCK: Object = object!("org"."gnome"."ScreenSaver");
const COMMON_LOCK: Object = object!("org"."freedesktop"."ScreenSaver");
const NETWORK_MANAGER: Object = object!("org"."freedesktop"."NetworkManager");
const BUS: Object = object!("org"."freedesktop"."DBus");
const MUTTER: Object = [
    "org.gnome.Mutter.IdleMonitor",
    "/org/gnome/Mutter/IdleMonitor/Core",
    "org.gnome.Mutter.IdleMonitor",
];
const KDE_POWER: Object = [
    "org.kde.Solid.PowerManagement",
    "/org/kde/Solid/PowerManagement/PolicyAgent",
    "org.kde.Solid.PowerManagement.PolicyAgent",
];
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";

pub struct Bus(Connection);

impl Bus {
    pub fn session() -> Result<Self> {
        Self::open(Builder::session())
    }

    pub fn system() -> Result<Self> {
        Self::open(Builder::system())
    }

    fn open(builder: Builder) -> Result<Self> {
        Ok(Self(Handle::try_current()?.block_on(builder.method_timeout(CALL_LIMIT).build())?))
    }

    /// Calls a method. `None` if the service is not running or returns an error. The call never
    /// activates a service.
    pub fn call<R: DeserializeOwned + Type>(
        &self,
        object: Object,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<Option<R>> {
        if !self.send(BUS, "NameHasOwner", &object[0])?.body().deserialize::<bool>()? {
            return Ok(None);
        }
        match self.send(object, method, arguments) {
            Ok(reply) => Ok(Some(reply.body().deserialize()?)),
            Err(zbus::Error::MethodError(..)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn properties(&self, object: Object) -> Result<Option<HashMap<String, OwnedVariant>>> {
        self.call([object[0], object[1], PROPERTIES], "GetAll", &object[2])
    }

    fn send(
        &self,
        [service, path, interface]: Object,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> zbus::Result<Message> {
        let call = self.0.call_method(Some(service), path, Some(interface), method, arguments);
        Handle::current().block_on(call)
    }
}

pub fn gnome_input() -> Sensor<Duration> {
    Sensor::connected("GNOME's idle monitor", Bus::session, |bus| {
        let idle = bus.call(MUTTER, "GetIdletime", &())?;
        idle.map(Duration::from_millis).ok_or_else(|| anyhow::anyhow!("GNOME is not running"))
    })
}

pub fn screen() -> Sensor<Screen> {
    Sensor::connected("the desktop's screen saver", Bus::session, |bus| {
        let is_so = |answer: Option<bool>| answer == Some(true);
        Ok(Screen {
            is_locked: is_so(bus.call(GNOME_LOCK, "GetActive", &())?)
                || is_so(bus.call(COMMON_LOCK, "GetActive", &())?),
            is_watched: is_so(bus.call(GNOME_SESSION, "IsInhibited", &GNOME_IDLE)?)
                || is_so(bus.call(KDE_POWER, "HasInhibition", &KDE_SCREEN)?),
        })
    })
}

pub fn metered() -> Sensor<bool> {
    const YES: u32 = 1;
    const GUESSED_YES: u32 = 3;
    Sensor::connected("NetworkManager", Bus::system, |bus| {
        let [service, path, interface] = NETWORK_MANAGER;
        let value: Option<OwnedVariant> =
            bus.call([service, path, PROPERTIES], "Get", &(interface, "Metered"))?;
        Ok(matches!(value.and_then(|value| value.try_into().ok()), Some(YES | GUESSED_YES)))
    })
}
