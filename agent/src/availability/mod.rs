//! The idle monitor: it reads the PC's state, and says whether the PC is available for work.
//!
//! Three loops poll at their own rates, so that a slow or hung sensor delays no other. `input` must
//! notice a move of the mouse at once, `system_state` reads what is cheap, and `contention` reads
//! what is costly. All poll slowly while there is no work to interrupt. `pause_reason` turns their
//! readings into a decision.

mod contention;
mod input;
mod load;
mod pause;
mod pause_reason;
mod sensor_reader;
mod system_state;

use std::convert::Infallible;
use std::time::Duration;

use idlegrid_common::protocol::Rest;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

pub use self::pause::Pause;
pub use self::pause_reason::PauseReason;
use self::pause_reason::{Input, Readings};
pub use self::sensor_reader::SensorReader;
use crate::{Activity, Limits, until};
use idlegrid_limits::When;

/// How long a sensor may take to answer. With more, the volunteer would notice the delay.
const READ_TIMEOUT: Duration = Duration::from_secs(1);
const REFRESH_WAIT: Duration = Duration::from_millis(30);

/// What the idle monitor tells the rest of the agent.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Availability {
    /// Whether the agent may work.
    pub is_available: bool,
    /// While the agent may not work, the reason that the server is told.
    pub rest: Option<Rest>,
    /// The total time for which other programs have left the agent's computations no CPU.
    pub starved: Duration,
}

impl Availability {
    /// For an agent that has no idle monitor, and may always work.
    pub(crate) fn always() -> watch::Receiver<Self> {
        watch::channel(Self { is_available: true, ..Self::default() }).1
    }
}

/// The pauses that come from the volunteer's commands and files, and not from sensors.
#[derive(Clone, Default, PartialEq)]
pub struct ControlState {
    pub pause: Option<Pause>,
    /// Why `limits.toml` cannot be used.
    pub bad_limits: Option<String>,
}

/// The idle monitor's conclusions, for the volunteer.
#[derive(Clone, Default)]
pub struct Assessment {
    pub pause_reasons: Vec<PauseReason>,
    /// The sensor by which it knows whether somebody is at the PC.
    pub source: Option<&'static str>,
    /// Sensors that fail, and requests that the system refuses.
    pub notes: Vec<String>,
}

/// Polls the PC's sensors while [`run`](Self::run) is awaited, and publishes an [`Availability`].
pub struct IdleMonitor {
    limits: watch::Receiver<Limits>,
    control_state: watch::Receiver<ControlState>,
    activity: watch::Receiver<Activity>,
    readings: watch::Sender<Readings>,
    availability: watch::Sender<Availability>,
    /// Wakes the polling loops, when fresh readings are wanted.
    refresh_requested: Notify,
}

impl IdleMonitor {
    pub fn new(
        limits: watch::Receiver<Limits>,
        control_state: watch::Receiver<ControlState>,
        activity: watch::Receiver<Activity>,
    ) -> Self {
        Self {
            limits,
            control_state,
            activity,
            readings: Default::default(),
            availability: Default::default(),
            refresh_requested: Notify::new(),
        }
    }

    pub fn availability(&self) -> watch::Receiver<Availability> {
        self.availability.subscribe()
    }

    pub fn assessment(&self) -> Assessment {
        let readings = self.readings.borrow().clone();
        let control_state = self.control_state.borrow().clone();
        let paused = control_state.pause.and_then(Pause::reason);
        let requested =
            paused.into_iter().chain(control_state.bad_limits.map(PauseReason::BadLimits));
        let pause_reasons =
            requested.chain(readings.pause_reasons(&self.limits.borrow())).collect();
        let source = match readings.input {
            _ if self.limits.borrow().when != When::Idle => None,
            Some(Input::Seen { source, .. }) => Some(source),
            Some(Input::NoDesktop) => Some("the CPU's load, as there is no desktop"),
            _ => None,
        };
        let notes = readings
            .system_state
            .map(|system| system.notes)
            .into_iter()
            .chain(readings.contention.map(|contention| contention.notes));
        Assessment { pause_reasons, source, notes: notes.flatten().collect() }
    }

    /// Wakes the polling loops, and waits briefly for their readings.
    pub async fn refresh(&self) {
        self.refresh_requested.notify_waiters();
        sleep(REFRESH_WAIT).await;
    }

    /// Returns once every loop has published its first readings.
    pub async fn wait_for_first_readings(&self) {
        until(&self.readings.subscribe(), |readings| {
            readings.pause_reasons(&self.limits.borrow()) != [PauseReason::Starting]
        })
        .await;
    }

    pub async fn run(&self) -> Infallible {
        let idlegrid_system::Sensors {
            input,
            screen,
            logins,
            on_battery,
            metered,
            gpu,
            gpu_temperature,
        } = idlegrid_system::sensors();
        tokio::select! {
            never = input::run(self, input) => never,
            never = system_state::SystemMonitor::new(screen, logins, on_battery, metered).run(self) => never,
            never = contention::ContentionMonitor::new(gpu, gpu_temperature).run(self) => never,
            never = self.publish_availability() => never,
        }
    }

    async fn publish_availability(&self) -> Infallible {
        let mut readings = self.readings.subscribe();
        let mut control_state = self.control_state.clone();
        let mut logged = Some("starting");
        loop {
            let pause_reasons = self.assessment().pause_reasons;
            let starved = self.readings.borrow().system_state.as_ref().map(|system| system.starved);
            let now = Availability {
                is_available: pause_reasons.is_empty(),
                rest: pause_reasons.first().and_then(PauseReason::rest),
                starved: starved.unwrap_or_default(),
            };
            self.availability
                .send_if_modified(|availability| std::mem::replace(availability, now) != now);
            let reason = pause_reasons.first().map(PauseReason::name);
            if logged != reason {
                logged = reason;
                match pause_reasons.first() {
                    Some(pause_reason) => tracing::info!("stepping aside: {pause_reason}"),
                    None => tracing::info!("free to work"),
                }
            }
            // A timed pause may end before the next reading.
            let left = pause_reasons.iter().find_map(|pause_reason| {
                if let PauseReason::Paused(left) = pause_reason { *left } else { None }
            });
            tokio::select! {
                Ok(()) = readings.changed() => {}
                Ok(()) = control_state.changed() => {}
                () = sleep(left.unwrap_or(Duration::MAX)) => {}
            }
        }
    }

    fn is_working(&self) -> bool {
        self.activity.borrow().is_working()
    }

    /// Waits for a loop's next poll. If there was work at the last poll, that is after `working`.
    /// Otherwise it is after `waiting`, or as soon as work arrives or a refresh is requested.
    /// Limits that differ from `known` also end the wait.
    async fn wait_for_next_poll(
        &self,
        (was_working, known): (bool, &Limits),
        working: Duration,
        waiting: Duration,
    ) {
        tokio::select! {
            () = sleep(if was_working { working } else { waiting }) => {}
            () = until(&self.activity, Activity::is_working), if !was_working => {}
            () = self.refresh_requested.notified(), if !was_working => {}
            () = until(&self.limits, |limits| limits != known) => {}
        }
    }
}
