//! Polls the time since the keyboard or the mouse was last used.

use std::convert::Infallible;
use std::time::Duration;

use idlegrid_system::Sensor;

use super::pause_reason::Input;
use super::sensor_reader::SensorReader;
use super::{IdleMonitor, READ_TIMEOUT};
use idlegrid_limits::When;

/// The polling intervals while there is work to interrupt, and while there is none.
const WORKING_INTERVAL: Duration = Duration::from_millis(50);
const WAITING_INTERVAL: Duration = Duration::from_secs(5);
/// The polling interval when the limits ignore input, or there is no desktop.
const UNUSED_INTERVAL: Duration = Duration::from_secs(60);

pub async fn run(idle_monitor: &IdleMonitor, sensors: Vec<Sensor<Duration>>) -> Infallible {
    let mut readers: Vec<_> =
        sensors.into_iter().map(|sensor| SensorReader::new(sensor, READ_TIMEOUT)).collect();
    loop {
        let is_working = idle_monitor.is_working();
        let limits = idle_monitor.limits.borrow().clone();
        let input = read(&mut readers).await;
        let (working, waiting) = match input {
            _ if limits.when != When::Idle || readers.is_empty() => {
                (UNUSED_INTERVAL, UNUSED_INTERVAL)
            }
            Input::Seen { idle, .. } if idle < limits.idle_after.0 => (
                WORKING_INTERVAL,
                (limits.idle_after.0 - idle).clamp(WORKING_INTERVAL, WAITING_INTERVAL),
            ),
            _ => (WORKING_INTERVAL, WAITING_INTERVAL),
        };
        idle_monitor.readings.send_modify(|readings| readings.input = Some(input));
        idle_monitor.wait_for_next_poll((is_working, &limits), working, waiting).await;
    }
}

/// The reading of the first sensor that answers. That sensor is moved to the front, to be asked
/// first next time.
async fn read(readers: &mut [SensorReader<Duration>]) -> Input {
    let mut failures = Vec::new();
    for at in 0..readers.len() {
        match readers[at].read().await {
            Ok(idle) => {
                readers.rotate_left(at);
                return Input::Seen { idle, source: readers[0].name };
            }
            Err(why) => failures.push(why),
        }
    }
    if failures.is_empty() { Input::NoDesktop } else { Input::Unknown(failures.join("; ")) }
}
