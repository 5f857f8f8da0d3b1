//! Divides the caps among devices. The most efficient get all that they draw, and one under each
//! cap gets the remainder.

use std::collections::BTreeSet;

use idlegrid_common::SiteId;
use idlegrid_common::protocol::WINDOW;

use super::caps::Room;
use super::model::{Unit, by_efficiency};

/// A device is not worth loading for a lower duty than this, unless no other device works.
pub(super) const LEAST_DUTY: f64 = 0.02;
/// A device whose launches may be long gets a partial duty only if this share of a cap would
/// otherwise go unused.
const UNUSED: f64 = 0.1;
/// A device with a partial duty leaves this share of the cap unused, in case of a launch that is
/// longer than any yet.
const HEADROOM: f64 = 1e-3;
const ROUNDING: f64 = 1e-9;

/// What a device may use.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Allowance {
    /// The share of its time that it may work.
    pub duty: f64,
    /// The watts that are counted against the caps, including `awake_watts`.
    pub watts: f64,
    /// The watts that keep its host awake, if it is the device that pays for those.
    pub awake_watts: f64,
}

/// Converts between a device's duty and the watts that it may draw over a window.
#[derive(Clone, Copy)]
pub(super) struct Throttle {
    pub watts: f64,
    /// The seconds of its longest launch.
    pub launch: f64,
}

impl Throttle {
    /// The share of a window that one launch takes. A window can hold one launch more than the duty
    /// allows.
    fn burst(self) -> f64 {
        (self.launch / WINDOW.as_secs_f64()).min(1.0)
    }

    /// The smallest allowance that permits a duty.
    pub fn for_duty(self, duty: f64, awake_watts: f64) -> Allowance {
        self.within(awake_watts + self.watts * (duty + (1.0 - duty) * self.burst()), awake_watts)
    }

    /// The largest allowance within `room` watts, of which `awake_watts` go to keep the host awake.
    pub fn within(self, room: f64, awake_watts: f64) -> Allowance {
        let share = (room - awake_watts) / self.watts;
        if share >= 1.0 - ROUNDING {
            return Allowance { duty: 1.0, watts: self.watts + awake_watts, awake_watts };
        }
        let burst = self.burst();
        if share <= burst {
            return Allowance::default();
        }
        Allowance { duty: (share - burst) / (1.0 - burst), watts: room, awake_watts }
    }
}

/// A device that some job wants.
#[derive(Clone, Copy)]
pub(super) struct Consumer {
    pub unit: Unit,
    pub site: Option<SiteId>,
    pub throttle: Throttle,
    /// Whether its launches are known to be short, so that it can keep to a partial duty.
    pub has_short_launches: bool,
}

/// Each consumer's allowance, out of the `free` part of the `whole` caps.
pub(super) fn allocate(consumers: &[Consumer], free: &Room, whole: &Room) -> Vec<Allowance> {
    let order = by_efficiency(&consumers.iter().map(|consumer| consumer.unit).collect::<Vec<_>>());
    let mut room = free.clone();
    let mut awake = BTreeSet::new();
    let mut allowances = vec![Allowance::default(); consumers.len()];
    for pass in [Pass::Safe, Pass::LongLaunches, Pass::LastResort] {
        for &(at, _) in &order {
            let Consumer { unit, site, throttle, has_short_launches } = consumers[at];
            let left = room.left(site);
            let cap = whole.left(site);
            if allowances[at].duty > 0.0 || left <= ROUNDING {
                continue;
            }
            let awake_watts = if awake.contains(&unit.id.host) { 0.0 } else { unit.awake_watts };
            let mut allowance = throttle.within(left, awake_watts);
            if allowance.duty < 1.0 {
                allowance.duty = throttle.within(left - HEADROOM * cap, awake_watts).duty;
            }
            let is_taken = match pass {
                Pass::Safe => allowance.duty >= if has_short_launches { LEAST_DUTY } else { 1.0 },
                Pass::LongLaunches => allowance.duty >= LEAST_DUTY && left > UNUSED * cap,
                Pass::LastResort => {
                    // The cap is too low for even one launch in a window, and holds only over a longer time.
                    allowance = Throttle { launch: 0.0, ..throttle }.within(left, awake_watts);
                    allowance.duty > 0.0 && left >= cap
                }
            };
            if is_taken {
                room.take(site, allowance.watts);
                awake.extend((awake_watts > 0.0).then_some(unit.id.host));
                allowances[at] = allowance;
            }
        }
    }
    allowances
}

/// The passes over the consumers, in order.
#[derive(Clone, Copy)]
enum Pass {
    /// Full duties, and partial ones for devices with short launches.
    Safe,
    /// Partial duties for other devices, if much of a cap is still unused.
    LongLaunches,
    /// Any duty at all, under a cap that no device has got any of.
    LastResort,
}
