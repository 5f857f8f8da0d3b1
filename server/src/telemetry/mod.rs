//! Statistics: the jobs' timelines, the devices' speeds, throughput and energy. No result depends on them.
//!
//! [`Telemetry`] and each job's [`JobTelemetry`] are plain data with no lock. The dispatcher updates them as calls
//! and results go by, and the [`Recorder`] stores what has changed every few seconds.

mod energy;
mod fleet;
mod history;
mod job;
mod meter;
mod recorder;

use std::collections::HashMap;
use std::time::Duration;

use idlegrid_api::{Format, Stretch};
use idlegrid_common::protocol::{DeviceInfo, Lease, SyncRequest};
use idlegrid_common::{DeviceId, HostId, JobId, Work};
use idlegrid_scheduler::{Judgement, Occupation, Scheduler};

pub use self::fleet::Fleet;
use self::history::{ChunkState, Worker};
pub use self::history::{History, timeline};
pub use self::job::{JobTelemetry, TrackedJob};
pub use self::meter::{Meter, RECENT_SPAN, cap_at};
pub use self::recorder::{Recorder, TelemetrySource};
use crate::store::{
    FinalStats, HistoryUpdate, Host, Job, JobEnergy, NewAttempt, StoredResult, TelemetryBatch,
    now_ms,
};

/// The most lanes, and the most hosts, that are stored in one transaction. Results wait for that transaction.
const MAX_BATCH: usize = 64;

/// The statistics that belong to no single job.
#[derive(Default)]
pub struct Telemetry {
    pub fleet: Fleet,
    pub meter: Meter,
}

impl Telemetry {
    /// Counts the traffic and energy that a call reports. This comes before the call's results are stored,
    /// because they may end their job.
    pub fn on_call(
        &mut self,
        jobs: &mut HashMap<JobId, impl TrackedJob>,
        host: &Host,
        request: &SyncRequest,
        heartbeat: Duration,
    ) {
        let (device, awake_until) = self.fleet.on_call(host, request);
        let usage = device.count_usage(jobs, host.id, &request.usage);
        let interval = meter::Interval::since_last_call(&mut device.uptime, request.run, heartbeat);
        self.meter.count_call(jobs, host, request, usage, interval, awake_until);
    }

    /// Ends the chunks that a device no longer claims. This comes after the call's results are stored.
    pub fn on_claims(
        &mut self,
        jobs: &mut HashMap<JobId, impl TrackedJob>,
        id: DeviceId,
        request: &SyncRequest,
    ) {
        let Some(device) = self.fleet.device_mut(id) else { return };
        let has_restarted = device.run != request.run;
        device.run = request.run;
        device.update_chunks(jobs, id.host, |lease| match request.claim(lease) {
            _ if request.failures.iter().any(|failure| failure.lease == lease) => ChunkState::Lost,
            Some(claim) if !claim.open.is_empty() && !request.leaving => {
                ChunkState::Held(claim.open.len())
            }
            None if has_restarted => ChunkState::Lost,
            _ => ChunkState::Ended,
        });
    }

    /// Records the scheduler's answer to a call. `woke_up` means that the call waited for work, and got some.
    pub fn on_answer(&mut self, id: DeviceId, stands_by: bool, woke_up: bool) {
        if let Some(uptime) = self.fleet.device_mut(id).and_then(|device| device.uptime.as_mut()) {
            uptime.on_answer(stands_by, woke_up);
        }
    }

    /// Starts a chunk in the job's timeline. `migrations` is the scheduler's count for the job.
    pub fn on_grant(
        &mut self,
        job: &mut JobTelemetry,
        id: DeviceId,
        device: &DeviceInfo,
        lease: &Lease,
        migrations: u64,
    ) {
        let worker = Worker { id, name: self.fleet.name(id.host), device };
        let now = job.age();
        job.history.on_grant(worker, lease.id, lease.ranges.len(), now);
        job.history.on_migrations(migrations);
        self.fleet.add_job(id, lease.job_id);
    }

    /// Counts an attempt that has been stored.
    pub fn on_stored(
        &mut self,
        job: &mut JobTelemetry,
        stored: &Job,
        work: &Work,
        attempt: &NewAttempt,
        judged: &Judgement,
    ) {
        let &NewAttempt { job_id, range, lease, host, ref device, busy, .. } = attempt;
        let id = DeviceId { host, index: device.index };
        let now = job.age();
        let busy = Duration::from(busy).as_secs_f64().min(now);
        let accepted = judged.accepted.len();
        let checks = judged.checks.len();
        let copied = range.len() - accepted - checks;
        let blocks = Stretch { accepted, checks, copied, ..Stretch::default() };
        let worker = Worker { id, name: self.fleet.name(host), device };
        job.history.traffic.uploaded += match &attempt.result {
            StoredResult::Inline(result) => result.len() as u64,
            StoredResult::Blob(..) => range.len() * work.result_bytes() as u64,
        };
        job.energy.accepted += accepted;
        let heat = job.history.on_result(worker, lease, blocks, busy, now);
        // A picture's heat map is computed from its inputs. Tiles and spawned items have no place along a loop, and
        // tasks each have their own time.
        if !stored.spec.formats().contains(&Format::Png)
            && work.block_input().is_none()
            && work.command().is_none()
        {
            heat.add(work.order, range, busy);
        }
        let operations = |blocks| stored.price.operations(blocks);
        self.fleet.on_result(id, operations(range.len()), operations(accepted), busy);
        self.fleet.add_job(id, job_id);
    }

    /// Marks the chunks of a device whose leases have expired as lost.
    pub fn on_expiry(&mut self, jobs: &mut HashMap<JobId, impl TrackedJob>, id: DeviceId) {
        if let Some(device) = self.fleet.device_mut(id) {
            device.update_chunks(jobs, id.host, |_| ChunkState::Lost);
        }
    }

    /// Ends the chunks of a host whose leases have been taken back.
    pub fn on_dismissal(&mut self, jobs: &mut HashMap<JobId, impl TrackedJob>, host: HostId) {
        for device in self.fleet.devices_mut(host) {
            device.update_chunks(jobs, host, |_| ChunkState::Ended);
        }
    }

    /// The figures to store with the end of a job. `is_done` is false if it failed or was cancelled.
    pub fn final_stats(
        &self,
        job: &mut JobTelemetry,
        stored: &Job,
        work: &Work,
        scheduler: &Scheduler,
        is_done: bool,
    ) -> FinalStats {
        let id = stored.id;
        let is_stepped = work.tiling().is_some();
        let progress = scheduler.progress(id);
        let blocks_stored = progress.map_or(0, |progress| progress.stored);
        let blocks = progress.map(|progress| progress.blocks);

        // The job could have run until now, or until its deadline if that is later. Devices that are online
        // are assumed to stay online.
        let ahead = stored.due_ms.map_or(0, |due| due.saturating_sub(now_ms())) as f64 / 1e3;
        let online = |device| {
            let uptime = self.fleet.device(device).and_then(|device| device.uptime.as_ref());
            uptime.map_or(0.0, |uptime| {
                uptime.seconds(scheduler.explain().occupation(device).map(|_| ahead))
            })
        };
        let oead = if is_done { job.energy.oead(is_stepped, online) } else { None };
        let spent = Some(JobEnergy { joules: job.history.joules, oead });

        job.history.close();
        let mut summary = job.history.summary();
        summary.heat = job.history.heat_map();
        let lanes =
            job.history.take_update(id, usize::MAX).map(|update| update.lanes).unwrap_or_default();
        let history = (summary.lanes > 0).then_some(HistoryUpdate { job: id, summary, lanes });
        // Storing the job's end may fail and be tried again, so the lanes stay marked as unsaved.
        if let Some(update) = &history {
            job.history.mark_unsaved(update);
        }
        let is_free = |device| match scheduler.explain().occupation(device) {
            Some(Occupation::Working(other)) => other == id,
            doing => doing == Some(Occupation::Waiting),
        };
        // The ideal time is worked out from blocks a second, which means nothing if epochs differ in length.
        let has_ideal = is_done && !is_stepped;
        let finish = has_ideal.then(|| job.history.finish(blocks_stored, is_free)).flatten();
        FinalStats { blocks_stored, blocks, finish, spent, history }
    }

    /// Takes some of what has not been stored yet, with the energy of at most `max_hosts` hosts.
    pub fn take_batch(
        &mut self,
        jobs: &mut HashMap<JobId, impl TrackedJob>,
        max_hosts: usize,
    ) -> TelemetryBatch {
        let mut histories = Vec::new();
        let mut room = MAX_BATCH;
        for (&id, job) in jobs {
            if let Some(update) = job.telemetry().history.take_update(id, room) {
                room -= update.lanes.len();
                histories.push(update);
            }
        }
        TelemetryBatch {
            histories,
            sightings: self.fleet.take_hosts_seen(MAX_BATCH),
            work: std::mem::take(&mut self.fleet.unstored_operations),
            power: std::mem::take(&mut self.meter.unstored_steps),
            drawn: self.meter.take_hosts(max_hosts),
        }
    }

    /// Puts back the energy and the timelines of a batch that could not be stored.
    pub fn restore_batch(
        &mut self,
        jobs: &mut HashMap<JobId, impl TrackedJob>,
        batch: &TelemetryBatch,
    ) {
        for (&start, step) in &batch.power {
            self.meter.unstored_steps.entry(start).or_default().joules += step.joules;
        }
        for &(host, joules) in &batch.drawn {
            *self.meter.unstored_hosts.entry(host).or_default() += joules;
        }
        for update in &batch.histories {
            if let Some(job) = jobs.get_mut(&update.job) {
                job.telemetry().history.mark_unsaved(update);
            }
        }
    }
}
