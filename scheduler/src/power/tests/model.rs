//! The energy model.

use idlegrid_common::{DeviceId, DeviceIndex, HostId, SplitMix64};

use crate::{Unit, least_energy};

fn unit(host: u64, index: u8, rate: f64, watts: f64, awake_watts: f64) -> Unit {
    Unit {
        id: DeviceId { host: HostId(host), index: DeviceIndex(index) },
        rate,
        watts,
        awake_watts,
    }
}

fn least_power(units: &[Unit], rate: f64) -> f64 {
    least_energy(units, &vec![1.0; units.len()], rate)
}

#[test]
fn the_least_power_takes_hosts_by_their_cost_with_staying_awake() {
    let units = [
        unit(3, 0, 20.0, 70.0, 30.0),
        unit(1, 0, 100.0, 160.0, 40.0),
        unit(2, 0, 60.0, 130.0, 50.0),
    ];
    assert_eq!([0.0, 132.0, 999.0].map(|rate| least_power(&units, rate)), [0.0, 296.0, 480.0]);
    assert_eq!(least_energy(&units, &[100.0; 3], 12_000.0), 26_000.0);
    assert_eq!(least_energy(&units, &[100.0, 50.0, 100.0], 12_000.0), 10_000.0 + 18_000.0 + 5000.0);
}

#[test]
fn a_hosts_devices_share_the_cost_of_staying_awake() {
    // The first two together take 3 J for a unit of work, and the first alone 4.
    let units =
        [unit(1, 0, 1.0, 9.0, 30.0), unit(1, 1, 10.0, 10.0, 30.0), unit(1, 2, 10.0, 20.0, 30.0)];
    assert_eq!([5.0, 20.0, 21.0].map(|rate| least_power(&units, rate)), [15.0, 60.0, 69.0]);
}

#[test]
fn the_least_power_is_convex_and_no_schedule_beats_it() {
    let mut random = SplitMix64::new(7);
    for _ in 0..200 {
        let mut draw = || 1.0 + random.pick(100) as f64;
        let awake = [draw(), 0.0, draw()];
        let units: Vec<_> = (0..9)
            .map(|at| unit(at / 3, at as u8, draw(), draw(), awake[at as usize / 3]))
            .collect();
        let full: f64 = units.iter().map(|unit| unit.rate).sum();
        let curve: Vec<_> =
            (0..=20).map(|step| least_power(&units, full * f64::from(step) / 20.0)).collect();
        assert!(curve.array_windows().all(|[a, b, c]| a < b && b - a <= c - b + 1e-9));

        let duties: Vec<_> = units.iter().map(|_| draw() / 100.0).collect();
        let sum = |of: fn(&Unit) -> f64| {
            units.iter().zip(&duties).map(|(it, duty)| of(it) * duty).sum::<f64>()
        };
        let staying = duties
            .chunks(3)
            .zip(awake)
            .map(|(host, watts)| watts * host.iter().copied().fold(0.0, f64::max));
        assert!(
            least_power(&units, sum(|it| it.rate))
                <= sum(|it| it.watts) + staying.sum::<f64>() + 1e-9
        );
    }
}
