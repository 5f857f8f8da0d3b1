//! Watches the PC, and says whether it is available for work.
//!
//! Three loops sense at their own paces, so that a slow or silent sense holds up no other: `input`, which
//! must notice a move of the mouse at once; `surroundings`; and `rivals`, which is dear. All are slow while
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
use self::pause_reason::{Facts, Input};
pub use self::sensor_reader::Probe;
use crate::limits::When;
use crate::{Activity, Limits, until};

/// How long a sense may take. Longer, and the volunteer would notice.
const PATIENCE: Duration = Duration::from_secs(1);
const MOMENT: Duration = Duration::from_millis(30);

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

/// What the volunteer has asked for, beside the limits.
#[derive(Clone, Default, PartialEq)]
pub struct Wishes {
    pub pause: Option<Pause>,
    /// Why the file of limits cannot be used.
    pub bad_limits: Option<String>,
}

/// What the idle monitor has found.
#[derive(Clone, Default)]
pub struct Finding {
    pub holds: Vec<PauseReason>,
    /// What tells it of input.
    pub source: Option<&'static str>,
    /// What cannot be sensed or done.
    pub notes: Vec<String>,
}

/// What the loops share.
pub struct IdleMonitor {
    limits: watch::Receiver<Limits>,
    wishes: watch::Receiver<Wishes>,
    activity: watch::Receiver<Activity>,
    facts: watch::Sender<Facts>,
    availability: watch::Sender<Availability>,
    /// Somebody wants to know how things stand now.
    asked: Notify,
}

impl IdleMonitor {
    pub fn new(
        limits: watch::Receiver<Limits>,
        wishes: watch::Receiver<Wishes>,
        activity: watch::Receiver<Activity>,
    ) -> Self {
        Self {
            limits,
            wishes,
            activity,
            facts: Default::default(),
            availability: Default::default(),
            asked: Notify::new(),
        }
    }

    pub fn availability(&self) -> watch::Receiver<Availability> {
        self.availability.subscribe()
    }

    pub fn finding(&self) -> Finding {
        let facts = self.facts.borrow().clone();
        let wishes = self.wishes.borrow().clone();
        let paused = wishes.pause.and_then(Pause::hold);
        let wished = paused.into_iter().chain(wishes.bad_limits.map(PauseReason::BadLimits));
        let holds = wished.chain(facts.holds(&self.limits.borrow())).collect();
        let source = match facts.input {
            _ if self.limits.borrow().when != When::Idle => None,
            Some(Input::Seen { source, .. }) => Some(source),
            Some(Input::NoDesktop) => Some("the CPU's load, as there is no desktop"),
            _ => None,
        };
        let notes = facts
            .surroundings
            .map(|around| around.notes)
            .into_iter()
            .chain(facts.rivals.map(|rivals| rivals.notes));
        Finding { holds, source, notes: notes.flatten().collect() }
    }

    /// Has the loops look again, and gives them a moment for it.
    pub async fn refresh(&self) {
        self.asked.notify_waiters();
        sleep(MOMENT).await;
    }

    /// Returns once every sense has been read.
    pub async fn first_look(&self) {
        until(&self.facts.subscribe(), |facts| {
            facts.holds(&self.limits.borrow()) != [PauseReason::Starting]
        })
        .await;
    }

    pub async fn watch(&self) -> Infallible {
        let idlegrid_system::Senses {
            input,
            screen,
            logins,
            on_battery,
            metered,
            gpu,
            gpu_temperature,
        } = idlegrid_system::senses();
        tokio::select! {
            never = input::watch(self, input) => never,
            never = system_state::Watcher::new(screen, logins, on_battery, metered).watch(self) => never,
            never = contention::Watcher::new(gpu, gpu_temperature).watch(self) => never,
            never = self.judge() => never,
        }
    }

    async fn judge(&self) -> Infallible {
        let mut facts = self.facts.subscribe();
        let mut wishes = self.wishes.clone();
        let mut logged = Some("starting");
        loop {
            let holds = self.finding().holds;
            let starved = self.facts.borrow().surroundings.as_ref().map(|around| around.starved);
            let now = Availability {
                is_available: holds.is_empty(),
                rest: holds.first().and_then(PauseReason::rest),
                starved: starved.unwrap_or_default(),
            };
            self.availability
                .send_if_modified(|availability| std::mem::replace(availability, now) != now);
            let reason = holds.first().map(PauseReason::reason);
            if std::mem::replace(&mut logged, reason) != reason {
                match holds.first() {
                    Some(hold) => tracing::info!("stepping aside: {hold}"),
                    None => tracing::info!("free to work"),
                }
            }
            // A pause runs out between readings.
            let left = holds
                .iter()
                .find_map(|hold| if let PauseReason::Paused(left) = hold { *left } else { None });
            tokio::select! {
                Ok(()) = facts.changed() => {}
                Ok(()) = wishes.changed() => {}
                () = sleep(left.unwrap_or(Duration::MAX)) => {}
            }
        }
    }

    fn is_working(&self) -> bool {
        self.activity.borrow().is_working()
    }

    /// Rests for `working` if there was work at the last reading, and else for `waiting` or until there is.
    /// Limits other than the `known` end it too, and so does being asked.
    async fn rest(
        &self,
        (was_working, known): (bool, &Limits),
        working: Duration,
        waiting: Duration,
    ) {
        tokio::select! {
            () = sleep(if was_working { working } else { waiting }) => {}
            () = until(&self.activity, Activity::is_working), if !was_working => {}
            () = self.asked.notified(), if !was_working => {}
            () = until(&self.limits, |limits| limits != known) => {}
        }
    }
}
