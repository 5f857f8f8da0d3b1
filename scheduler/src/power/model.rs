//! The energy model: in which order devices are worth using, and the least energy that some work takes.

use idlegrid_common::DeviceId;

/// A device, as the model sees it.
#[derive(Clone, Copy, Debug)]
pub struct Unit {
    /// Which.
    pub id: DeviceId,
    /// Its work a second, above 0.
    pub rate: f64,
    /// What it adds while it computes.
    pub watts: f64,
    /// What it costs to keep its host awake, which all of the host's devices share.
    pub awake_watts: f64,
}

/// The places of the units, most efficient first, each with the joules that its segment takes for a unit of
/// work. A host's first segment is the run of its best devices that bears the cost of staying awake best, and
/// each other device is one more. A host's units must be next to each other.
pub(crate) fn in_order(units: &[Unit]) -> Vec<(usize, f64)> {
    let mut order: Vec<_> = units.iter().map(|unit| unit.watts / unit.rate).enumerate().collect();
    for host in order.chunk_by_mut(|a, b| units[a.0].id.host == units[b.0].id.host) {
        host.sort_by(|a, b| a.1.total_cmp(&b.1));
        let mut watts = units[host[0].0].awake_watts;
        let mut rate = 0.0;
        let mut best = (0, f64::INFINITY);
        for (count, &(at, _)) in (1..).zip(&*host) {
            (watts, rate) = (watts + units[at].watts, rate + units[at].rate);
            if watts / rate < best.1 {
                best = (count, watts / rate);
            }
        }
        host[..best.0].iter_mut().for_each(|entry| entry.1 = best.1);
    }
    order.sort_by(|a, b| a.1.total_cmp(&b.1));
    order
}

/// The least joules in which the units do `work`, each within its `seconds`; or all that they can, if that is
/// less. With one second each, it is the least power that delivers that rate.
pub fn least_energy(units: &[Unit], seconds: &[f64], mut work: f64) -> f64 {
    let spend = |(at, cost): (usize, f64)| {
        let done = work.min(units[at].rate * seconds[at]);
        work -= done;
        done * cost
    };
    in_order(units).into_iter().map(spend).sum()
}
