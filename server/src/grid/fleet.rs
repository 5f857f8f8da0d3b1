//! What each host is doing, and how much the whole fleet gets done.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::{DeviceStatus, FleetStatus, HostState, HostStatus};
use idlegrid_common::protocol::{REST_REPEAT, Rest, SyncRequest};
use idlegrid_common::{DeviceId, HostId};
use idlegrid_scheduler::{Doing, Event, Spared};
use tokio::time::Instant;

use super::{Grid, Live};
use crate::store::{Host, HostFilter, HostFlags, HostSeen, THROUGHPUT_STEP_MS, now_ms};

/// How stale the stored time at which a host was seen may get.
const SIGHTING_LIFE_MS: u64 = 600_000;
/// A device's speed is mostly that of its last so many seconds of work.
const SPEED_MEMORY: f64 = 20.0;
/// A report's work is spread back over its time, but over no more steps than this.
const MAX_SPREAD: u64 = 12;
pub const CHART_POINTS: u64 = 120;

#[derive(Default)]
pub struct Fleet {
    hosts: HashMap<HostId, Presence>,
    /// Operations that are not yet stored, by the start of their step.
    pub work: BTreeMap<u64, f64>,
}

#[derive(Default)]
struct Presence {
    name: String,
    /// In the order of their numbers.
    devices: Vec<DeviceStatus>,
    rest: Option<(Rest, Instant)>,
    seen_ms: u64,
    /// The `seen_ms` that was last stored; 0 if something else has changed since.
    stored_ms: u64,
}

/// The steps that so many seconds up to now fall in, each with its share of them.
pub fn spread(seconds: f64) -> impl Iterator<Item = (u64, f64)> {
    let now = now_ms();
    let step = THROUGHPUT_STEP_MS;
    let began = now.saturating_sub(((seconds * 1e3) as u64).clamp(1, MAX_SPREAD * step));
    (began - began % step..now).step_by(step as usize).map(move |start| {
        let overlap = now.min(start + step) - began.max(start);
        (start, overlap as f64 / (now - began) as f64)
    })
}

impl Fleet {
    /// A device has called.
    pub fn on_call(&mut self, host: &Host, request: &SyncRequest) {
        let presence = self.on_news(host);
        let info = &request.device;
        // The last call of a shift may come after the news of the rest.
        presence.rest.take_if(|_| !request.leaving);
        let draw = Some(request.believed_draw());
        let fresh = || DeviceStatus { info: info.clone(), speed: None, draw, job: None };
        match presence.devices.binary_search_by_key(&info.index, |device| device.info.index) {
            Ok(at) if presence.devices[at].info == *info => {
                return presence.devices[at].draw = draw;
            }
            Ok(at) => presence.devices[at] = fresh(),
            Err(at) => presence.devices.insert(at, fresh()),
        }
        presence.stored_ms = 0;
    }

    /// It computed so many operations in `busy` seconds, of which some were `accepted`.
    pub fn on_result(&mut self, id: DeviceId, [computed, accepted]: [f64; 2], busy: f64) {
        for (start, share) in spread(busy) {
            *self.work.entry(start).or_default() += accepted * share;
        }
        let Some(presence) = self.hosts.get_mut(&id.host).filter(|_| busy > 0.0) else { return };
        for device in presence.devices.iter_mut().filter(|device| device.info.index == id.index) {
            let speed = computed / busy / 1e9;
            let weight = 1.0 - (-busy / SPEED_MEMORY).exp();
            // Its first launches are a poor guide, so a change counts for at least a little.
            let weight = weight.max(0.1);
            if device.speed.is_none() {
                presence.stored_ms = 0;
            }
            device.speed = Some(device.speed.map_or(speed, |old| old + weight * (speed - old)));
        }
    }

    pub fn name(&self, host: HostId) -> &str {
        self.hosts.get(&host).map_or("", |presence| &presence.name)
    }

    pub fn is_anybody_resting(&self) -> bool {
        self.hosts.values().any(|presence| presence.rest().is_some())
    }

    /// Some hosts of which the store knows too little.
    pub fn take_sightings(&mut self, most: usize) -> Vec<HostSeen> {
        let stale = self
            .hosts
            .iter_mut()
            .filter(|(_, known)| known.seen_ms.abs_diff(known.stored_ms) > SIGHTING_LIFE_MS);
        let take = |(&host, known): (&HostId, &mut Presence)| {
            known.stored_ms = known.seen_ms;
            HostSeen { host, devices: known.devices.clone(), seen_ms: known.seen_ms }
        };
        stale.take(most).map(take).collect()
    }

    fn on_news(&mut self, host: &Host) -> &mut Presence {
        let presence = self.hosts.entry(host.id).or_default();
        presence.name.clone_from(&host.name);
        presence.seen_ms = now_ms();
        presence
    }
}

impl Presence {
    /// One note may go missing.
    fn rest(&self) -> Option<Rest> {
        self.rest.filter(|(_, at)| at.elapsed() < REST_REPEAT * 5 / 2).map(|(why, _)| why)
    }
}

impl Live {
    fn doings(&self, host: HostId) -> impl Iterator<Item = Doing> {
        let devices =
            self.fleet.hosts.get(&host).into_iter().flat_map(|presence| &presence.devices);
        devices.filter_map(move |device| {
            self.scheduler.doing(DeviceId { host, index: device.info.index })
        })
    }

    fn rest(&self, host: HostId) -> Option<Rest> {
        self.fleet.hosts.get(&host)?.rest()
    }

    fn state_of(&self, host: HostId, marks: HostFlags) -> HostState {
        match self.doings(host).map(|doing| matches!(doing, Doing::Working(_))).max() {
            _ if marks.has_left => HostState::Left,
            _ if marks.is_quarantined => HostState::Quarantined,
            _ if marks.is_disabled => HostState::Disabled,
            Some(true) => HostState::Working,
            _ if self.rest(host).is_some() => HostState::Resting,
            Some(false) => HostState::Waiting,
            None => HostState::Offline,
        }
    }

    fn why(&self, host: HostId, state: HostState) -> Option<String> {
        let why = match state {
            HostState::Working | HostState::Left => return None,
            HostState::Quarantined => "it has returned wrong results, and needs an admin's pardon",
            HostState::Disabled => "an admin has disabled it",
            HostState::Offline => "it is switched off or asleep, or its agent is not running",
            HostState::Resting => match self.rest(host)? {
                Rest::InUse => "the PC is in use",
                Rest::Paused => "its volunteer has paused it",
                Rest::Battery => "the PC is on its battery",
                Rest::Metered => "its connection is metered",
                Rest::Hours => "it is outside its hours",
                Rest::Heat => "the PC is too hot",
                Rest::Other => {
                    "something needs attention, which `idlegrid-agent status` names there"
                }
            },
            HostState::Waiting => match self.doings(host).find(|&doing| doing != Doing::Waiting) {
                Some(Doing::Unfit(lack)) => {
                    return Some(format!("a job needs {lack}, which it lacks"));
                }
                Some(Doing::Benched) => "it has failed on a job, and will try again shortly",
                Some(Doing::Spared(Spared::ByCap)) => "a cap on power leaves no room for it",
                Some(Doing::Spared(Spared::ToSaveEnergy)) => {
                    "more efficient devices are enough for the deadlines"
                }
                _ => "no job has work for it",
            },
        };
        Some(why.into())
    }

    /// Adds what is known now to what is stored.
    fn host_status(&self, (mut host, marks): (HostStatus, HostFlags)) -> HostStatus {
        host.state = self.state_of(host.id, marks);
        host.why = self.why(host.id, host.state);
        let unstored = self.meter.hosts.get(&host.id).copied().unwrap_or_default().energy();
        host.energy = host.energy.plus(&unstored).priced(&self.power_settings);
        let Some(presence) = self.fleet.hosts.get(&host.id) else { return host };
        host.seen_ms = Some(presence.seen_ms);
        let show = |device: &DeviceStatus| DeviceStatus {
            info: device.info.clone(),
            speed: device
                .speed
                .or_else(|| host.devices.iter().find(|old| old.info == device.info)?.speed),
            draw: device.draw,
            job: match self.scheduler.doing(DeviceId { host: host.id, index: device.info.index }) {
                Some(Doing::Working(job)) => Some(job),
                _ => None,
            },
        };
        if !presence.devices.is_empty() {
            host.devices = presence.devices.iter().map(show).collect();
        }
        host
    }
}

impl Grid {
    pub fn on_rest(&self, host: &Host, why: Rest) {
        self.live().fleet.on_news(host).rest = Some((why, Instant::now()));
    }

    /// Takes a host's leases back at once.
    pub fn dismiss(self: &Arc<Self>, host: HostId) {
        let mut live = self.live();
        self.handle(&mut live, Event::Dismissed(host));
        live.on_dismissal(host);
    }

    pub async fn host_statuses(&self, ids: &[HostId]) -> Result<Vec<HostStatus>> {
        let stored = self.store.hosts(ids).await?;
        let live = self.live();
        Ok(stored.into_iter().map(|host| live.host_status(host)).collect())
    }

    /// At most `limit` hosts with ids above `after`, oldest first, of those whose state is `wanted`.
    pub async fn find_hosts(
        &self,
        filter: &HostFilter,
        wanted: Option<impl Fn(HostState) -> bool>,
        after: u64,
        limit: u32,
    ) -> Result<Vec<HostStatus>> {
        let found = self
            .store
            .find_hosts(filter, after, if wanted.is_some() { u32::MAX } else { limit })
            .await?;
        let ids: Vec<_> = {
            let live = self.live();
            let fits = |&(id, marks): &_| {
                wanted.as_ref().is_none_or(|wanted| wanted(live.state_of(id, marks)))
            };
            found.into_iter().filter(fits).take(limit as usize).map(|(id, _)| id).collect()
        };
        self.host_statuses(&ids).await
    }

    pub async fn host_counts(&self) -> Result<BTreeMap<HostState, u64>> {
        let all = self.store.find_hosts(&HostFilter::default(), 0, u32::MAX).await?;
        let live = self.live();
        let mut counts = BTreeMap::new();
        all.into_iter()
            .for_each(|(id, marks)| *counts.entry(live.state_of(id, marks)).or_default() += 1);
        Ok(counts)
    }

    /// The end of the newest step whose reports are in.
    pub(super) fn settled_ms(&self) -> u64 {
        let settled = now_ms().saturating_sub(self.timing.heartbeat.as_millis() as u64);
        settled - settled % THROUGHPUT_STEP_MS
    }

    /// When a chart of about the last `span` begins, and how long each of its points lasts.
    pub(super) fn chart_steps(&self, span: Duration) -> (u64, u64) {
        let step_ms =
            (span.as_millis() as u64 / CHART_POINTS).max(1).next_multiple_of(THROUGHPUT_STEP_MS);
        (self.settled_ms().saturating_sub(CHART_POINTS * step_ms), step_ms)
    }

    /// With the throughput over about the last `span`.
    pub async fn fleet_status(&self, span: Duration) -> Result<FleetStatus> {
        let (start_ms, step_ms) = self.chart_steps(span);
        let hosts = self.host_counts().await?;
        let _turn = self.noting.lock().await;
        let stored = self.store.throughput(start_ms, step_ms).await?;
        let live = self.live();
        let unstored =
            live.fleet.work.range(start_ms..).map(|(at, &work)| ((at - start_ms) / step_ms, work));
        let mut throughput = vec![0.0; CHART_POINTS as usize];
        for (point, work) in
            stored.into_iter().chain(unstored).filter(|&(point, _)| point < CHART_POINTS)
        {
            throughput[point as usize] += work / step_ms as f64 / 1e6;
        }
        Ok(FleetStatus {
            hosts,
            devices: live.scheduler.devices_online(),
            start_ms,
            step_ms,
            throughput,
        })
    }
}
