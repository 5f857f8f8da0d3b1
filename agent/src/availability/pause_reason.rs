//! The reasons not to work, and the pure function that says which of them apply.

use std::fmt;
use std::time::Duration;

use idlegrid_common::protocol::Rest;
use idlegrid_system::{Logins, Screen};

use idlegrid_limits::{Limits, Span, When};

/// Behind a lock screen, input need have stopped for only this long.
const LOCKED_DELAY: Duration = Duration::from_secs(5);

/// The latest readings of the three polling loops. Each is `None` until its loop has run.
#[derive(Clone, Default)]
pub struct Readings {
    pub input: Option<Input>,
    pub system_state: Option<SystemState>,
    pub contention: Option<Contention>,
}

#[derive(Clone)]
pub enum Input {
    /// This process is outside any desktop.
    NoDesktop,
    Seen {
        idle: Duration,
        source: &'static str,
    },
    /// Why each source failed.
    Unknown(String),
}

#[derive(Clone, Default)]
pub struct SystemState {
    pub is_within_hours: bool,
    pub on_battery: bool,
    pub is_metered: bool,
    pub screen: Screen,
    /// `None` if the sensor has never answered.
    pub logins: Option<Logins>,
    /// Whether other programs want the CPU, or did a moment ago.
    pub is_cpu_wanted: bool,
    pub starved: Duration,
    /// Sensors that fail, and requests that the system refuses.
    pub notes: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Contention {
    /// A running program that `pause_for` lists.
    pub program: Option<String>,
    /// The temperature, while it is too high.
    pub heat: Option<f32>,
    pub is_gpu_wanted: bool,
    pub notes: Vec<String>,
}

/// A reason not to work.
#[derive(Clone, Debug, PartialEq)]
pub enum PauseReason {
    /// The volunteer has paused the agent. It has the time left, if the pause ends by itself.
    Paused(Option<Duration>),
    BadLimits(String),
    Starting,
    NoDevice,
    /// Somebody has used the PC. It has the time until the PC is idle, if there is no more input.
    Input(Duration),
    Unknown(String),
    UnseenDesktop,
    OtherUser,
    LoggedIn,
    FullScreen,
    Battery,
    Metered,
    Hours,
    Program(String),
    Heat(f32),
    CpuLoad,
    GpuLoad,
}

impl Readings {
    /// The reasons not to work that follow from these readings and the limits.
    pub fn pause_reasons(&self, limits: &Limits) -> Vec<PauseReason> {
        let (Some(input), Some(system), Some(contention)) =
            (&self.input, &self.system_state, &self.contention)
        else {
            return vec![PauseReason::Starting];
        };
        let gives_way = limits.when != When::Always;
        let others = [
            match system.logins {
                _ if limits.when != When::LoggedOut => None,
                Some(logins) => logins.anyone.then_some(PauseReason::LoggedIn),
                None => Some(unknown_logins()),
            },
            (system.on_battery && !limits.on_battery).then_some(PauseReason::Battery),
            (system.is_metered && !limits.on_metered).then_some(PauseReason::Metered),
            (!system.is_within_hours).then_some(PauseReason::Hours),
            contention.program.clone().map(PauseReason::Program),
            contention.heat.map(PauseReason::Heat),
            (gives_way && system.is_cpu_wanted).then_some(PauseReason::CpuLoad),
            (gives_way && contention.is_gpu_wanted).then_some(PauseReason::GpuLoad),
        ];
        let presence_reason = (limits.when == When::Idle)
            .then(|| presence_reason(input, system, limits.idle_after.0))
            .flatten();
        presence_reason.into_iter().chain(others.into_iter().flatten()).collect()
    }
}

fn unknown_logins() -> PauseReason {
    PauseReason::Unknown("nothing says who is logged in".into())
}

/// The reason to think that somebody is at the PC, if there is one.
fn presence_reason(
    input: &Input,
    system: &SystemState,
    idle_after: Duration,
) -> Option<PauseReason> {
    let logins = system.logins.unwrap_or_default();
    let is_locked = system.screen.is_locked || logins.is_locked;
    let delay = if is_locked { idle_after.min(LOCKED_DELAY) } else { idle_after };
    match input {
        _ if logins.other_desktop => Some(PauseReason::OtherUser),
        // A lock screen is full-screen too, and does not count.
        _ if system.screen.is_watched && !is_locked => Some(PauseReason::FullScreen),
        Input::Seen { idle, .. } if *idle < delay => Some(PauseReason::Input(delay - *idle)),
        Input::Unknown(why) if !is_locked => Some(PauseReason::Unknown(why.clone())),
        Input::NoDesktop if system.logins.is_none() => Some(unknown_logins()),
        Input::NoDesktop if logins.own_desktop => Some(PauseReason::UnseenDesktop),
        _ => None,
    }
}

impl PauseReason {
    /// The coarser reason that the server is told, which says nothing of what the PC is used for.
    pub fn rest(&self) -> Option<Rest> {
        Some(match self {
            Self::Starting => return None,
            Self::Paused(_) => Rest::Paused,
            Self::Battery => Rest::Battery,
            Self::Metered => Rest::Metered,
            Self::Hours => Rest::Hours,
            Self::Heat(_) => Rest::Heat,
            Self::BadLimits(_) | Self::NoDevice | Self::Unknown(_) | Self::UnseenDesktop => {
                Rest::Other
            }
            Self::Input(_)
            | Self::OtherUser
            | Self::LoggedIn
            | Self::FullScreen
            | Self::Program(_)
            | Self::CpuLoad
            | Self::GpuLoad => Rest::InUse,
        })
    }

    /// Its name in JSON output.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Paused(_) => "paused",
            Self::BadLimits(_) => "bad_limits",
            Self::Starting => "starting",
            Self::NoDevice => "no_device",
            Self::Input(_) => "input",
            Self::Unknown(_) | Self::UnseenDesktop => "unknown",
            Self::OtherUser => "other_user",
            Self::LoggedIn => "logged_in",
            Self::FullScreen => "full_screen",
            Self::Battery => "battery",
            Self::Metered => "metered",
            Self::Hours => "hours",
            Self::Program(_) => "program",
            Self::Heat(_) => "temperature",
            Self::CpuLoad => "cpu_load",
            Self::GpuLoad => "gpu_load",
        }
    }
}

impl fmt::Display for PauseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ADVICE: &str =
            "Run `idlegrid-agent start` in a terminal on the desktop, or set `when` to \"always\"";
        match self {
            Self::Paused(None) => f.write_str("you paused it, until you resume it"),
            Self::Paused(Some(left)) => write!(f, "you paused it, for another {}", Span(*left)),
            Self::BadLimits(why) => write!(f, "its limits cannot be read: {why}"),
            Self::Starting => f.write_str("it is finding out whether the PC is in use"),
            Self::Input(left) => {
                write!(f, "the PC is in use, and will be idle after another {}", Span(*left))
            }
            Self::Unknown(why) => {
                write!(f, "it cannot tell whether the PC is in use ({why}). {ADVICE}")
            }
            Self::UnseenDesktop => write!(
                f,
                "it was started outside your desktop, and cannot tell whether that is in use. {ADVICE}"
            ),
            Self::NoDevice => f.write_str("it has no device to lend; see `devices`"),
            Self::OtherUser => f.write_str("another user is at the PC"),
            Self::LoggedIn => f.write_str("somebody is logged in"),
            Self::FullScreen => f.write_str("a film, a game or another program has the screen"),
            Self::Battery => f.write_str("the PC is on its battery"),
            Self::Metered => f.write_str("the connection is metered"),
            Self::Hours => f.write_str("it is outside its hours"),
            Self::Program(name) => write!(f, "{name} is running"),
            Self::Heat(degrees) => write!(f, "the PC is at {degrees:.0} °C"),
            Self::CpuLoad => f.write_str("other programs are using the CPU"),
            Self::GpuLoad => f.write_str("other programs are using the GPU"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reasons(when: When, input: &Input, change: impl Fn(&mut SystemState)) -> Vec<&'static str> {
        let mut system = SystemState {
            is_within_hours: true,
            logins: Some(Logins::default()),
            ..SystemState::default()
        };
        change(&mut system);
        let readings = Readings {
            input: Some(input.clone()),
            system_state: Some(system),
            contention: Some(Contention::default()),
        };
        readings
            .pause_reasons(&Limits { when, ..Limits::default() })
            .iter()
            .map(PauseReason::name)
            .collect()
    }

    fn seen(seconds: u64) -> Input {
        Input::Seen { idle: Duration::from_secs(seconds), source: "" }
    }

    #[test]
    fn a_locked_screen_is_idle_at_once_but_not_while_the_password_is_typed() {
        let locked =
            |system: &mut SystemState| system.screen = Screen { is_locked: true, is_watched: true };
        assert_eq!(reasons(When::Idle, &seen(6), |_| {}), ["input"]);
        assert!(reasons(When::Idle, &seen(6), locked).is_empty());
        assert_eq!(reasons(When::Idle, &seen(1), locked), ["input"]);
    }

    #[test]
    fn unknown_is_not_idle_and_a_pc_with_no_desktop_goes_by_load() {
        assert_eq!(Readings::default().pause_reasons(&Limits::default()), [PauseReason::Starting]);
        for when in [When::Idle, When::LoggedOut] {
            assert_eq!(
                reasons(when, &Input::NoDesktop, |system| system.logins = None),
                ["unknown"]
            );
        }
        assert_eq!(reasons(When::Idle, &Input::Unknown(String::new()), |_| {}), ["unknown"]);
        assert_eq!(
            reasons(When::Idle, &Input::NoDesktop, |system| system
                .logins
                .as_mut()
                .unwrap()
                .own_desktop = true),
            ["unknown"]
        );
        assert!(
            reasons(When::Idle, &Input::NoDesktop, |system| system
                .logins
                .as_mut()
                .unwrap()
                .anyone = true)
            .is_empty()
        );
        assert_eq!(
            reasons(When::Idle, &Input::NoDesktop, |system| system.is_cpu_wanted = true),
            ["cpu_load"]
        );
    }

    #[test]
    fn always_ignores_people_and_load_but_not_the_battery() {
        let all = |system: &mut SystemState| {
            system.is_cpu_wanted = true;
            system.on_battery = true;
            system.logins.as_mut().unwrap().anyone = true;
        };
        assert_eq!(reasons(When::Always, &seen(0), all), ["battery"]);
        assert_eq!(reasons(When::LoggedOut, &seen(0), all), ["logged_in", "battery", "cpu_load"]);
    }
}
