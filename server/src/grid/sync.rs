//! An agent's call: check its claims, store its results, then ask the scheduler.

use std::sync::Arc;

use bytes::Bytes;
use idlegrid_common::protocol::{
    DeviceInfo, Grant, MAX_DEVICES, MAX_ENTRIES, Receipt, Report, SyncReply, SyncRequest, VERSION,
    plain_text,
};
use idlegrid_common::{DeviceId, Digest, HostId, RoundId};
use idlegrid_scheduler::{Answer, Event, Ticket};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Grid, Live};
use crate::refusal::Refusal;
use crate::store::{Host, NewAttempt, StoredResult};

/// A call's results ride in their rows up to this size in all. Beyond it they share a blob.
const MAX_INLINE_BYTES: usize = 256 << 10;
const MAX_NAME_BYTES: usize = 200;

impl Grid {
    pub async fn sync(
        self: &Arc<Self>,
        host: &Host,
        mut request: SyncRequest,
        payload: Bytes,
    ) -> Result<SyncReply, Refusal> {
        check_limits(&request, payload.len())?;
        for device in [&mut request.device].into_iter().chain(&mut request.custom_device) {
            device.name = plain_text(&device.name, MAX_NAME_BYTES);
            device.driver = plain_text(&device.driver, MAX_NAME_BYTES);
        }
        request.claims.retain(|claim| self.signer.sign(host.id, &claim.lease) == claim.mac);

        let (mut refusals, mut attempts) = (Vec::new(), Vec::new());
        let (mut blob, mut bytes) = (None, 0..0);
        for report in std::mem::take(&mut request.reports) {
            bytes = bytes.end..bytes.end + report.bytes as usize;
            let admitted = self.admit(&request, &report);
            refusals.push(admitted.err());
            let Ok(of) = admitted else { continue };
            if blob.is_none() && payload.len() > MAX_INLINE_BYTES {
                let stored = self.blobs.put(payload.clone()).await;
                blob = Some(stored.inspect_err(|error| self.cannot_store(error))?);
            }
            let result = match blob {
                Some(blob) => StoredResult::Blob(blob, bytes.start as u64),
                None => StoredResult::Inline(payload.slice(bytes.clone())),
            };
            let device = self.live().device_for(of, &request).clone();
            let Report { lease, range, busy, .. } = report;
            attempts.push(NewAttempt { of, range, lease, host: host.id, device, busy, result });
            request.reports.push(report);
        }
        let mut stored = self.commit(attempts).await?.into_iter();
        let receipts =
            refusals.into_iter().filter_map(|refusal| refusal.or_else(|| stored.next())).collect();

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
        let answer = self.ask(host, request).await?;
        let live = self.live();
        let grants = answer.granted.into_iter().filter_map(|lease| {
            let work = Arc::clone(live.rounds.get(&lease.of)?);
            let label = live.jobs.get(&lease.of.job)?.stored.spec.label();
            Some(Grant { mac: self.signer.sign(host.id, &lease), lease, work, label })
        });
        Ok(SyncReply {
            version: VERSION,
            receipts,
            kept: answer.kept,
            grants: grants.collect(),
            next_call: answer.next_call.into(),
            waited: began.elapsed().into(),
            is_copy: false,
        })
    }

    /// Whether an agent has been found to share its identity with an earlier one.
    pub fn is_copy(&self, host: HostId, instance: u64) -> bool {
        self.live().copies.is_copy(host, instance)
    }

    /// Whether a host may download this blob: only the inputs of open jobs are handed out.
    pub fn is_input(&self, digest: Digest) -> bool {
        self.live().rounds.values().any(|work| work.files().any(|file| file == digest))
    }

    /// The round of a report that is fit to be stored, or else its receipt.
    fn admit(&self, request: &SyncRequest, report: &Report) -> Result<RoundId, Receipt> {
        let claim = request.claim(report.lease).ok_or(Receipt::Refused)?;
        let block_bytes =
            self.live().rounds.get(&claim.lease.of).ok_or(Receipt::JobOver)?.shape.result_bytes();
        let fits = !report.range.is_empty()
            && claim.lease.ranges.covers(report.range)
            && report.range.len() * block_bytes as u64 == u64::from(report.bytes);
        if fits { Ok(claim.lease.of) } else { Err(Receipt::Refused) }
    }

    /// The scheduler's answer, which may not come until there is work.
    async fn ask(self: &Arc<Self>, host: &Host, request: SyncRequest) -> Result<Answer, Refusal> {
        let (caller, answer) = oneshot::channel();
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
            OpenCall { grid: self, device, ticket }
        };
        let answer = self.stop.run_until_cancelled(answer).await.and_then(Result::ok);
        answer.ok_or(Refusal::Unavailable("the server is stopping"))
    }
}

impl Live {
    /// The device, with its driver, on which a caller computes a round.
    pub(super) fn device_for<'a>(&self, of: RoundId, request: &'a SyncRequest) -> &'a DeviceInfo {
        let is_custom = self.rounds.get(&of).is_some_and(|work| work.needs.custom);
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

fn check_limits(request: &SyncRequest, payload_bytes: usize) -> Result<(), Refusal> {
    let lists =
        [request.claims.len(), request.reports.len(), request.failures.len(), request.loaded.len()];
    let sets = request
        .claims
        .iter()
        .flat_map(|claim| [&claim.open, &claim.lease.ranges])
        .map(|set| set.iter().count());
    let problem = if lists.into_iter().chain(sets).any(|length| length > MAX_ENTRIES) {
        format!("a list in a call has at most {MAX_ENTRIES} entries")
    } else if usize::from(request.device.index.0) >= MAX_DEVICES {
        format!("a host has at most {MAX_DEVICES} devices")
    } else if request.reports.iter().map(|report| u64::from(report.bytes)).sum::<u64>()
        != payload_bytes as u64
    {
        "the payload is not the size that the reports add up to".to_owned()
    } else {
        return Ok(());
    };
    Err(Refusal::Malformed(problem))
}
