//! The screen, logins, power, the connection, the hour and the CPU's load; and keeping the PC awake.

use std::convert::Infallible;
use std::time::Duration;

use idlegrid_system::{Awake, Logins, Screen, Sense};
use tokio::time::sleep;

use super::load::{CpuLoad, Pressure};
use super::pause_reason::Surroundings;
use super::sensor_reader::Probe;
use super::{IdleMonitor, PATIENCE, load};
use crate::limits::{Limits, When};

/// How often it looks while there is work to stop, and otherwise.
const WORKING: Duration = Duration::from_secs(1);
const WAITING: Duration = Duration::from_secs(15);
/// The system's count of CPU time is too coarse for a shorter span.
const LEAST_SPAN: Duration = Duration::from_millis(250);
const FIRST_TRIES: u32 = 8;

pub struct Watcher {
    /// Each with whether it last saw a film.
    screen: Vec<(Probe<Screen>, bool)>,
    logins: Probe<Logins>,
    on_battery: Probe<bool>,
    metered: Probe<bool>,
    cpu: Probe<Option<CpuLoad>>,
    pressure: Pressure,
    starved: Duration,
    stay_awake: Probe<Awake>,
    /// Asked for once in each stretch of work.
    awake: Option<Result<Awake, String>>,
}

impl Watcher {
    pub fn new(
        screen: Vec<Sense<Screen>>,
        logins: Sense<Logins>,
        on_battery: Sense<bool>,
        metered: Sense<bool>,
    ) -> Self {
        Self {
            screen: screen.into_iter().map(|sense| (Probe::new(sense, PATIENCE), false)).collect(),
            logins: Probe::new(logins, PATIENCE),
            on_battery: Probe::new(on_battery, PATIENCE),
            metered: Probe::new(metered, PATIENCE),
            cpu: Probe::new(load::cpu(), PATIENCE),
            pressure: Pressure::default(),
            starved: Duration::ZERO,
            stay_awake: Probe::new(
                Sense::new("keeping the PC awake", idlegrid_system::stay_awake),
                PATIENCE,
            ),
            awake: None,
        }
    }

    pub async fn watch(mut self, idle_monitor: &IdleMonitor) -> Infallible {
        if idle_monitor.limits.borrow().when != When::Always {
            let most = idle_monitor.limits.borrow().others_cpu.share();
            self.pressure = Pressure::starting(self.first_load().await > most);
        }
        let mut last = Surroundings::default();
        loop {
            let is_working = idle_monitor.is_working();
            let limits = idle_monitor.limits.borrow().clone();
            let is_needed = is_working || idle_monitor.activity.borrow().stands_by();
            last = self.read(&limits, is_needed, last).await;
            idle_monitor.facts.send_modify(|facts| facts.surroundings = Some(last.clone()));
            sleep(LEAST_SPAN).await;
            let waiting = self.pressure.least_left().unwrap_or(WAITING).clamp(WORKING, WAITING);
            idle_monitor
                .rest((is_working, &limits), WORKING - LEAST_SPAN, waiting - LEAST_SPAN)
                .await;
        }
    }

    /// The children that try the drivers spoil readings for a while.
    async fn first_load(&mut self) -> f32 {
        for _ in 0..FIRST_TRIES {
            let reading = self.cpu.read().await;
            sleep(LEAST_SPAN).await;
            if let Ok(Some(load)) = reading {
                return load.others;
            }
        }
        0.0
    }

    /// Where a sense fails, what it `last` said stands.
    async fn read(&mut self, limits: &Limits, is_needed: bool, last: Surroundings) -> Surroundings {
        let mut screen = Screen::default();
        let mut logins = last.logins;
        let mut notes = Vec::new();
        let mut or = |reading: Result<bool, String>, last| {
            reading.map_err(|why| notes.push(why)).unwrap_or(last)
        };
        let on_battery = or(self.on_battery.read().await, last.on_battery);
        // Many PCs have nothing that could say.
        let is_metered = !limits.on_metered && self.metered.read().await.unwrap_or(last.is_metered);
        if limits.when != When::Always {
            logins = self.logins.read().await.map_err(|why| notes.push(why)).ok().or(logins);
        }
        for (probe, was_watched) in self.screen.iter_mut().filter(|_| limits.when == When::Idle) {
            let unsure = Screen { is_locked: false, is_watched: *was_watched };
            let Screen { is_locked, is_watched } = probe.read().await.unwrap_or(unsure);
            *was_watched = is_watched;
            screen = Screen {
                is_locked: screen.is_locked || is_locked,
                is_watched: screen.is_watched || is_watched,
            };
        }
        match self.cpu.read().await {
            Ok(Some(CpuLoad { span, others, starved })) => {
                self.pressure.take(others > limits.others_cpu.share(), span);
                self.starved += starved;
            }
            Ok(None) => {}
            Err(why) => notes.push(why),
        }
        if !(limits.keep_awake && is_needed && !on_battery) {
            self.awake = None;
        } else if self.awake.is_none() {
            self.awake = Some(self.stay_awake.read().await);
        }
        notes.extend(self.awake.as_ref().and_then(|awake| awake.as_ref().err().cloned()));
        let is_within_hours = limits.hours.is_always()
            || limits.hours.contains(jiff::ZonedDateTime::now().datetime());
        let is_cpu_wanted = self.pressure.is_on;
        let starved = self.starved;
        Surroundings {
            is_within_hours,
            on_battery,
            is_metered,
            screen,
            logins,
            is_cpu_wanted,
            starved,
            notes,
        }
    }
}
