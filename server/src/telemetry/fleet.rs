//! One record for each host that has called since the server started, and within it one for each device.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use idlegrid_api::DeviceStatus;
use idlegrid_common::protocol::{REST_REPEAT, Rest, SyncRequest, Usage, plain_text};
use idlegrid_common::{DeviceId, HostId, JobId, LeaseId};
use tokio::time::Instant;

use super::history::ChunkState;
use super::job::TrackedJob;
use super::meter::{Uptime, spread_over_steps};
use crate::store::{Host, HostSeen, now_ms};

/// The most that is kept of a host's reason for refusing programs.
const MAX_PROBLEM_BYTES: usize = 500;
/// How far the stored time at which a host was last seen may lag.
const MAX_SEEN_LAG_MS: u64 = 600_000;
/// The time constant, in seconds of work, of the moving average of a device's speed.
const SPEED_TIME_CONSTANT: f64 = 20.0;
/// An agent whose calls are refused retries several times within this span, for as long as it runs.
const RETRY_SPAN: Duration = Duration::from_secs(120);

pub struct Fleet {
    started_at: Instant,
    hosts: HashMap<HostId, HostRecord>,
    /// The operations of accepted blocks, by the start of their time step.
    pub unstored_operations: BTreeMap<u64, f64>,
}

#[derive(Default)]
pub struct HostRecord {
    name: String,
    /// Sorted by index.
    devices: Vec<DeviceRecord>,
    /// Why the agent asks for no work, and when it last said so.
    rest: Option<(Rest, Instant)>,
    /// The protocol version for which the agent's last call for work was refused, and when.
    wrong_version: Option<(u32, Instant)>,
    pub seen_ms: u64,
    /// The `seen_ms` that was last stored; 0 if a device has changed since.
    stored_ms: u64,
    /// The time up to which the energy of keeping the PC awake has been counted.
    awake_until: Option<Instant>,
}

pub struct DeviceRecord {
    status: DeviceStatus,
    /// The `run` of its last call whose results were stored.
    pub(super) run: u64,
    /// The jobs in whose timelines it holds chunks.
    jobs: Vec<JobId>,
    /// The running totals that it last reported, for open jobs.
    usage: Vec<Usage>,
    /// `None` until its first call has been metered.
    pub(super) uptime: Option<Uptime>,
}

impl Default for Fleet {
    fn default() -> Self {
        Self {
            started_at: Instant::now(),
            hosts: HashMap::new(),
            unstored_operations: BTreeMap::new(),
        }
    }
}

impl Fleet {
    pub fn host(&self, host: HostId) -> Option<&HostRecord> {
        self.hosts.get(&host)
    }

    /// Whether the server has started so lately that a host which rests may not have called yet.
    pub fn is_new(&self) -> bool {
        self.started_at.elapsed() < REST_REPEAT * 5 / 4
    }

    /// Records why a host's agent asks for no work.
    pub fn on_rest(&mut self, host: &Host, why: Rest) {
        self.mark_seen(host).rest = Some((why, Instant::now()));
    }

    /// Records that a host's call was refused for its protocol version.
    pub fn on_wrong_version(&mut self, host: &Host, version: u32) {
        self.mark_seen(host).wrong_version = Some((version, Instant::now()));
    }

    /// Records a device's call. Returns the device's record, and its host's `awake_until`.
    pub(super) fn on_call(
        &mut self,
        host: &Host,
        request: &SyncRequest,
    ) -> (&mut DeviceRecord, &mut Option<Instant>) {
        let record = self.mark_seen(host);
        record.wrong_version = None;
        // A device's last call may arrive after its agent has said that it rests.
        if !request.leaving {
            record.rest = None;
        }
        let info = &request.device;
        let draw = Some(request.draw.believed());
        let new_status = || DeviceStatus {
            info: info.clone(),
            speed: None,
            draw,
            job: None,
            reason: None,
            program_problem: None,
        };
        let devices = &mut record.devices;
        let found = devices.binary_search_by_key(&info.index, |device| device.status.info.index);
        match found {
            Ok(at) if devices[at].status.info == *info => devices[at].status.draw = draw,
            Ok(at) => {
                devices[at].status = new_status();
                record.stored_ms = 0;
            }
            Err(at) => {
                // Most hosts have one or two devices, and there may be very many hosts.
                devices.reserve_exact(1);
                devices.insert(at, DeviceRecord::new(new_status()));
                record.stored_ms = 0;
            }
        }
        let (Ok(at) | Err(at)) = found;
        let problem = request.program_problem.as_ref();
        devices[at].status.program_problem =
            problem.map(|text| plain_text(text, MAX_PROBLEM_BYTES));
        (&mut devices[at], &mut record.awake_until)
    }

    /// Records that a device took `busy` seconds for `computed` operations, of which `accepted` were accepted.
    pub(super) fn on_result(&mut self, id: DeviceId, computed: f64, accepted: f64, busy: f64) {
        for (start, share) in spread_over_steps(busy) {
            *self.unstored_operations.entry(start).or_default() += accepted * share;
        }
        let Some(record) = self.hosts.get_mut(&id.host).filter(|_| busy > 0.0) else { return };
        let mut statuses = record.devices.iter_mut().map(|device| &mut device.status);
        let Some(status) = statuses.find(|status| status.info.index == id.index) else { return };
        let speed = computed / busy / 1e9;
        // A device's first launches are a poor guide, so even a short report moves the average a little.
        let weight = (1.0 - (-busy / SPEED_TIME_CONSTANT).exp()).max(0.1);
        if status.speed.is_none() {
            record.stored_ms = 0;
        }
        status.speed = Some(status.speed.map_or(speed, |old| old + weight * (speed - old)));
    }

    /// Records that a device holds a chunk in a job's timeline.
    pub(super) fn add_job(&mut self, id: DeviceId, job: JobId) {
        if let Some(device) = self.device_mut(id).filter(|device| !device.jobs.contains(&job)) {
            device.jobs.push(job);
        }
    }

    /// Up to `limit` hosts whose stored rows are out of date. They then count as stored.
    pub(super) fn take_hosts_seen(&mut self, limit: usize) -> Vec<HostSeen> {
        let stale = self
            .hosts
            .iter_mut()
            .filter(|(_, record)| record.seen_ms.abs_diff(record.stored_ms) > MAX_SEEN_LAG_MS);
        let take = |(&host, record): (&HostId, &mut HostRecord)| {
            record.stored_ms = record.seen_ms;
            HostSeen { host, devices: record.devices().cloned().collect(), seen_ms: record.seen_ms }
        };
        stale.take(limit).map(take).collect()
    }

    pub fn name(&self, host: HostId) -> &str {
        self.hosts.get(&host).map_or("", |record| &record.name)
    }

    pub(super) fn device(&self, id: DeviceId) -> Option<&DeviceRecord> {
        self.hosts.get(&id.host)?.devices.iter().find(|device| device.status.info.index == id.index)
    }

    pub(super) fn device_mut(&mut self, id: DeviceId) -> Option<&mut DeviceRecord> {
        self.devices_mut(id.host).find(|device| device.status.info.index == id.index)
    }

    pub(super) fn devices_mut(&mut self, host: HostId) -> impl Iterator<Item = &mut DeviceRecord> {
        self.hosts.get_mut(&host).into_iter().flat_map(|record| &mut record.devices)
    }

    fn mark_seen(&mut self, host: &Host) -> &mut HostRecord {
        let record = self.hosts.entry(host.id).or_default();
        record.name.clone_from(&host.name);
        record.seen_ms = now_ms();
        record
    }
}

impl HostRecord {
    pub fn devices(&self) -> impl Iterator<Item = &DeviceStatus> {
        self.devices.iter().map(|device| &device.status)
    }

    /// Why the agent rests, if it has said so lately. One of its repeated calls may go missing.
    pub fn rest(&self) -> Option<Rest> {
        self.rest.filter(|(_, at)| at.elapsed() < REST_REPEAT * 5 / 2).map(|(why, _)| why)
    }

    /// The agent's protocol version, if its last call for work was refused for that.
    pub fn wrong_version(&self) -> Option<u32> {
        self.wrong_version.map(|(version, _)| version)
    }

    /// Whether an agent with the wrong protocol version is still calling.
    pub fn is_being_refused(&self) -> bool {
        self.wrong_version.is_some_and(|(_, at)| at.elapsed() < RETRY_SPAN)
    }
}

impl DeviceRecord {
    fn new(status: DeviceStatus) -> Self {
        Self { status, run: 0, jobs: Vec::new(), usage: Vec::new(), uptime: None }
    }

    /// Turns a call's running totals into what is new since the last call, and adds that to the jobs' traffic.
    /// Totals for jobs on which the host has had no lease are ignored.
    pub(super) fn count_usage(
        &mut self,
        jobs: &mut HashMap<JobId, impl TrackedJob>,
        host: HostId,
        totals: &[Usage],
    ) -> Vec<Usage> {
        let mut increments = Vec::new();
        for &total in totals {
            let Some(job) = jobs.get_mut(&total.job_id).filter(|job| job.has_worker(host)) else {
                continue;
            };
            let earlier = self.usage.extract_if(.., |known| known.job_id == total.job_id).next();
            let increment = total.since(earlier);
            // Hosts may report anything. A sum must not overflow, nor exceed what a JavaScript number holds.
            let add = |sum: &mut u64, more| *sum = sum.saturating_add(more).min(1 << 53);
            let traffic = &mut job.telemetry().history.traffic;
            add(&mut traffic.downloaded, increment.fetched);
            add(&mut traffic.cache_hits, increment.cached);
            self.usage.retain(|known| jobs.contains_key(&known.job_id));
            self.usage.push(total);
            increments.push(increment);
        }
        increments
    }

    /// Applies `state_of` to each of the device's chunks, and forgets the jobs in which it then holds none.
    pub(super) fn update_chunks(
        &mut self,
        jobs: &mut HashMap<JobId, impl TrackedJob>,
        host: HostId,
        state_of: impl Fn(LeaseId) -> ChunkState,
    ) {
        let id = DeviceId { host, index: self.status.info.index };
        self.jobs.retain(|job| {
            let Some(job) = jobs.get_mut(job) else { return false };
            let job = job.telemetry();
            let now = job.age();
            job.history.update_chunks(id, &state_of, now)
        });
    }
}
