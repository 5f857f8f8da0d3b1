//! The power that each device draws: the volunteer's figure, or else a sensor's, or else an
//! estimate.

mod estimator;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use idlegrid_common::protocol::{Draw, Source};
use idlegrid_kernels::DeviceKind;
use idlegrid_system::watts::{self, NVIDIA, Part};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use self::estimator::PowerEstimator;
use crate::availability::SensorReader;
use crate::{Activity, Hardware, Limits, until};

/// How often the sensors are read while there is work, and how long they may take.
const READ_EVERY: Duration = Duration::from_secs(3);
/// An estimate for a PC that is awake and idle.
const IDLE_WATTS: f64 = 40.0;
const INTEL: u32 = 0x8086;
const AMD: u32 = 0x1002;

/// Measures the power of the lent devices, which it knows by their index.
#[derive(Default)]
pub struct PowerMeter(Mutex<State>);

#[derive(Default)]
struct State {
    devices: Vec<Metered>,
    /// What the whole PC was measured to draw idle.
    idle: Option<f64>,
}

struct Metered {
    kind: DeviceKind,
    bus: Option<u32>,
    guess: f64,
    estimator: PowerEstimator,
    /// The time that it has computed since the last reading.
    busy: Duration,
}

/// Estimates the watts that a device adds, from typical figures for desktop parts. A card's memory
/// roughly shows its class.
fn guess(hardware: &Hardware) -> f64 {
    let device = &hardware.description;
    match device.kind {
        DeviceKind::Cpu => 15.0 + 12.0 * (hardware.threads() as f64).powf(0.7),
        DeviceKind::Gpu { vendor }
            if [NVIDIA, AMD].contains(&vendor)
                || (vendor == INTEL && device.name.contains("Arc")) =>
        {
            (40.0 + 14.0 * device.memory as f64 / f64::from(1 << 30)).min(400.0)
        }
        DeviceKind::Gpu { .. } => 20.0,
    }
}

impl PowerMeter {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts measuring these devices, in place of any earlier ones.
    pub fn lend(&self, devices: &[Hardware]) {
        let metered = |hardware: &Hardware| Metered {
            kind: hardware.description.kind,
            bus: hardware.description.bus,
            guess: guess(hardware),
            estimator: PowerEstimator::default(),
            busy: Duration::ZERO,
        };
        self.state().devices = devices.iter().map(metered).collect();
    }

    pub fn on_launch(&self, index: usize, busy: Duration) {
        if let Some(device) = self.state().devices.get_mut(index) {
            device.busy += busy;
        }
    }

    pub fn draw(&self, index: usize, hardware: &Hardware, limits: &Limits) -> Draw {
        let state = self.state();
        let known = |declared: Option<f64>, measured: Option<f64>, guess| {
            let declared = declared.map(|watts| (watts, Source::Declared));
            declared
                .or(measured.map(|watts| (watts, Source::Measured)))
                .unwrap_or((guess, Source::Estimated))
        };
        let measured = state.devices.get(index).and_then(|device| device.estimator.extra);
        let (watts, source) = known(limits.watts.of(hardware.label), measured, guess(hardware));
        let (idle, awake_source) = known(limits.watts.idle(), state.idle, IDLE_WATTS);
        let watts = watts * f64::from(limits.shares.of(hardware.label).0) / 100.0;
        Draw {
            watts,
            source,
            awake_watts: if limits.keep_awake { idle } else { 0.0 },
            awake_source,
        }
    }

    /// Reads the sensors while there is work, and for an idle baseline before and after. While the
    /// agent waits for work, nothing is read.
    pub async fn run(&self, publisher: &watch::Sender<Activity>) -> Infallible {
        let is_nvidia = |device: &Metered| device.kind == DeviceKind::Gpu { vendor: NVIDIA };
        let has_nvidia = self.state().devices.iter().any(is_nvidia);
        let mut reader = SensorReader::new(watts::sensors(has_nvidia), READ_EVERY);
        let activity = publisher.subscribe();
        loop {
            // An energy counter gives a power only from its second reading.
            let mut since = None;
            let mut leases = activity.borrow().leases;
            let mut was_working = activity.borrow().is_working();
            loop {
                let reading = reader.read().await.unwrap_or_default();
                let is_working = activity.borrow().is_working();
                let granted = activity.borrow().leases;
                // A lease that came and went between two readings is work too.
                let is_idle = !was_working && !is_working && leases == granted;
                was_working = is_working;
                leases = granted;
                let span = since.replace(Instant::now()).map(|since| since.elapsed());
                self.state().take(&reading.parts, span, is_idle);
                let note = reading.unreadable.map(|file| {
                    format!(
                        "the CPU's power is not measured, as this user may not read {}",
                        file.display()
                    )
                });
                publisher.send_if_modified(|it| {
                    std::mem::replace(&mut it.sensor_note, note.clone()) != note
                });
                if is_idle && span.is_some() {
                    break;
                }
                sleep(READ_EVERY).await;
            }
            until(&activity, Activity::is_working).await;
        }
    }
}

impl State {
    /// The watts of a device's own sensor. If its driver gives no PCI bus, a GPU has a sensor only
    /// if it is its maker's only card.
    fn part_of(&self, device: &Metered, parts: &BTreeMap<Part, f64>) -> Option<f64> {
        let DeviceKind::Gpu { vendor } = device.kind else { return parts.get(&Part::Cpu).copied() };
        let mut cards = parts.iter().filter(|(part, _)| {
            matches!(part, Part::Gpu { vendor: maker, bus } if *maker == vendor && device.bus.is_none_or(|own| own == *bus))
        });
        let is_plain = device.bus.is_some()
            || self.devices.iter().filter(|it| it.kind == device.kind).count() == 1;
        cards.next().filter(|_| is_plain && cards.next().is_none()).map(|(_, watts)| *watts)
    }

    fn take(&mut self, parts: &BTreeMap<Part, f64>, span: Option<Duration>, is_idle: bool) {
        let whole = parts.get(&Part::Whole).copied().filter(|_| span.is_some());
        if let Some(watts) = whole.filter(|_| is_idle) {
            self.idle = Some(self.idle.map_or(watts, |idle| idle.min(watts)));
        }
        // What the battery supplies above the idle draw is divided among the devices, by their
        // estimates and their busy time.
        let weight = |device: &Metered| device.guess * device.busy.as_secs_f64();
        let weights: f64 = self.devices.iter().map(weight).sum();
        let beyond = whole.zip(self.idle).map(|(whole, idle)| (whole - idle).max(0.0));
        for at in 0..self.devices.len() {
            let own = self.part_of(&self.devices[at], parts);
            let device = &mut self.devices[at];
            let shared = beyond
                .map(|watts| if weights > 0.0 { watts * weight(device) / weights } else { 0.0 });
            let busy = std::mem::take(&mut device.busy);
            match own.or(shared).filter(|watts| watts.is_finite()).zip(span) {
                Some((watts, _)) if is_idle => device.estimator.on_idle(watts),
                Some((watts, span)) => device.estimator.on_work(watts, span, busy),
                None => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPAN: Duration = Duration::from_secs(4);

    /// The watts that each device adds, after one reading while idle and one while all computed.
    fn extras(
        devices: &[(DeviceKind, Option<u32>, f64)],
        readings: &[(Part, f64, f64)],
    ) -> Vec<Option<f64>> {
        let metered = |&(kind, bus, guess): &_| Metered {
            kind,
            bus,
            guess,
            estimator: PowerEstimator::default(),
            busy: Duration::ZERO,
        };
        let mut state = State { devices: devices.iter().map(metered).collect(), idle: None };
        state.take(&readings.iter().map(|it| (it.0, it.1)).collect(), Some(SPAN), true);
        state.devices.iter_mut().for_each(|device| device.busy = SPAN);
        state.take(&readings.iter().map(|it| (it.0, it.2)).collect(), Some(SPAN), false);
        state.devices.iter().map(|device| device.estimator.extra).collect()
    }

    #[test]
    fn each_device_has_its_own_sensor_and_none_that_could_be_anothers() {
        let [nvidia, amd] = [NVIDIA, AMD].map(|vendor| DeviceKind::Gpu { vendor });
        let card = |vendor, bus, idle, busy| (Part::Gpu { vendor, bus }, idle, busy);
        let readings = [
            (Part::Cpu, 10.0, 70.0),
            card(NVIDIA, 1, 20.0, 220.0),
            card(NVIDIA, 2, 15.0, 115.0),
            card(AMD, 3, 5.0, 9.0),
            card(AMD, 4, 5.0, 99.0),
        ];
        let devices = [
            (DeviceKind::Cpu, None, 1.0),
            (nvidia, Some(2), 1.0),
            (nvidia, Some(1), 1.0),
            (amd, None, 1.0),
        ];
        assert_eq!(extras(&devices, &readings), [Some(60.0), Some(100.0), Some(200.0), None]);
    }

    #[test]
    fn a_battery_measures_the_devices_together() {
        let devices =
            [(DeviceKind::Cpu, None, 30.0), (DeviceKind::Gpu { vendor: INTEL }, None, 10.0)];
        assert_eq!(extras(&devices, &[(Part::Whole, 8.0, 32.0)]), [Some(18.0), Some(6.0)]);
    }
}
