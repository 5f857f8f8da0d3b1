//! A Wayland desktop under KDE or wlroots. The compositor sends an event when input stops, and when
//! it starts again.
//!
//! It sends none while a film or a game keeps the screen on, so that counts as input.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use wayland_client::globals::{GlobalListContents, registry_queue_init};
use wayland_client::protocol::wl_registry::WlRegistry;
use wayland_client::protocol::wl_seat::WlSeat;
use wayland_client::{Connection, Dispatch, EventQueue, Proxy, QueueHandle, delegate_noop};
use wayland_protocols::ext::idle_notify::v1::client::ext_idle_notification_v1::{
    self as notification, ExtIdleNotificationV1,
};
use wayland_protocols::ext::idle_notify::v1::client::ext_idle_notifier_v1::ExtIdleNotifierV1;
use wayland_protocols_plasma::idle::client::org_kde_kwin_idle::OrgKdeKwinIdle;
use wayland_protocols_plasma::idle::client::org_kde_kwin_idle_timeout::{
    self as timeout, OrgKdeKwinIdleTimeout,
};

use crate::Sensor;

/// How long after the last input the compositor says that it has stopped.
const IDLE_DELAY_MS: u32 = 1000;

/// When the compositor said that input had stopped; `None` while there is input.
struct IdleSince(Option<Instant>);

pub fn input() -> Sensor<Duration> {
    Sensor::connected("Wayland's idle notifier", connect, |(queue, idle_since)| {
        queue.roundtrip(idle_since)?;
        let before = Duration::from_millis(IDLE_DELAY_MS.into());
        Ok(idle_since.0.map_or(Duration::ZERO, |since| before + since.elapsed()))
    })
}

fn connect() -> Result<(EventQueue<IdleSince>, IdleSince)> {
    let (globals, queue) = registry_queue_init(&Connection::connect_to_env()?)?;
    let events = &queue.handle();
    let seat: WlSeat = globals.bind(events, 1..=1, ()).context("the compositor has no seat")?;
    if let Ok(notifier) = globals.bind::<ExtIdleNotifierV1, _, _>(events, 1..=1, ()) {
        notifier.get_idle_notification(IDLE_DELAY_MS, &seat, events, ());
    } else {
        // Compositors from before 2023 have only KDE's protocol.
        let idle = globals.bind::<OrgKdeKwinIdle, _, _>(events, 1..=1, ());
        let idle = idle.ok().context("the compositor has no ext-idle-notify")?;
        idle.get_idle_timeout(&seat, IDLE_DELAY_MS, events, ());
    }
    Ok((queue, IdleSince(None)))
}

macro_rules! on_event {
    ($object:ty, $data:ty, |$idle_since:pat_param, $event:pat_param| $body:expr) => {
        impl Dispatch<$object, $data> for IdleSince {
            fn event(
                $idle_since: &mut Self,
                _: &$object,
                $event: <$object as Proxy>::Event,
                _: &$data,
                _: &Connection,
                _: &QueueHandle<Self>,
            ) {
                $body
            }
        }
    };
}

on_event!(ExtIdleNotificationV1, (), |idle_since, event| {
    idle_since.0 = matches!(event, notification::Event::Idled).then(Instant::now);
});
on_event!(OrgKdeKwinIdleTimeout, (), |idle_since, event| {
    idle_since.0 = matches!(event, timeout::Event::Idle).then(Instant::now);
});
on_event!(WlRegistry, GlobalListContents, |_, _| ());
delegate_noop!(IdleSince: ignore WlSeat);
delegate_noop!(IdleSince: ExtIdleNotifierV1);
delegate_noop!(IdleSince: OrgKdeKwinIdle);
