//! The keyboard and the mouse.

use std::convert::Infallible;
use std::time::Duration;

use idlegrid_system::Sense;

use super::pause_reason::Input;
use super::sensor_reader::Probe;
use super::{IdleMonitor, PATIENCE};
use crate::limits::When;

/// How often it looks while there is work to stop, and otherwise.
const WORKING: Duration = Duration::from_millis(50);
const WAITING: Duration = Duration::from_secs(5);
/// And when input has no say.
const UNHEEDED: Duration = Duration::from_secs(60);

pub async fn watch(idle_monitor: &IdleMonitor, senses: Vec<Sense<Duration>>) -> Infallible {
    let mut probes: Vec<_> = senses.into_iter().map(|sense| Probe::new(sense, PATIENCE)).collect();
    loop {
        let is_working = idle_monitor.is_working();
        let limits = idle_monitor.limits.borrow().clone();
        let input = read(&mut probes).await;
        let (working, waiting) = match input {
            _ if limits.when != When::Idle || probes.is_empty() => (UNHEEDED, UNHEEDED),
            Input::Seen { idle, .. } if idle < limits.idle_after.0 => {
                (WORKING, (limits.idle_after.0 - idle).clamp(WORKING, WAITING))
            }
            _ => (WORKING, WAITING),
        };
        idle_monitor.facts.send_modify(|facts| facts.input = Some(input));
        idle_monitor.rest((is_working, &limits), working, waiting).await;
    }
}

/// The word of the first source that has one, which is asked first from then on.
async fn read(probes: &mut [Probe<Duration>]) -> Input {
    let mut failures = Vec::new();
    for at in 0..probes.len() {
        match probes[at].read().await {
            Ok(idle) => {
                probes.rotate_left(at);
                return Input::Seen { idle, source: probes[0].name };
            }
            Err(why) => failures.push(why),
        }
    }
    if failures.is_empty() { Input::NoDesktop } else { Input::Unknown(failures.join("; ")) }
}
