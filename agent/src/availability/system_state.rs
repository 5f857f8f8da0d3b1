//! Polls the screen, logins, the battery, the connection, the hour and the CPU's load. It also
//! keeps the PC awake.

use std::convert::Infallible;
use std::time::Duration;

use idlegrid_system::{KeepAwakeGuard, Logins, Screen, Sensor};
use tokio::time::sleep;

use super::load::{CpuLoad, Debouncer};
use super::pause_reason::SystemState;
use super::sensor_reader::SensorReader;
use super::{IdleMonitor, READ_TIMEOUT, load};
use idlegrid_limits::{Limits, When};

/// The polling intervals while there is work to interrupt, and while there is none.
const WORKING_INTERVAL: Duration = Duration::from_secs(1);
const WAITING_INTERVAL: Duration = Duration::from_secs(15);
/// The system's count of CPU time is too coarse for a shorter span.
const LEAST_SPAN: Duration = Duration::from_millis(250);
const FIRST_TRIES: u32 = 8;

pub struct SystemMonitor {
    /// Each sensor of the screen, with its last value of `is_watched`.
    screen: Vec<(SensorReader<Screen>, bool)>,
    logins: SensorReader<Logins>,
    on_battery: SensorReader<bool>,
    metered: SensorReader<bool>,
    cpu: SensorReader<Option<CpuLoad>>,
    debouncer: Debouncer,
    starved: Duration,
    stay_awake: SensorReader<KeepAwakeGuard>,
    /// The request to keep the PC awake, or why it failed. It is made once for each stretch of
    /// work.
    awake: Option<Result<KeepAwakeGuard, String>>,
}

impl SystemMonitor {
    pub fn new(
        screen: Vec<Sensor<Screen>>,
        logins: Sensor<Logins>,
        on_battery: Sensor<bool>,
        metered: Sensor<bool>,
    ) -> Self {
        Self {
            screen: screen
                .into_iter()
                .map(|sensor| (SensorReader::new(sensor, READ_TIMEOUT), false))
                .collect(),
            logins: SensorReader::new(logins, READ_TIMEOUT),
            on_battery: SensorReader::new(on_battery, READ_TIMEOUT),
            metered: SensorReader::new(metered, READ_TIMEOUT),
            cpu: SensorReader::new(load::cpu(), READ_TIMEOUT),
            debouncer: Debouncer::default(),
            starved: Duration::ZERO,
            stay_awake: SensorReader::new(
                Sensor::new("keeping the PC awake", idlegrid_system::stay_awake),
                READ_TIMEOUT,
            ),
            awake: None,
        }
    }

    pub async fn run(mut self, idle_monitor: &IdleMonitor) -> Infallible {
        if idle_monitor.limits.borrow().when != When::Always {
            let most = idle_monitor.limits.borrow().others_cpu.share();
            self.debouncer = Debouncer::starting(self.first_load().await > most);
        }
        let mut last = SystemState::default();
        loop {
            let is_working = idle_monitor.is_working();
            let limits = idle_monitor.limits.borrow().clone();
            let is_needed = is_working || idle_monitor.activity.borrow().stands_by();
            last = self.read(&limits, is_needed, last).await;
            idle_monitor
                .readings
                .send_modify(|readings| readings.system_state = Some(last.clone()));
            sleep(LEAST_SPAN).await;
            let waiting = self
                .debouncer
                .least_left()
                .unwrap_or(WAITING_INTERVAL)
                .clamp(WORKING_INTERVAL, WAITING_INTERVAL);
            idle_monitor
                .wait_for_next_poll(
                    (is_working, &limits),
                    WORKING_INTERVAL - LEAST_SPAN,
                    waiting - LEAST_SPAN,
                )
                .await;
        }
    }

    /// Other programs' share of the CPU at the start. It retries, because each child that probes a
    /// driver invalidates a reading when it exits.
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

    /// Reads all sensors. One that fails keeps its value from `last`. `is_needed` says whether to
    /// keep the PC awake.
    async fn read(&mut self, limits: &Limits, is_needed: bool, last: SystemState) -> SystemState {
        let mut screen = Screen::default();
        let mut logins = last.logins;
        let mut notes = Vec::new();
        let mut or = |reading: Result<bool, String>, last| {
            reading.map_err(|why| notes.push(why)).unwrap_or(last)
        };
        let on_battery = or(self.on_battery.read().await, last.on_battery);
        // Many PCs have no such sensor, so its failure gets no note.
        let is_metered = !limits.on_metered && self.metered.read().await.unwrap_or(last.is_metered);
        if limits.when != When::Always {
            logins = self.logins.read().await.map_err(|why| notes.push(why)).ok().or(logins);
        }
        for (reader, was_watched) in self.screen.iter_mut().filter(|_| limits.when == When::Idle) {
            let unsure = Screen { is_locked: false, is_watched: *was_watched };
            let Screen { is_locked, is_watched } = reader.read().await.unwrap_or(unsure);
            *was_watched = is_watched;
            screen = Screen {
                is_locked: screen.is_locked || is_locked,
                is_watched: screen.is_watched || is_watched,
            };
        }
        match self.cpu.read().await {
            Ok(Some(CpuLoad { span, others, starved })) => {
                self.debouncer.take(others > limits.others_cpu.share(), span);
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
        let is_within_hours = [&limits.hours, &limits.site_hours].iter().all(|hours| {
            hours.is_always() || hours.contains(jiff::ZonedDateTime::now().datetime())
        });
        let is_cpu_wanted = self.debouncer.is_on;
        let starved = self.starved;
        SystemState {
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
