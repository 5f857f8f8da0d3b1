//! The energy model: in which order devices are worth using, and the least energy that some work takes.

use idlegrid_common::DeviceId;

/// A device, as the model sees it.
#[derive(Clone, Copy, Debug)]
pub struct Unit {
    /// The device.
    pub id: DeviceId,
    /// Its work a second, above 0.
    pub rate: f64,
    /// The watts that it adds while it computes.
    pub watts: f64,
    /// The watts that it costs to keep its host awake. All of the host's devices share that cost.
    pub awake_watts: f64,
}

/// The indices of the units, most efficient first, each with its joules for a unit of work. A
/// host's units must be next to each other in `units`.
///
/// The cost of keeping a host awake is spread over its best devices: as many of them as gives the
/// lowest joint cost. They all get that joint cost. Each further device gets its own.
pub(super) fn by_efficiency(units: &[Unit]) -> Vec<(usize, f64)> {
    let mut order: Vec<_> = units.iter().map(|unit| unit.watts / unit.rate).enumerate().collect();
    for host in order.chunk_by_mut(|a, b| units[a.0].id.host == units[b.0].id.host) {
        host.sort_by(|a, b| a.1.total_cmp(&b.1));
        let mut watts = units[host[0].0].awake_watts;
        let mut rate = 0.0;
        let mut best = (0, f64::INFINITY);
        for (count, &(at, _)) in (1..).zip(&*host) {
            watts += units[at].watts;
            rate += units[at].rate;
            if watts / rate < best.1 {
                best = (count, watts / rate);
            }
        }
        host[..best.0].iter_mut().for_each(|entry| entry.1 = best.1);
    }
    order.sort_by(|a, b| a.1.total_cmp(&b.1));
    order
}

/// The least joules in which the units do `work`, each within its own `seconds`. If they cannot do
/// it all, it is the joules for as much as they can. With one second each, it is the least power
/// that delivers `work` as a rate.
pub fn least_energy(units: &[Unit], seconds: &[f64], mut work: f64) -> f64 {
    let spend = |(at, cost): (usize, f64)| {
        let done = work.min(units[at].rate * seconds[at]);
        work -= done;
        done * cost
    };
    by_efficiency(units).into_iter().map(spend).sum()
}
