//! An X11 desktop.

use std::time::Duration;

use anyhow::{Result, ensure};
use x11rb::connection::{Connection, RequestConnection};
use x11rb::protocol::dpms::{ConnectionExt as _, DPMSMode};
use x11rb::protocol::screensaver::{ConnectionExt as _, QueryInfoReply, State};
use x11rb::protocol::xproto::{AtomEnum, ConnectionExt as _, Window};
use x11rb::rust_connection::RustConnection;

use crate::{Screen, Sensor};

struct Display {
    connection: RustConnection,
    root: Window,
    active_window: u32,
    state: u32,
    full_screen: u32,
}

impl Display {
    fn open() -> Result<Self> {
        let (connection, screen) = x11rb::connect(None)?;
        let is_wayland = connection.extension_information("XWAYLAND")?.is_some();
        ensure!(!is_wayland, "this is Xwayland, which sees only some windows; set WAYLAND_DISPLAY");
        let atom =
            |name: &str| anyhow::Ok(connection.intern_atom(false, name.as_bytes())?.reply()?.atom);
        Ok(Self {
            root: connection.setup().roots[screen].root,
            active_window: atom("_NET_ACTIVE_WINDOW")?,
            state: atom("_NET_WM_STATE")?,
            full_screen: atom("_NET_WM_STATE_FULLSCREEN")?,
            connection,
        })
    }

    fn saver(&self) -> Result<QueryInfoReply> {
        Ok(self.connection.screensaver_query_info(self.root)?.reply()?)
    }

    /// The values of a window's property. Empty if the window has gone.
    fn property(&self, window: Window, name: u32) -> Result<Vec<u32>> {
        let reply =
            self.connection.get_property(false, window, name, AtomEnum::ANY, 0, 32)?.reply();
        Ok(reply.ok().and_then(|reply| Some(reply.value32()?.collect())).unwrap_or_default())
    }

    fn is_dark(&self) -> bool {
        let power = self.connection.dpms_info().ok().and_then(|call| call.reply().ok());
        power.is_some_and(|power| power.state && power.power_level != DPMSMode::ON)
    }
}

pub fn input() -> Sensor<Duration> {
    Sensor::connected("X11", Display::open, |display| {
        Ok(Duration::from_millis(display.saver()?.ms_since_user_input.into()))
    })
}

pub fn screen() -> Sensor<Screen> {
    Sensor::connected("X11", Display::open, |display| {
        let is_locked = State::from(display.saver()?.state) == State::ON || display.is_dark();
        let states = match display.property(display.root, display.active_window)?[..] {
            [window] if window != x11rb::NONE => display.property(window, display.state)?,
            _ => Vec::new(),
        };
        Ok(Screen { is_locked, is_watched: states.contains(&display.full_screen) })
    })
}
