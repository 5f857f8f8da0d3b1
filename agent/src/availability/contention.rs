//! Polls what is costly to read: the programs that pause the agent, temperatures, and other
//! programs' use of the GPUs.

use std::convert::Infallible;
use std::time::Duration;

use idlegrid_system::{GpuUse, Sensor};
use sysinfo::{Component, Components, Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::time::{Instant, sleep};

use super::IdleMonitor;
use super::load::{Debouncer, own_processes};
use super::pause_reason::Contention;
use super::sensor_reader::SensorReader;
use crate::child_processes::child_processes;
use idlegrid_limits::{Limits, When};

/// The polling intervals while there is work to interrupt, and while there is none.
const WORKING_INTERVAL: Duration = Duration::from_secs(3);
const WAITING_INTERVAL: Duration = Duration::from_secs(15);
const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// Longer than for other sensors, because `nvidia-smi` samples for a second.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// How many degrees below the limit the PC must cool before work resumes.
const COOLING: f32 = 5.0;
/// Linux truncates a process's name to this length.
const NAME_BYTES: usize = 15;

pub struct ContentionMonitor {
    programs: SensorReader<Vec<String>>,
    temperature: SensorReader<Option<f32>>,
    gpu_temperature: SensorReader<Option<f32>>,
    gpu: SensorReader<Vec<GpuUse>>,
    debouncer: Debouncer,
    gpu_read_at: Instant,
    /// Whether the agent was computing on a GPU at the last reading.
    had_gpu: bool,
}

impl ContentionMonitor {
    pub fn new(mut gpu: Sensor<Vec<GpuUse>>, gpu_temperature: Sensor<Option<f32>>) -> Self {
        let others = Sensor::new(gpu.name, move || {
            let before = own_gpu_users()?;
            let mut uses = gpu.read()?;
            let own = [before, own_gpu_users()?].concat();
            uses.retain(|used| own.iter().all(|pid| used.process != Some(pid.as_u32())));
            Ok(uses)
        });
        Self {
            programs: SensorReader::new(
                Sensor::new("the list of programs", programs),
                READ_TIMEOUT,
            ),
            temperature: SensorReader::new(
                Sensor::new("the temperature sensors", temperature),
                READ_TIMEOUT,
            ),
            gpu_temperature: SensorReader::new(gpu_temperature, READ_TIMEOUT),
            gpu: SensorReader::new(others, READ_TIMEOUT),
            debouncer: Debouncer::default(),
            gpu_read_at: Instant::now(),
            had_gpu: false,
        }
    }

    pub async fn run(mut self, idle_monitor: &IdleMonitor) -> Infallible {
        let mut was_hot = false;
        loop {
            let is_working = idle_monitor.is_working();
            let limits = idle_monitor.limits.borrow().clone();
            let mut contention = Contention::default();
            if !limits.pause_for.is_empty() {
                let running = self
                    .programs
                    .read()
                    .await
                    .map_err(|why| contention.notes.push(why))
                    .unwrap_or_default();
                let is_running =
                    |wanted: &&str| running.iter().any(|name| is_same_program(name, wanted));
                // Split entries, since several names in one are likelier than a name with a comma.
                let mut wanted = limits.pause_for.iter().flat_map(|entry| entry.split([',', ';']));
                contention.program = wanted.find(is_running).map(|name| name.trim().to_owned());
            }
            if let Some(most) = limits.temperature {
                let readings = [self.temperature.read().await, self.gpu_temperature.read().await];
                let hottest = readings.into_iter().flatten().flatten().reduce(f32::max);
                contention.notes.extend(
                    hottest
                        .is_none()
                        .then(|| "no temperature can be read, so that limit does nothing".into()),
                );
                contention.heat = hottest.filter(|&degrees| {
                    degrees >= most.0 as f32 - if was_hot { COOLING } else { 0.0 }
                });
            }
            was_hot = contention.heat.is_some();
            contention.notes.extend(self.read_gpus(idle_monitor, &limits).await.err());
            contention.is_gpu_wanted = self.debouncer.is_on;
            idle_monitor.readings.send_modify(|readings| readings.contention = Some(contention));
            sleep(MIN_INTERVAL).await;
            idle_monitor
                .wait_for_next_poll((is_working, &limits), WORKING_INTERVAL, WAITING_INTERVAL)
                .await;
        }
    }

    async fn read_gpus(
        &mut self,
        idle_monitor: &IdleMonitor,
        limits: &Limits,
    ) -> Result<(), String> {
        let activity = idle_monitor.activity.borrow().clone();
        let gpus = || activity.devices.iter().filter(|device| device.is_gpu);
        let has_gpu = gpus().any(|gpu| gpu.job.is_some()) || child_processes().gpu_users > 0;
        let had_gpu = std::mem::replace(&mut self.had_gpu, has_gpu);
        let span = std::mem::replace(&mut self.gpu_read_at, Instant::now())
            .elapsed()
            .min(WAITING_INTERVAL);
        // Reading its load wakes a GPU that is powered down, so read only when the answer matters.
        let decides = activity.is_working()
            || idle_monitor.assessment().pause_reasons == [super::PauseReason::GpuLoad];
        if limits.when == When::Always || gpus().next().is_none() || !decides {
            self.debouncer = Debouncer::default();
            return Ok(());
        }
        let uses = self.gpu.read().await;
        // Ignore a total over all programs while the agent uses a GPU, since it includes the agent.
        let others = uses
            .iter()
            .flatten()
            .filter(|used| used.process.is_some() || !(had_gpu || self.had_gpu));
        self.debouncer.take(
            others.map(|used| used.load).sum::<f32>().min(1.0) > limits.others_gpu.share(),
            span,
        );
        uses.map(drop)
    }
}

/// The agent and its children. While tasks have the GPUs, it is all the agent's descendants.
fn own_gpu_users() -> anyhow::Result<Vec<Pid>> {
    let mut system = System::new()?;
    let mut own = own_processes(&mut system);
    if child_processes().gpu_users > 0 {
        system.refresh_processes_specifics(
            ProcessesToUpdate::All,
            true,
            ProcessRefreshKind::nothing().without_tasks(),
        );
        let agent = Pid::from_u32(std::process::id());
        let parent = |pid: &Pid| system.process(*pid)?.parent();
        // Windows uses ids again, so a chain of parents can be a circle.
        let ancestors =
            |pid: Pid| std::iter::successors(Some(pid), parent).take(system.processes().len());
        own.extend(system.processes().keys().filter(|&&pid| ancestors(pid).any(|it| it == agent)));
    }
    Ok(own)
}

fn programs() -> anyhow::Result<Vec<String>> {
    let mut system = System::new()?;
    let names_alone = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, names_alone);
    Ok(system
        .processes()
        .values()
        .map(|process| process.name().to_string_lossy().into_owned())
        .collect())
}

fn temperature() -> anyhow::Result<Option<f32>> {
    let sensors = Components::new_with_refreshed_list()?;
    // A sensor that is not wired up reads the top of its range.
    Ok(sensors
        .iter()
        .filter_map(Component::temperature)
        .filter(|&degrees| degrees < 125.0)
        .reduce(f32::max))
}

/// Compares programs' names, ignoring case, a folder, and an extension such as `.exe`.
fn is_same_program(running: &str, wanted: &str) -> bool {
    let running = running.to_lowercase();
    let wanted = wanted.trim().to_lowercase();
    let wanted = wanted.rsplit(['/', '\\']).next().unwrap_or_default();
    let stem = |name: &str| name.trim_end_matches(".exe").trim_end_matches(".app").to_owned();
    stem(&running) == stem(wanted) || (running.len() == NAME_BYTES && wanted.starts_with(&running))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_known_by_its_whole_name() {
        for (running, wanted) in [
            ("Blender.EXE", "blender"),
            ("obs", r"C:\Programs\OBS.exe"),
            ("gnome-text-edit", "gnome-text-editor"),
        ] {
            assert!(is_same_program(running, wanted), "{running}");
        }
        assert!(!is_same_program("obsidian", "obs") && !is_same_program("obs", "obsidian"));
    }
}
