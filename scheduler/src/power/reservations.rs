//! The watts that devices have been told that they may draw. A plan is only an intention: a device
//! gets its watts once their previous holders have been told to stop, or their permits have run
//! out.

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_common::{DeviceId, SiteId};

use super::caps::Room;

#[derive(Default)]
pub(super) struct Reservations {
    by_device: BTreeMap<DeviceId, Reservation>,
    /// The caps, less all reservations.
    room: Room,
}

#[derive(Default)]
struct Reservation {
    site: Option<SiteId>,
    /// Amounts of watts that the device may be drawing, each with its end. The greatest counts.
    parts: Vec<(f64, Duration)>,
}

impl Reservation {
    fn watts(&self) -> f64 {
        self.parts.iter().fold(0.0, |most, part| most.max(part.0))
    }
}

impl Reservations {
    /// Drops the reservations that have run out, and counts the rest against `caps`. Returns when
    /// the next one runs out.
    pub fn recount(&mut self, caps: Room, now: Duration) -> Option<Duration> {
        self.room = caps;
        self.by_device.retain(|_, reservation| {
            reservation.parts.retain(|part| part.1 > now);
            self.room.take(reservation.site, reservation.watts());
            !reservation.parts.is_empty()
        });
        self.by_device.values().flat_map(|reservation| &reservation.parts).map(|part| part.1).min()
    }

    /// The most watts that a device can be permitted now. That includes what it has reserved
    /// already.
    pub fn room_for(&self, id: DeviceId, site: Option<SiteId>) -> f64 {
        let own = self.by_device.get(&id).filter(|reservation| reservation.site == site);
        own.map_or(0.0, Reservation::watts) + self.room.left(site).max(0.0)
    }

    /// Lets a device draw `watts` until `until`. Its earlier permits end at `heard`, when it has
    /// acted on this one.
    pub fn renew(
        &mut self,
        id: DeviceId,
        site: Option<SiteId>,
        heard: Duration,
        watts: f64,
        until: Duration,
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
