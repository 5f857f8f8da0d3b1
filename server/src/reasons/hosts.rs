//! A host's state, and its reason for not working.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use idlegrid_api::{HostState, Reason};
use idlegrid_common::{DeviceId, HostId, JobId};
use idlegrid_scheduler::Occupation;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Why;
use crate::dispatch::{DispatchState, Dispatcher};
use crate::store::{HostFilter, HostFlags, Store};

/// A count of absent hosts is used again for this many times as long as it took to make. That bounds the share
/// of its time that a large grid spends on counting, and keeps a small grid's count fresh.
const REUSE_FACTOR: u32 = 20;

/// What a host is doing.
pub fn host_state(state: &DispatchState, host: HostId, flags: HostFlags) -> HostState {
    match absence(state, host, flags) {
        _ if flags.has_left => HostState::Left,
        None if is_working(state, host) == Some(true) => HostState::Working,
        None | Some(Why::Obstacle(_) | Why::NoWork) => HostState::Waiting,
        Some(Why::WrongVersion(_)) => {
            let record = state.telemetry.fleet.host(host);
            let is_calling = record.is_some_and(|record| record.is_being_refused());
            if is_calling { HostState::Waiting } else { HostState::Offline }
        }
        Some(Why::Quarantined) => HostState::Quarantined,
        Some(Why::Disabled | Why::AccountDisabled) => HostState::Disabled,
        Some(Why::Resting(_)) => HostState::Resting,
        Some(Why::Unheard) => HostState::Unknown,
        Some(Why::Offline) => HostState::Offline,
    }
}

/// Why a host does not work; `None` if it does, or has left.
pub fn host_reason(state: &DispatchState, host: HostId, flags: HostFlags) -> Option<Reason> {
    let (why, job) = match absence(state, host, flags) {
        _ if flags.has_left => return None,
        Some(why) => (why, None),
        None if is_working(state, host) == Some(true) => return None,
        None => {
            let obstacles = devices(state, host).filter_map(|id| device_obstacle(state, id));
            obstacles.min().map_or((Why::NoWork, None), |(why, job)| (why, Some(job)))
        }
    };
    Some(why.for_host(job))
}

/// What keeps an idle device from a job that has work.
pub fn device_reason(state: &DispatchState, id: DeviceId) -> Option<Reason> {
    device_obstacle(state, id).map(|(why, job)| why.for_host(Some(job)))
}

fn device_obstacle(state: &DispatchState, id: DeviceId) -> Option<(Why, JobId)> {
    match state.scheduler.explain().occupation(id)? {
        Occupation::KeptFrom(job, obstacle) => Some((Why::Obstacle(obstacle), job)),
        Occupation::Working(_) | Occupation::Waiting => None,
    }
}

/// The devices of a host that have called since the server started.
fn devices(state: &DispatchState, host: HostId) -> impl Iterator<Item = DeviceId> {
    let known = state.telemetry.fleet.host(host).into_iter().flat_map(|record| record.devices());
    known.map(move |device| DeviceId { host, index: device.info.index })
}

/// Whether any device of a host holds work; `None` if none is online.
fn is_working(state: &DispatchState, host: HostId) -> Option<bool> {
    devices(state, host).filter_map(|id| state.scheduler.explain().is_working(id)).max()
}

/// Why the scheduler has no device of a host to give work to; `None` if it has.
fn absence(state: &DispatchState, host: HostId, flags: HostFlags) -> Option<Why> {
    let fleet = &state.telemetry.fleet;
    let record = fleet.host(host);
    let is_working = is_working(state, host);
    Some(match record {
        _ if flags.is_quarantined => Why::Quarantined,
        _ if flags.is_account_disabled => Why::AccountDisabled,
        _ if flags.is_disabled => Why::Disabled,
        _ if is_working == Some(true) => return None,
        Some(record) if let Some(version) = record.wrong_version() => Why::WrongVersion(version),
        Some(record) if let Some(rest) = record.rest() => Why::Resting(rest),
        _ if is_working.is_some() => return None,
        None if flags.was_seen_lately && fleet.is_new() => Why::Unheard,
        _ => Why::Offline,
    })
}

/// How many hosts are away for each reason: the trusted ones, and the volunteers'.
#[derive(Default)]
pub struct Absences {
    pub(super) trusted: BTreeMap<Why, u64>,
    pub(super) volunteers: BTreeMap<Why, u64>,
}

/// Counts the hosts that are away. That reads every host, so a count is used again for a short while.
#[derive(Default)]
pub struct AbsenceCounter {
    /// The latest count, and until when it is used.
    latest: Mutex<Option<(Arc<Absences>, Instant)>>,
}

impl AbsenceCounter {
    pub async fn count(&self, store: &Store, dispatcher: &Dispatcher) -> Result<Arc<Absences>> {
        let mut latest = self.latest.lock().await;
        let began = Instant::now();
        if let Some((absences, _)) = latest.as_ref().filter(|(_, until)| began < *until) {
            return Ok(Arc::clone(absences));
        }
        let hosts = store.find_hosts(&HostFilter::default(), 0, u32::MAX).await?;
        let mut absences = Absences::default();
        let state = dispatcher.state();
        for (host, flags) in hosts.into_iter().filter(|(_, flags)| !flags.has_left) {
            let counts =
                if flags.is_trusted { &mut absences.trusted } else { &mut absences.volunteers };
            if let Some(why) = absence(&state, host, flags) {
                *counts.entry(why).or_default() += 1;
            }
        }
        let absences = Arc::new(absences);
        *latest = Some((Arc::clone(&absences), began + began.elapsed() * REUSE_FACTOR));
        Ok(absences)
    }
}
