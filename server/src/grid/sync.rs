//! An agent's call: check its claims, store its results, then ask the scheduler.

use std::sync::Arc;

use bytes::Bytes;
use idlegrid_common::protocol::{
    Claim, DeviceInfo, Grant, LONG_POLL, MAX_DEVICES, MAX_ENTRIES, MAX_RANGES, Receipt, Report,
    SyncReply, SyncRequest, VERSION, plain_text,
};
use idlegrid_common::{DeviceId, HostId, JobId};
use idlegrid_scheduler::{Answer, Event, Ticket};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::{Grid, Live};
use crate::api_error::ApiError;
use crate::blobs::BlobGuard;
use crate::store::{Host, NewAttempt, StoredResult};

/// A call's results ride in their rows up to this size in all. Beyond it they share a blob.
const MAX_INLINE_BYTES: usize = 256 << 10;
const MAX_NAME_BYTES: usize = 200;
/// A volunteer's host may send a job's blocks this many times over without being asked, and a few more. It
/// could otherwise fill the disk under one lease.
const SURPLUS_JOBS: u64 = 2;
const SURPLUS_BLOCKS: u64 = 100;

impl Grid {
    /// The host must have had its [`Grid::register_host`].
    pub async fn sync(
        self: &Arc<Self>,
        host: &Host,
        mut request: SyncRequest,
        payload: Bytes,
    ) -> Result<SyncReply, ApiError> {
        check_limits(&request, payload.len())?;
        self.live().check_claims(&request)?;
        for device in [&mut request.device].into_iter().chain(&mut request.custom_device) {
            device.name = plain_text(&device.name, MAX_NAME_BYTES);
            device.driver = plain_text(&device.driver, MAX_NAME_BYTES);
        }
        request.claims.retain(|claim| self.signer.sign(host.id, &claim.lease) == claim.mac);
        let id = DeviceId { host: host.id, index: request.device.index };
        self.live().take_in(host, id, &mut request);

        let mut refusals = Vec::new();
        let mut admitted = Vec::new();
        let mut rest = payload.clone();
        for report in std::mem::take(&mut request.reports) {
            let result = rest.split_to(report.bytes as usize);
            let round = self.admit(host, &request, &report);
            refusals.push(round.err());
            admitted.extend(round.map(|job_id| (job_id, report, result)));
        }
        let results = admitted.iter().map(|each| each.2.clone()).collect();
        // The tasks in a result are needed as soon as it is stored.
        let spawns = |job_id: JobId| {
            self.live().jobs.get(&job_id).is_some_and(|it| it.spawned_items.is_some())
        };
        let is_needed =
            payload.len() > MAX_INLINE_BYTES && admitted.iter().any(|each| spawns(each.0));
        let most_inline = if is_needed { usize::MAX } else { MAX_INLINE_BYTES };
        let (results, held) = self.store_large(payload, results, most_inline).await?;
        let mut attempts = Vec::new();
        for ((job_id, report, _), result) in admitted.into_iter().zip(results) {
            let device = self.live().device_for(job_id, &request).clone();
            let Report { lease, range, busy, .. } = report;
            attempts.push(NewAttempt { job_id, range, lease, host: host.id, device, busy, result });
            request.reports.push(report);
        }
        let mut stored =
            if attempts.is_empty() { Vec::new() } else { self.commit(attempts, held).await? }
                .into_iter();
        let receipts = refusals
            .into_iter()
            .filter_map(|api_error| api_error.or_else(|| stored.next()))
            .collect();

        let is_copy =
            |instance| self.live().copies.on_call(host.id, instance, request.device.index);
        if request.instance.is_some_and(is_copy) {
            // The scheduler would take its call for the original's.
            return Ok(SyncReply {
                version: VERSION,
                receipts,
                is_copy: true,
                ..SyncReply::default()
            });
        }
        self.note_failures(host, &request);
        let began = Instant::now();
        self.live().on_call(id, &request);
        let device = request.device.clone();
        let may_wait = request.claims.is_empty();
        let answer = match host.is_disabled {
            true => self.turn_away(host, &request).await,
            false => self.ask(host, request).await?,
        };
        self.metrics.leases_granted.inc_by(answer.granted.len() as u64);
        let mut live = self.live();
        live.meter_answer(id, &answer, may_wait);
        let grants = answer.granted.into_iter().filter_map(|lease| {
            live.employ(host.id, lease.job_id);
            live.on_grant(id, &device, &lease);
            let work = Arc::clone(live.rounds.get(&lease.job_id)?);
            let job = live.jobs.get(&lease.job_id)?;
            let items = job
                .spawned_items
                .as_ref()
                .map(|spawned_items| spawned_items.tasks(&lease))
                .unwrap_or_default();
            let mac = self.signer.sign(host.id, &lease);
            let label = job.stored.spec.label();
            Some(Grant { mac, lease, work, label, items })
        });
        Ok(SyncReply {
            version: VERSION,
            receipts,
            kept: answer.kept,
            grants: grants.collect(),
            next_call: answer.next_call.into(),
            waited: began.elapsed().into(),
            is_copy: false,
            wants_inventory: answer.wants_inventory,
            duty: answer.duty,
        })
    }

    /// Where each of these parts of a payload is to be found. The rest of it is stored nowhere.
    async fn store_large(
        &self,
        payload: Bytes,
        results: Vec<Bytes>,
        most_inline: usize,
    ) -> anyhow::Result<(Vec<StoredResult>, Option<BlobGuard>)> {
        let all = match results.iter().map(Bytes::len).sum::<usize>() {
            bytes if bytes <= most_inline => {
                return Ok((results.into_iter().map(StoredResult::Inline).collect(), None));
            }
            bytes if bytes == payload.len() => payload,
            _ => results.concat().into(),
        };
        let blob = self.blobs.put(all).await.inspect_err(|error| self.cannot_store(error))?;
        let mut end = 0;
        let place = |result: &Bytes| {
            end += result.len() as u64;
            StoredResult::Blob(blob.digest, end - result.len() as u64)
        };
        Ok((results.iter().map(place).collect(), Some(blob)))
    }

    /// The round of a report that is fit to be stored, or else its receipt.
    fn admit(&self, host: &Host, request: &SyncRequest, report: &Report) -> Result<JobId, Receipt> {
        let claim = request.claim(report.lease).ok_or(Receipt::Refused)?;
        let live = self.live();
        let job_id = claim.lease.job_id;
        let (job, work) =
            live.jobs.get(&job_id).zip(live.rounds.get(&job_id)).ok_or(Receipt::JobOver)?;
        let block_bytes = work.result_bytes();
        let surplus = job.workers.get(&host.id).copied().unwrap_or(0);
        let fits = !report.range.is_empty()
            && (host.is_trusted() || surplus <= SURPLUS_JOBS * work.order.blocks + SURPLUS_BLOCKS)
            && claim.lease.ranges.covers(report.range)
            && report.range.len() * block_bytes as u64 == u64::from(report.bytes);
        if fits { Ok(job_id) } else { Err(Receipt::Refused) }
    }

    /// A disabled host keeps no lease, and waits for work as any other does.
    async fn turn_away(self: &Arc<Self>, host: &Host, request: &SyncRequest) -> Answer {
        self.dismiss(host.id);
        if request.wants_work && request.claims.is_empty() {
            timeout(LONG_POLL, self.stop.run_until_cancelled(self.enabled.notified())).await.ok();
        }
        Answer::default()
    }

    /// The scheduler's answer, which may not come until there is work.
    async fn ask(self: &Arc<Self>, host: &Host, request: SyncRequest) -> Result<Answer, ApiError> {
        let (caller, mut answer) = oneshot::channel();
        let device = DeviceId { host: host.id, index: request.device.index };
        let _call = {
            let mut live = self.live();
            live.tickets_issued += 1;
            let ticket = Ticket(live.tickets_issued);
            live.calls.insert(ticket, caller);
            self.handle(
                &mut live,
                Event::Called { ticket, host: host.id, request: Box::new(request) },
            );
            if let Ok(at_once) = answer.try_recv() {
                return Ok(at_once);
            }
            OpenCall { grid: self, device, ticket }
        };
        let answer = self.stop.run_until_cancelled(answer).await.and_then(Result::ok);
        answer.ok_or(ApiError::Unavailable("the server is stopping"))
    }
}

impl Live {
    /// What a call with genuine claims tells, apart from its results.
    fn take_in(&mut self, host: &Host, id: DeviceId, request: &mut SyncRequest) {
        self.fleet.on_call(host, request);
        request.claims.iter().for_each(|claim| self.employ(host.id, claim.lease.job_id));
        let news = self.on_usage(id, request);
        self.meter(host, request, news);
        self.trim_inventories(request);
    }

    fn employ(&mut self, host: HostId, job_id: JobId) {
        self.jobs.entry(job_id).and_modify(|job| _ = job.workers.entry(host).or_default());
    }

    /// Only a stepped job's leases have many ranges. Any other's would shred the scheduler's sets.
    fn check_claims(&self, request: &SyncRequest) -> Result<(), ApiError> {
        let is_shredded = |claim: &Claim| {
            claim.open.iter().count() > MAX_ENTRIES
                && self.rounds.get(&claim.lease.job_id).is_some_and(|work| work.tiling().is_none())
        };
        match request.claims.iter().any(is_shredded) {
            true => Err(ApiError::Malformed(format!(
                "a claim to a chunk has at most {MAX_ENTRIES} ranges"
            ))),
            false => Ok(()),
        }
    }

    /// The scheduler keeps cache inventories for long, so it is told only of inputs that the host has a lease on.
    fn trim_inventories(&self, SyncRequest { cache_inventories, claims, .. }: &mut SyncRequest) {
        cache_inventories.retain_mut(|cache_inventory| {
            let works = claims.iter().filter_map(|claim| self.rounds.get(&claim.lease.job_id));
            let input =
                works.flat_map(|work| &work.sliced).find(|it| it.hashes == cache_inventory.hashes);
            input
                .inspect(|input| {
                    cache_inventory.slices.0.truncate(input.count().div_ceil(8) as usize)
                })
                .is_some()
        });
    }

    /// The device, with its driver, on which a caller computes a round.
    pub(super) fn device_for<'a>(&self, job_id: JobId, request: &'a SyncRequest) -> &'a DeviceInfo {
        let is_custom = self.rounds.get(&job_id).is_some_and(|work| work.needs.custom);
        request.custom_device.as_ref().filter(|_| is_custom).unwrap_or(&request.device)
    }
}

/// Tells the scheduler when a waiting call's connection closes, so that no work is sent down it.
struct OpenCall<'a> {
    grid: &'a Arc<Grid>,
    device: DeviceId,
    ticket: Ticket,
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        let mut live = self.grid.live();
        if live.calls.remove(&self.ticket).is_some() {
            self.grid.handle(&mut live, Event::HungUp(self.device, self.ticket));
        }
    }
}

fn check_limits(request: &SyncRequest, payload_bytes: usize) -> Result<(), ApiError> {
    let SyncRequest { claims, reports, failures, loaded, usage, cache_inventories, .. } = request;
    let lists = [
        claims.len(),
        reports.len(),
        failures.len(),
        loaded.len(),
        usage.len(),
        cache_inventories.len(),
    ];
    let sets = request
        .claims
        .iter()
        .flat_map(|claim| [&claim.open, &claim.lease.ranges])
        .map(|set| set.iter().count());
    let problem = if lists.into_iter().any(|length| length > MAX_ENTRIES)
        || sets.sum::<usize>() > MAX_RANGES
    {
        format!(
            "a list in a call has at most {MAX_ENTRIES} entries, and its claims {MAX_RANGES} ranges"
        )
    } else if usize::from(request.device.index.0) >= MAX_DEVICES {
        format!("a host has at most {MAX_DEVICES} devices")
    } else if request.reports.iter().map(|report| u64::from(report.bytes)).sum::<u64>()
        != payload_bytes as u64
    {
        "the payload is not the size that the reports add up to".to_owned()
    } else {
        return Ok(());
    };
    Err(ApiError::Malformed(problem))
}
