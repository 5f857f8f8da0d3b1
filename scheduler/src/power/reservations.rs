//! What devices have been told that they may draw. A plan is only a wish: a device gets its watts once those
//! that had them before have heard, or their word has run out.

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_common::{DeviceId, SiteId};

use super::caps::Room;

#[derive(Default)]
pub(super) struct Reservations {
    by_device: BTreeMap<DeviceId, Reservation>,
    /// The caps, less all of those.
    room: Room,
}

#[derive(Default)]
struct Reservation {
    site: Option<SiteId>,
    /// Watts that it may be drawing, each until a time. The greatest counts.
    parts: Vec<(f64, Duration)>,
}

impl Reservation {
    fn watts(&self) -> f64 {
        self.parts.iter().fold(0.0, |most, part| most.max(part.0))
    }
}

impl Reservations {
    /// Lets go of what has run out, and counts the rest against these caps. Returns when more runs out.
    pub fn recount(&mut self, caps: Room, now: Duration) -> Option<Duration> {
        self.room = caps;
        self.by_device.retain(|_, reservation| {
            reservation.parts.retain(|part| part.1 > now);
            self.room.take(reservation.site, reservation.watts());
            !reservation.parts.is_empty()
        });
        self.by_device.values().flat_map(|reservation| &reservation.parts).map(|part| part.1).min()
    }

    /// The most that a device can be told now. What it has, it may keep.
    pub fn room_for(&self, id: DeviceId, site: Option<SiteId>) -> f64 {
        let own = self.by_device.get(&id).filter(|reservation| reservation.site == site);
        own.map_or(0.0, Reservation::watts) + self.room.left(site).max(0.0)
    }

    /// What a device was told before ends at `heard`, and it may now draw `watts` until `until`.
    pub fn renew(
        &mut self,
        id: DeviceId,
        site: Option<SiteId>,
        heard: Duration,
        (watts, until): (f64, Duration),
    ) {
        let reservation = self.by_device.entry(id).or_default();
        self.room.take(reservation.site, -reservation.watts());
        reservation.parts.retain(|part| part.0 > watts);
        reservation.parts.iter_mut().for_each(|part| part.1 = part.1.min(heard));
        reservation.parts.extend((watts > 0.0).then_some((watts, until.max(heard))));
        reservation.site = site;
        self.room.take(site, reservation.watts());
    }
}
