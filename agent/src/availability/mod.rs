//! Watches the PC, and says whether it is available for work.
//!
//! Three loops sense at their own paces, so that a slow or silent sense holds up no other: `input`, which
//! must notice a move of the mouse at once; `system_state`; and `contention`, which is dear. All are slow while
//! there is nothing to stop.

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
use crate::limits::When;
use crate::{Activity, Limits, until};

/// How long a sense may take. Longer, and the volunteer would notice.
const READ_TIMEOUT: Duration = Duration::from_secs(1);
const REFRESH_WAIT: Duration = Duration::from_millis(30);

/// How the PC's other uses bear on the agent.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Availability {
    /// Whether it may work.
    pub is_available: bool,
    /// If not, what the server is told.
    pub rest: Option<Rest>,
    /// A clock that runs while other programs leave its kernels no CPU.
    pub starved: Duration,
}

impl Availability {
    /// For an agent that has no idle monitor, and may always work.
    pub(crate) fn always() -> watch::Receiver<Self> {
        watch::channel(Self { is_available: true, ..Self::default() }).1
    }
}

/// What the volunteer has asked for, beside the limits.
#[derive(Clone, Default, PartialEq)]
pub struct ControlState {
    pub pause: Option<Pause>,
    /// Why the file of limits cannot be used.
    pub bad_limits: Option<String>,
}

/// What the idle monitor has found.
#[derive(Clone, Default)]
pub struct Assessment {
    pub pause_reasons: Vec<PauseReason>,
    /// What tells it of input.
    pub source: Option<&'static str>,
    /// What cannot be sensed or done.
    pub notes: Vec<String>,
}

/// What the loops share.
pub struct IdleMonitor {
    limits: watch::Receiver<Limits>,
    control_state: watch::Receiver<ControlState>,
    activity: watch::Receiver<Activity>,
    readings: watch::Sender<Readings>,
    availability: watch::Sender<Availability>,
    /// Somebody wants to know how things stand now.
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
        let wished = paused.into_iter().chain(control_state.bad_limits.map(PauseReason::BadLimits));
        let pause_reasons = wished.chain(readings.pause_reasons(&self.limits.borrow())).collect();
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

    /// Has the loops look again, and gives them a moment for it.
    pub async fn refresh(&self) {
        self.refresh_requested.notify_waiters();
        sleep(REFRESH_WAIT).await;
    }

    /// Returns once every sense has been read.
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
            if std::mem::replace(&mut logged, reason) != reason {
                match pause_reasons.first() {
                    Some(pause_reason) => tracing::info!("stepping aside: {pause_reason}"),
                    None => tracing::info!("free to work"),
                }
            }
            // A pause runs out between readings.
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

    /// Rests for `working` if there was work at the last reading, and else for `waiting` or until there is.
    /// Limits other than the `known` end it too, and so does being asked.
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
