//! Maps the caps onto devices: the most efficient get all that they draw, and one at each level the rest.

use std::collections::BTreeSet;

use idlegrid_common::SiteId;
use idlegrid_common::protocol::WINDOW;

use super::caps::Room;
use super::model::{Unit, in_order};

/// A device is not worth loading for less of its time than this, unless no other works.
pub(super) const LEAST_DUTY: f64 = 0.02;
/// A device whose launches may be long gets a part only if this share of a cap would go unused.
const UNUSED: f64 = 0.1;
/// A device that gets a part leaves this share of the cap, for a launch that is longer than any yet.
const HEADROOM: f64 = 1e-3;
const ROUNDING: f64 = 1e-9;

/// What a device may use.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Allowance {
    /// The share of its time.
    pub duty: f64,
    /// What that is counted as, with its host's staying awake if it pays for that.
    pub watts: f64,
    pub awake_watts: f64,
}

/// How a device can be held back.
#[derive(Clone, Copy)]
pub(super) struct Throttle {
    pub watts: f64,
    /// The seconds of its longest launch; `None` if its agent follows no duty.
    pub launch: Option<f64>,
}

impl Throttle {
    /// A window can hold one launch more than its share of them.
    fn burst(self) -> f64 {
        self.launch.map_or(1.0, |launch| (launch / WINDOW.as_secs_f64()).min(1.0))
    }

    /// The least that a duty needs.
    pub fn for_duty(self, duty: f64, awake_watts: f64) -> Allowance {
        self.within(awake_watts + self.watts * (duty + (1.0 - duty) * self.burst()), awake_watts)
    }

    /// The most that fits into so many watts, of which it pays `awake_watts` for its host.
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
pub(super) struct Seat {
    pub unit: Unit,
    pub site: Option<SiteId>,
    pub throttle: Throttle,
    /// Whether its launches are known to be short, so that it can keep to a part of its time.
    pub is_sure: bool,
}

/// Each seat's allowance, out of what is `free` of the `whole` caps.
pub(super) fn grant(seats: &[Seat], free: &Room, whole: &Room) -> Vec<Allowance> {
    let order = in_order(&seats.iter().map(|seat| seat.unit).collect::<Vec<_>>());
    let mut room = free.clone();
    let mut awake = BTreeSet::new();
    let mut allowances = vec![Allowance::default(); seats.len()];
    for pass in [Pass::Sure, Pass::Unsure, Pass::Any] {
        for &(at, _) in &order {
            let Seat { unit, site, throttle, is_sure } = seats[at];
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
                Pass::Sure => allowance.duty >= if is_sure { LEAST_DUTY } else { 1.0 },
                Pass::Unsure => allowance.duty >= LEAST_DUTY && left > UNUSED * cap,
                Pass::Any => {
                    // The cap is too low for even one launch in a window, and holds only over a longer time.
                    let launch = throttle.launch.map(|_| 0.0);
                    allowance = Throttle { launch, ..throttle }.within(left, awake_watts);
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

#[derive(Clone, Copy)]
enum Pass {
    Sure,
    Unsure,
    Any,
}
