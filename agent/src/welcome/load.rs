//! How much other programs use of the CPU, and whether that has gone on long enough to matter.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use idlegrid_system::Sense;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::child::{Family, family};

/// A shorter burst is not worth stepping aside for, at the lowest priority.
const BURST: Duration = Duration::from_millis(1500);
/// Once load has stopped, the agent waits as long as it lasted, up to this.
const MAX_CALM: Duration = Duration::from_secs(30);
/// Above this, nothing is left for the lowest priority.
const SATURATED: f32 = 0.9;

pub struct CpuLoad {
    pub span: Duration,
    /// Other programs' share of all cores.
    pub others: f32,
    /// How much of the span the agent's kernels could not have one core for.
    pub starved: Duration,
}

/// `None` at first, and when a child has taken its CPU time with it.
pub fn cpu() -> Sense<Option<CpuLoad>> {
    let connect = || Ok(Meter { system: System::new()?, last: None });
    Sense::connected("the CPU's load", connect, Meter::read)
}

struct Meter {
    system: System,
    /// When it was read, how many children had ended, and each own process's milliseconds.
    last: Option<(Instant, u64, HashMap<Pid, u64>)>,
}

impl Meter {
    fn read(&mut self) -> Result<Option<CpuLoad>> {
        self.system.refresh_cpu_usage();
        let (all, cores) =
            (self.system.global_cpu_usage() / 100.0, self.system.cpus().len().max(1));
        let own = own_processes(&mut self.system);
        let time = |pid| Some((pid, self.system.process(pid)?.accumulated_cpu_time()));
        let (now, ended, times) = (
            Instant::now(),
            family().ended,
            own.into_iter().filter_map(time).collect::<HashMap<_, _>>(),
        );
        let last = self.last.replace((now, ended, times.clone()));
        let Some((then, _, earlier)) = last.filter(|last| last.1 == ended) else { return Ok(None) };
        let spent =
            times.iter().map(|(pid, time)| time.saturating_sub(*earlier.get(pid).unwrap_or(&0)));
        let span = now - then;
        let own_cores = Duration::from_millis(spent.sum()).div_duration_f32(span);
        let starved = if all > SATURATED && own_cores < 1.0 {
            span.mul_f32(1.0 - own_cores)
        } else {
            Duration::ZERO
        };
        Ok(Some(CpuLoad { span, others: all - own_cores / cores as f32, starved }))
    }
}

/// The agent and its children, which this brings up to date.
pub fn own_processes(system: &mut System) -> Vec<Pid> {
    let Family { living, .. } = family().clone();
    let mut own: Vec<_> =
        living.iter().copied().chain([std::process::id()]).map(Pid::from_u32).collect();
    // Only on Windows does a child have a child for long: its sandboxed self.
    let has_grandchildren = cfg!(windows) && !living.is_empty();
    let which =
        if has_grandchildren { ProcessesToUpdate::All } else { ProcessesToUpdate::Some(&own) };
    system.refresh_processes_specifics(
        which,
        true,
        ProcessRefreshKind::nothing().with_cpu().without_tasks(),
    );
    let is_child = |pid: Pid| living.contains(&pid.as_u32());
    let grandchildren =
        system.processes().values().filter(|process| process.parent().is_some_and(is_child));
    own.extend(grandchildren.map(sysinfo::Process::pid));
    own
}

/// Turns readings that are high or low into an answer that does not flicker.
#[derive(Default)]
pub struct Pressure {
    /// How long it has been high, less how long it has been low since.
    built_up: Duration,
    pub is_on: bool,
}

impl Pressure {
    /// From a first reading, before which it may have been high for any time.
    pub fn starting(is_high: bool) -> Self {
        Self { built_up: if is_high { BURST } else { Duration::ZERO }, is_on: is_high }
    }

    /// How soon it could be off.
    pub fn least_left(&self) -> Option<Duration> {
        self.is_on.then_some(self.built_up)
    }

    pub fn take(&mut self, is_high: bool, span: Duration) {
        if is_high {
            self.built_up = (self.built_up + span).min(MAX_CALM);
            self.is_on |= self.built_up >= BURST;
        } else {
            self.built_up = self.built_up.saturating_sub(span);
            self.is_on &= !self.built_up.is_zero();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_ignored_and_a_lull_is_waited_out() {
        let mut pressure = Pressure::default();
        let mut take = |reading| {
            pressure.take(reading == '#', Duration::from_secs(1));
            if pressure.is_on { '#' } else { '.' }
        };
        assert_eq!(
            "#.#..####.#.....".chars().map(&mut take).collect::<String>(),
            "......########.."
        );
        assert_eq!(
            ("#".repeat(100) + &".".repeat(31)).chars().map(take).filter(|&on| on == '.').count(),
            3
        );
    }
}
