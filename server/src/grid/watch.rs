//! Watches leases and results go by, for the jobs' histories and the fleet's figures, and stores those.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::{Format, HeatMap, Stretch, Timeline};
use idlegrid_common::protocol::{DeviceInfo, Lease, SyncRequest, Usage};
use idlegrid_common::{DeviceId, HostId, JobId, LeaseId};
use idlegrid_scheduler::{Doing, Judgement};

use super::history::{Fate, Worker};
use super::{Grid, Live, history};
use crate::store::{FinalStats, HistoryUpdate, NewAttempt, TelemetryBatch};

const NOTE_EVERY: Duration = Duration::from_secs(5);
/// The most lanes, and the most hosts, in one commit, which results wait for.
const NOTED_AT_ONCE: usize = 500;

/// The jobs of which a device holds chunks, and the run in which it was granted them.
#[derive(Default)]
pub struct Engagement {
    run: u64,
    jobs: Vec<JobId>,
    /// Its latest figures for rounds that are open.
    usage: Vec<Usage>,
}

impl Live {
    /// For a call whose results have yet to be stored, since they may end their job. Returns what is new.
    pub(super) fn on_usage(&mut self, id: DeviceId, request: &SyncRequest) -> Vec<Usage> {
        let mut news = Vec::new();
        for &usage in &request.usage {
            let job =
                self.jobs.get_mut(&usage.job_id).filter(|job| job.workers.contains_key(&id.host));
            let Some(job) = job.filter(|_| self.rounds.contains_key(&usage.job_id)) else {
                continue;
            };
            let known = &mut self.engaged.entry(id).or_default().usage;
            known.retain(|known| self.rounds.contains_key(&known.job_id));
            let new =
                usage.since(known.extract_if(.., |known| known.job_id == usage.job_id).next());
            known.push(usage);
            // Hosts' own word, which must not overflow, nor be more than a page's number holds.
            let add = |sum: &mut u64, more| *sum = sum.saturating_add(more).min(1 << 53);
            add(&mut job.history.traffic.downloaded, new.fetched);
            add(&mut job.history.traffic.cache_hits, new.cached);
            news.push(new);
        }
        news
    }

    /// For a call whose results have been stored.
    pub(super) fn on_call(&mut self, id: DeviceId, request: &SyncRequest) {
        let has_restarted =
            std::mem::replace(&mut self.engaged.entry(id).or_default().run, request.run)
                != request.run;
        self.settle(id, |lease| match request.claim(lease) {
            _ if request.failures.iter().any(|failure| failure.lease == lease) => Fate::Lost,
            Some(claim) if !claim.open.is_empty() && !request.leaving => {
                Fate::Held(claim.open.len())
            }
            None if has_restarted => Fate::Lost,
            _ => Fate::Over,
        });
    }

    pub(super) fn on_grant(&mut self, id: DeviceId, device: &DeviceInfo, lease: &Lease) {
        let Some(job) = self.jobs.get_mut(&lease.job_id) else { return };
        let worker = Worker { id, name: self.fleet.name(id.host), device };
        let now = job.age();
        job.history.on_grant(worker, lease.id, lease.ranges.len(), now);
        job.history
            .on_migrations(self.scheduler.progress(lease.job_id).map_or(0, |it| it.migrations));
        self.engage(id, lease.job_id);
    }

    pub(super) fn on_stored(&mut self, attempt: &NewAttempt, judged: &Judgement) {
        let &NewAttempt { job_id, range, lease, host, ref device, busy, .. } = attempt;
        let Some((job, work)) = self.jobs.get_mut(&job_id).zip(self.rounds.get(&job_id)) else {
            return;
        };
        let id = DeviceId { host, index: device.index };
        let now = job.age();
        let busy = Duration::from(busy).as_secs_f64().min(now);
        let accepted = judged.accepted.len();
        let checks = judged.checks.len();
        let blocks = Stretch {
            accepted,
            checks,
            copied: range.len() - accepted - checks,
            ..Stretch::default()
        };
        let worker = Worker { id, name: self.fleet.name(host), device };
        job.history.traffic.uploaded += range.len() * work.result_bytes() as u64;
        job.book.accepted += accepted;
        let heat = job.history.on_result(worker, lease, blocks, busy, now);
        // Neither an epoch's tiles nor spawned blocks have a place along a loop.
        if !job.stored.spec.formats().contains(&Format::Png) && work.block_input().is_none() {
            heat.add(work.order, range, busy);
        }
        self.fleet.on_result(
            id,
            [range.len(), accepted].map(|blocks| job.stored.price.operations(blocks)),
            busy,
        );
        self.engage(id, job_id);
    }

    pub(super) fn on_expiry(&mut self, id: DeviceId) {
        self.settle(id, |_| Fate::Lost);
    }

    pub(super) fn on_dismissal(&mut self, host: HostId) {
        let devices: Vec<_> =
            self.engaged.range(DeviceId::all_of(host)).map(|(&id, _)| id).collect();
        devices.into_iter().for_each(|id| self.settle(id, |_| Fate::Over));
    }

    /// What to store of a job that is ending.
    pub(super) fn closing(&mut self, id: JobId, is_done: bool) -> FinalStats {
        let progress = self.scheduler.progress(id);
        let blocks_stored = progress.map_or(0, |it| it.stored);
        let blocks = progress.map(|it| it.blocks);
        let spent = self.spent(id, is_done);
        let Some(job) = self.jobs.get_mut(&id) else {
            return FinalStats { blocks_stored, ..FinalStats::default() };
        };
        job.history.close();
        let is_free = |device| match self.scheduler.doing(device) {
            Some(Doing::Working(other)) => other == id,
            doing => doing == Some(Doing::Waiting),
        };
        let mut summary = job.history.summary();
        summary.heat = job.history.heat_map();
        let lanes =
            job.history.take_note(id, usize::MAX).map(|note| note.lanes).unwrap_or_default();
        let note = (summary.lanes > 0).then_some(HistoryUpdate { job: id, summary, lanes });
        // They count as stored only once the job is gone.
        note.iter().for_each(|note| job.history.take_back(note));
        // The ideal goes by blocks a second, which says nothing of epochs that differ in length.
        let has_ideal = is_done && job.epochs.is_none();
        let finish = has_ideal.then(|| job.history.finish(blocks_stored, is_free)).flatten();
        FinalStats { blocks_stored, blocks, finish, spent, history: note }
    }

    fn engage(&mut self, id: DeviceId, job: JobId) {
        let jobs = &mut self.engaged.entry(id).or_default().jobs;
        if !jobs.contains(&job) {
            jobs.push(job);
        }
    }

    fn settle(&mut self, id: DeviceId, fate_of: impl Fn(LeaseId) -> Fate) {
        let Some(engagement) = self.engaged.get_mut(&id) else { return };
        engagement.jobs.retain(|job| {
            self.jobs.get_mut(job).is_some_and(|job| {
                let now = job.age();
                job.history.settle(id, &fate_of, now)
            })
        });
    }

    fn take_notes(&mut self, most_hosts: usize) -> TelemetryBatch {
        let mut histories = Vec::new();
        let mut room = NOTED_AT_ONCE;
        for (&id, job) in &mut self.jobs {
            histories
                .extend(job.history.take_note(id, room).inspect(|note| room -= note.lanes.len()));
        }
        let sightings = self.fleet.take_sightings(NOTED_AT_ONCE);
        let work = std::mem::take(&mut self.fleet.work);
        // The largest first, so that on a large fleet each host gets its turn.
        let mut drawn: Vec<_> =
            self.meter.hosts.iter().map(|(&host, &joules)| (host, joules)).collect();
        drawn.sort_by(|a, b| b.1.total().total_cmp(&a.1.total()));
        drawn.truncate(most_hosts);
        drawn.iter().for_each(|(host, _)| _ = self.meter.hosts.remove(host));
        TelemetryBatch {
            histories,
            sightings,
            work,
            power: std::mem::take(&mut self.meter.steps),
            drawn,
        }
    }
}

impl Grid {
    pub(super) async fn keep_noting(self: Arc<Self>) {
        loop {
            tokio::time::sleep(NOTE_EVERY).await;
            self.live().note_budget(self.epoch.elapsed());
            self.store_some_notes(NOTED_AT_ONCE).await;
        }
    }

    /// For when the server stops.
    pub async fn store_notes(&self) {
        self.store_some_notes(usize::MAX).await;
    }

    async fn store_some_notes(&self, most_hosts: usize) {
        let _turn = self.noting.lock().await;
        let notes = self.live().take_notes(most_hosts);
        if let Err(error) = self.store.write_telemetry(&notes).await {
            tracing::warn!("cannot store the jobs' histories: {error:#}");
            for (&start, step) in &notes.power {
                self.live().meter.steps.entry(start).or_default().joules += step.joules;
            }
            for &(host, joules) in &notes.drawn {
                *self.live().meter.hosts.entry(host).or_default() += joules;
            }
            for note in &notes.histories {
                self.live().jobs.entry(note.job).and_modify(|job| job.history.take_back(note));
            }
        }
    }

    /// At most `limit` of a job's lanes, from the number `first` on.
    pub async fn timeline(&self, id: JobId, first: u64, limit: u32) -> Result<Timeline> {
        if let Some(job) = self.live().jobs.get(&id) {
            return Ok(job.history.timeline(first, limit, job.age()));
        }
        Ok(history::timeline(
            &self.store.summary(id).await?,
            first,
            self.store.lanes(id, first, limit).await?,
        ))
    }

    /// What the parts of a loop took, as far as devices have reported.
    pub(super) async fn reported_heat(&self, id: JobId) -> Result<Option<HeatMap>> {
        if let Some(job) = self.live().jobs.get(&id) {
            return Ok(job.history.heat_map());
        }
        Ok(self.store.summary(id).await?.heat)
    }
}
