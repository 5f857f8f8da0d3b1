//! What each host is doing, and how much the whole fleet gets done.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::{DeviceStatus, FleetStatus, HostState, HostStatus, PowerSettings};
use idlegrid_common::protocol::{Rest, VERSION};
use idlegrid_common::{DeviceId, HostId};
use idlegrid_scheduler::{IdleReason, Occupation};

use super::chart::{self, CHART_POINTS};
use crate::dispatch::{DispatchState, Dispatcher, PowerCaps};
use crate::store::{HostFilter, HostFlags, Store};
use crate::telemetry::Recorder;

pub struct FleetView {
    pub store: Arc<Store>,
    pub dispatcher: Arc<Dispatcher>,
    pub power_caps: Arc<PowerCaps>,
    pub recorder: Arc<Recorder>,
}

impl FleetView {
    pub async fn hosts(&self, ids: &[HostId]) -> Result<Vec<HostStatus>> {
        let stored = self.store.hosts(ids).await?;
        let rates = self.power_caps.settings();
        let state = self.dispatcher.state();
        Ok(stored.into_iter().map(|(host, flags)| complete(&state, host, flags, &rates)).collect())
    }

    /// At most `limit` hosts with ids above `after`, oldest first. If `wanted` is given, their state must pass it.
    pub async fn find_hosts(
        &self,
        filter: &HostFilter,
        wanted: Option<impl Fn(HostState) -> bool>,
        after: u64,
        limit: u32,
    ) -> Result<Vec<HostStatus>> {
        // The store does not know a host's state, so it cannot apply the limit if that is filtered on.
        let stored_limit = if wanted.is_some() { u32::MAX } else { limit };
        let found = self.store.find_hosts(filter, after, stored_limit).await?;
        let ids: Vec<_> = {
            let state = self.dispatcher.state();
            let fits = |&(id, flags): &_| {
                wanted.as_ref().is_none_or(|wanted| wanted(host_state(&state, id, flags)))
            };
            found.into_iter().filter(fits).take(limit as usize).map(|(id, _)| id).collect()
        };
        self.hosts(&ids).await
    }

    /// The fleet's figures, with its throughput over about the last `span`.
    pub async fn status(&self, span: Duration) -> Result<FleetStatus> {
        let (start_ms, step_ms) = chart::axis(span, self.dispatcher.timing().heartbeat);
        let hosts = self.count_hosts().await?;
        let _paused = self.recorder.pause().await;
        let stored = self.store.throughput(start_ms, step_ms).await?;
        let state = self.dispatcher.state();
        let unstored = state.telemetry.fleet.unstored_operations.range(start_ms..);
        let unstored = unstored.map(|(at, &operations)| ((at - start_ms) / step_ms, operations));
        let mut throughput = vec![0.0; CHART_POINTS as usize];
        for (point, operations) in stored.into_iter().chain(unstored) {
            if point < CHART_POINTS {
                throughput[point as usize] += operations / step_ms as f64 / 1e6;
            }
        }
        let devices = state.scheduler.devices_online();
        Ok(FleetStatus { hosts, devices, start_ms, step_ms, throughput })
    }

    /// How many hosts are in each state.
    pub(super) async fn count_hosts(&self) -> Result<BTreeMap<HostState, u64>> {
        let all = self.store.find_hosts(&HostFilter::default(), 0, u32::MAX).await?;
        let state = self.dispatcher.state();
        let mut counts = BTreeMap::new();
        for (id, flags) in all {
            *counts.entry(host_state(&state, id, flags)).or_default() += 1;
        }
        Ok(counts)
    }
}

/// Adds what is known in memory to a host's stored status.
fn complete(
    state: &DispatchState,
    mut host: HostStatus,
    flags: HostFlags,
    rates: &PowerSettings,
) -> HostStatus {
    host.state = host_state(state, host.id, flags);
    host.why = why_not_working(state, host.id, host.state);
    let unstored = state.telemetry.meter.unstored_hosts.get(&host.id).copied().unwrap_or_default();
    host.energy = host.energy.plus(&unstored.energy()).priced(rates);
    let Some(record) = state.telemetry.fleet.host(host.id) else { return host };
    host.seen_ms = Some(record.seen_ms);
    let show = |device: &DeviceStatus| DeviceStatus {
        info: device.info.clone(),
        speed: device
            .speed
            .or_else(|| host.devices.iter().find(|old| old.info == device.info)?.speed),
        draw: device.draw,
        job: match state.scheduler.occupation(DeviceId { host: host.id, index: device.info.index })
        {
            Some(Occupation::Working(job)) => Some(job),
            _ => None,
        },
    };
    let devices: Vec<_> = record.devices().map(show).collect();
    if !devices.is_empty() {
        host.devices = devices;
    }
    host
}

/// What each of a host's online devices is doing.
fn activities(state: &DispatchState, host: HostId) -> impl Iterator<Item = Occupation> {
    let devices = state.telemetry.fleet.host(host).into_iter().flat_map(|record| record.devices());
    devices
        .filter_map(move |it| state.scheduler.occupation(DeviceId { host, index: it.info.index }))
}

fn host_state(state: &DispatchState, host: HostId, flags: HostFlags) -> HostState {
    let record = state.telemetry.fleet.host(host);
    // `None` if no device is online.
    let is_working =
        activities(state, host).map(|doing| matches!(doing, Occupation::Working(_))).max();
    match is_working {
        _ if flags.has_left => HostState::Left,
        _ if flags.is_quarantined => HostState::Quarantined,
        _ if flags.is_disabled => HostState::Disabled,
        Some(true) => HostState::Working,
        _ if record.is_some_and(|record| record.is_being_refused()) => HostState::Waiting,
        _ if record.is_some_and(|record| record.rest().is_some()) => HostState::Resting,
        Some(false) => HostState::Waiting,
        None => HostState::Offline,
    }
}

fn why_not_working(state: &DispatchState, host: HostId, host_state: HostState) -> Option<String> {
    let record = state.telemetry.fleet.host(host);
    if matches!(host_state, HostState::Waiting | HostState::Offline)
        && let Some(version) = record.and_then(|record| record.wrong_version())
    {
        let older = if version > VERSION { "server" } else { "agent" };
        return Some(format!(
            "its agent speaks protocol version {version}, and the server version {VERSION}; upgrade the {older}"
        ));
    }
    let why = match host_state {
        HostState::Working | HostState::Left => return None,
        HostState::Quarantined => "it has returned wrong results, and needs an admin's pardon",
        HostState::Disabled => "an admin has disabled it",
        HostState::Offline => "it is switched off or asleep, or its agent is not running",
        HostState::Resting => match record?.rest()? {
            Rest::InUse => "the PC is in use",
            Rest::Paused => "its volunteer has paused it",
            Rest::Battery => "the PC is on its battery",
            Rest::Metered => "its connection is metered",
            Rest::Hours => "it is outside its hours",
            Rest::Heat => "the PC is too hot",
            Rest::Other => "something needs attention, which `idlegrid-agent status` names there",
        },
        HostState::Waiting => {
            match activities(state, host).find(|&doing| doing != Occupation::Waiting) {
                Some(Occupation::Unfit(lack)) => {
                    return Some(format!("a job needs {lack}, which it lacks"));
                }
                Some(Occupation::BackingOff) => {
                    "it has failed on a job, and will try again shortly"
                }
                Some(Occupation::PowerIdle(IdleReason::ByCap)) => {
                    "a cap on power leaves no room for it"
                }
                Some(Occupation::PowerIdle(IdleReason::ToSaveEnergy)) => {
                    "more efficient devices are enough for the deadlines"
                }
                _ => "no job has work for it",
            }
        }
    };
    Some(why.into())
}
