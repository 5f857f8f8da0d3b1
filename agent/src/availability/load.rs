//! How much other programs use of the CPU, and whether that has gone on long enough to matter.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use idlegrid_system::{CpuTime, Sensor};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::child_processes::{ChildProcesses, child_processes};

/// Load that lasts less than this does not pause the agent, which has the lowest priority anyway.
const BURST: Duration = Duration::from_millis(1500);
/// Once load has stopped, the agent waits as long as it lasted, up to this.
const MAX_COOLDOWN: Duration = Duration::from_secs(30);
/// Above this share of all cores, a process of the lowest priority gets no CPU.
const SATURATED: f32 = 0.9;

pub struct CpuLoad {
    pub span: Duration,
    /// Other programs' share of all cores.
    pub others: f32,
    /// The part of the span in which the agent's processes could not get even one core.
    pub starved: Duration,
}

/// The load since the previous reading. `None` at the first, and after a child has exited, since
/// its CPU time is then unknown.
pub fn cpu() -> Sensor<Option<CpuLoad>> {
    let connect = || Ok(CpuMeter { system: System::new()?, last: None });
    Sensor::connected("the CPU's load", connect, CpuMeter::read)
}

struct CpuMeter {
    system: System,
    last: Option<Counters>,
}

#[derive(Clone)]
struct Counters {
    at: Instant,
    all: CpuTime,
    /// The CPU time of each of the agent's processes, in milliseconds.
    own: HashMap<Pid, u64>,
    children_ended: u64,
    task_cpu: Duration,
}

impl CpuMeter {
    fn read(&mut self) -> Result<Option<CpuLoad>> {
        let own = own_processes(&mut self.system).into_iter();
        let own =
            own.filter_map(|pid| Some((pid, self.system.process(pid)?.accumulated_cpu_time())));
        let own = own.collect();
        let all = idlegrid_system::cpu_time()?;
        let ChildProcesses { ended: children_ended, task_cpu, .. } = *child_processes();
        let now = Counters { at: Instant::now(), all, own, children_ended, task_cpu };
        let last =
            self.last.replace(now.clone()).filter(|last| last.children_ended == now.children_ended);
        Ok(last.and_then(|last| now.since(&last)))
    }
}

impl Counters {
    fn since(&self, last: &Self) -> Option<CpuLoad> {
        let spent =
            |(pid, time): (&Pid, &u64)| time.saturating_sub(*last.own.get(pid).unwrap_or(&0));
        let span = self.at - last.at;
        let own = Duration::from_millis(self.own.iter().map(spent).sum())
            + (self.task_cpu - last.task_cpu);
        let busy = self.all.busy.checked_sub(last.all.busy)?;
        let whole = Some(busy + self.all.idle.checked_sub(last.all.idle)?)
            .filter(|whole| !whole.is_zero())?;
        let is_saturated = busy.div_duration_f32(whole) > SATURATED;
        let starved = if is_saturated { span.saturating_sub(own) } else { Duration::ZERO };
        Some(CpuLoad { span, others: busy.saturating_sub(own).div_duration_f32(whole), starved })
    }
}

/// The ids of the agent and its children. Their CPU times in `system` are refreshed.
pub fn own_processes(system: &mut System) -> Vec<Pid> {
    let ChildProcesses { living, .. } = child_processes().clone();
    let mut own: Vec<_> =
        living.iter().copied().chain([std::process::id()]).map(Pid::from_u32).collect();
    // Only on Windows does a child have a lasting child of its own: the copy of itself that is in
    // the sandbox.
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
pub struct Debouncer {
    /// The time for which readings have been high, less the time for which they have been low
    /// since.
    built_up: Duration,
    pub is_on: bool,
}

impl Debouncer {
    /// Starts from a first reading. A high one turns it on at once, since the load may have lasted
    /// any time.
    pub fn starting(is_high: bool) -> Self {
        Self { built_up: if is_high { BURST } else { Duration::ZERO }, is_on: is_high }
    }

    /// If it is on, the shortest time until it could turn off.
    pub fn least_left(&self) -> Option<Duration> {
        self.is_on.then_some(self.built_up)
    }

    pub fn take(&mut self, is_high: bool, span: Duration) {
        if is_high {
            self.built_up = (self.built_up + span).min(MAX_COOLDOWN);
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
    fn the_agents_own_time_is_no_load_and_what_it_cannot_get_is_starvation() {
        let began = Instant::now();
        // The counters of a PC with four cores.
        let after = |seconds: u64, busy: u64, own: u64| Counters {
            at: began + Duration::from_secs(seconds),
            all: CpuTime {
                busy: Duration::from_secs(busy),
                idle: Duration::from_secs(4 * seconds - busy),
            },
            own: [(Pid::from_u32(7), 1000 * own)].into(),
            children_ended: 0,
            task_cpu: Duration::ZERO,
        };
        let load = |busy, own| {
            after(10, busy, own)
                .since(&after(0, 0, 0))
                .map(|load| (load.others, load.starved.as_secs()))
        };
        assert_eq!(
            [load(40, 30), load(40, 0), load(20, 0)],
            [(0.25, 0), (1.0, 10), (0.5, 0)].map(Some)
        );
    }

    #[test]
    fn a_short_burst_of_load_and_a_short_gap_in_it_are_both_ignored() {
        let mut debouncer = Debouncer::default();
        let mut take = |reading| {
            debouncer.take(reading == '#', Duration::from_secs(1));
            if debouncer.is_on { '#' } else { '.' }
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
