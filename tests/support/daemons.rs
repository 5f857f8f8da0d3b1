//! Fake desktop daemons on a real D-Bus. A test sets the state that they report.

use std::sync::{Arc, Mutex, MutexGuard};

use zbus::message::Header;
use zbus::{ObjectPath, OwnedObjectPath, interface};

use super::desktop::Bus;

const SESSION: &str = "/org/freedesktop/login1/session/_31";

#[derive(Default)]
pub struct World {
    pub idle_ms: u64,
    pub is_film_playing: bool,
    pub is_metered: bool,
    pub is_locked: bool,
    /// The user and the type of the one session.
    pub session: Option<(u32, &'static str)>,
    /// The connection that last asked to keep the PC awake.
    pub inhibitor: Option<String>,
}

type Shared = Arc<Mutex<World>>;

pub struct Daemons {
    pub bus: Bus,
    world: Shared,
    connection: zbus::Connection,
    runtime: tokio::runtime::Runtime,
}

impl Daemons {
    pub fn start() -> Self {
        let bus = Bus::start();
        let world = Shared::default();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let names = [
            "org.gnome.Mutter.IdleMonitor",
            "org.gnome.SessionManager",
            "org.freedesktop.NetworkManager",
            "org.freedesktop.login1",
        ];
        let builder = zbus::connection::Builder::address(bus.address.to_str().unwrap())
            .serve_at("/org/gnome/Mutter/IdleMonitor/Core", IdleMonitor(world.clone()))
            .serve_at("/org/gnome/SessionManager", SessionManager(world.clone()))
            .serve_at("/org/freedesktop/NetworkManager", NetworkManager(world.clone()))
            .serve_at("/org/freedesktop/login1", Logind(world.clone()))
            .serve_at(SESSION, Session(world.clone()));
        let connection = runtime
            .block_on(names.into_iter().fold(builder, |builder, name| builder.name(name)).build())
            .unwrap();
        Self { bus, world, connection, runtime }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    /// Whether suspend is inhibited. As in GNOME, that lasts as long as the connection that asked
    /// for it.
    pub fn is_kept_awake(&self) -> bool {
        let Some(asker) = self.world().inhibitor.clone() else { return false };
        let bus = Some("org.freedesktop.DBus");
        let call =
            self.connection.call_method(bus, "/org/freedesktop/DBus", bus, "NameHasOwner", &asker);
        self.runtime.block_on(call).unwrap().body().deserialize().unwrap()
    }
}

struct IdleMonitor(Shared);

#[interface(name = "org.gnome.Mutter.IdleMonitor")]
impl IdleMonitor {
    fn get_idletime(&self) -> u64 {
        self.0.lock().unwrap().idle_ms
    }
}

struct SessionManager(Shared);

#[interface(name = "org.gnome.SessionManager")]
impl SessionManager {
    fn is_inhibited(&self, flags: u32) -> bool {
        flags == 8 && self.0.lock().unwrap().is_film_playing
    }

    fn inhibit(
        &self,
        _who: &str,
        _window: u32,
        _why: &str,
        flags: u32,
        #[zbus(header)] header: Header<'_>,
    ) -> u32 {
        // Accept only flag 4, which inhibits suspend. The agent must still let the screen turn off.
        self.0.lock().unwrap().inhibitor =
            header.sender().map(ToString::to_string).filter(|_| flags == 4);
        1
    }
}

struct NetworkManager(Shared);

#[interface(name = "org.freedesktop.NetworkManager")]
impl NetworkManager {
    /// NetworkManager's codes: 3 is "guessed metered", and 4 is "guessed not metered".
    #[zbus(property)]
    fn metered(&self) -> u32 {
        if self.0.lock().unwrap().is_metered { 3 } else { 4 }
    }
}

struct Logind(Shared);

#[interface(name = "org.freedesktop.login1.Manager")]
impl Logind {
    fn list_sessions(&self) -> Vec<(String, u32, String, String, OwnedObjectPath)> {
        let path = ObjectPath::try_from(SESSION).unwrap().into();
        let user = self.0.lock().unwrap().session.map(|(user, _)| user);
        user.map(|user| ("1".into(), user, "user".into(), "seat0".into(), path))
            .into_iter()
            .collect()
    }
}

struct Session(Shared);

#[interface(name = "org.freedesktop.login1.Session")]
impl Session {
    #[zbus(property, name = "Type")]
    fn kind(&self) -> &str {
        self.0.lock().unwrap().session.map_or("", |(_, kind)| kind)
    }

    #[zbus(property)]
    fn class(&self) -> &str {
        "user"
    }

    #[zbus(property)]
    fn active(&self) -> bool {
        true
    }

    #[zbus(property)]
    fn locked_hint(&self) -> bool {
        self.0.lock().unwrap().is_locked
    }
}
