//! The dispatcher's steps in a `sync` call. [`crate::sync`] runs them in order, with the commit between them.

use std::sync::Arc;

use idlegrid_common::protocol::{
    DeviceInfo, Grant, LONG_POLL, Lease, MAX_FAILURE_BYTES, MAX_LIVE_LOG_BYTES, Receipt, Report,
    RunningTask, SyncReply, SyncRequest, VERSION, checks, indented, plain_lines, plain_text,
};
use idlegrid_common::{BlockRange, DeviceId, JobId};
use idlegrid_scheduler::{Answer, Event, Ticket};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::{DispatchState, Dispatcher, FollowUp};
use crate::api_error::ApiError;
use crate::store::Host;

/// The most that is kept of a device's name, and of its driver's.
const MAX_NAME_BYTES: usize = 200;
/// A volunteer's host may send this many times a job's blocks without being asked for them, and `SURPLUS_BLOCKS`
/// more. With no limit it could fill the disk under a single lease.
const SURPLUS_JOBS: u64 = 2;
const SURPLUS_BLOCKS: u64 = 100;

impl Dispatcher {
    /// Checks a request, drops the claims whose signature is wrong, and records all but its results.
    pub fn begin_call(&self, host: &Host, request: &mut SyncRequest) -> Result<(), ApiError> {
        {
            let state = self.lock();
            checks::check_claims(request, |id| state.jobs.get(&id).map(|job| &*job.work))?;
        }
        for device in [&mut request.device].into_iter().chain(&mut request.custom_device) {
            device.name = plain_text(&device.name, MAX_NAME_BYTES);
            device.driver = plain_text(&device.driver, MAX_NAME_BYTES);
        }
        request.claims.retain(|claim| self.signer.sign(host.id, &claim.lease) == claim.mac);

        let state = &mut *self.lock();
        if request.device.index.is_slot() {
            let device = DeviceId { host: host.id, index: request.device.index };
            state.set_running(device, running_task(request));
        }
        let DispatchState { jobs, telemetry, .. } = state;
        for claim in &request.claims {
            if let Some(job) = jobs.get_mut(&claim.lease.job_id) {
                job.on_lease(host.id, &claim.lease);
            }
        }
        telemetry.on_call(jobs, host, request, self.timing.heartbeat);
        checks::trim_inventories(request, |id| jobs.get(&id).map(|job| &*job.work));
        Ok(())
    }

    /// If a report is fit to be stored, returns its job and whether that has tasks. Otherwise returns the receipt
    /// that refuses it.
    pub fn admit(
        &self,
        host: &Host,
        request: &SyncRequest,
        report: &Report,
    ) -> Result<(JobId, bool), Receipt> {
        let claim = request.claim(report.lease).ok_or(Receipt::Refused)?;
        let job_id = claim.lease.job_id;
        let state = self.lock();
        let job = state.jobs.get(&job_id).ok_or(Receipt::JobOver)?;
        let surplus = job.workers.get(&host.id).copied().unwrap_or(0);
        let is_fit = checks::is_within_lease(report, claim)
            && checks::has_expected_size(report, &job.work)
            && (host.is_trusted()
                || surplus <= SURPLUS_JOBS * job.work.order.blocks + SURPLUS_BLOCKS);
        if is_fit { Ok((job_id, job.tasks.is_some())) } else { Err(Receipt::Refused) }
    }

    /// The device, with its driver, on which the caller computes a job.
    pub fn device_for<'a>(&self, job_id: JobId, request: &'a SyncRequest) -> &'a DeviceInfo {
        device_for(&self.lock(), job_id, request)
    }

    /// Asks the scheduler for the reply to a call whose results have been committed. A call that wants work and
    /// claims nothing waits here until there is work, if `can_wait`.
    pub async fn answer(
        self: &Arc<Self>,
        host: &Host,
        request: SyncRequest,
        receipts: Vec<Receipt>,
        can_wait: bool,
    ) -> Result<SyncReply, ApiError> {
        let id = DeviceId { host: host.id, index: request.device.index };
        let is_copy = |instance| self.lock().copies.on_call(host.id, instance, id.index);
        if request.instance.is_some_and(is_copy) {
            // The scheduler must not see the call, since it would take the copy for the original.
            return Ok(SyncReply {
                version: VERSION,
                receipts,
                is_copy: true,
                ..SyncReply::default()
            });
        }
        self.record_failures(host, &request);
        let began = Instant::now();
        {
            let DispatchState { jobs, telemetry, .. } = &mut *self.lock();
            telemetry.on_claims(jobs, id, &request);
        }
        let device = request.device.clone();
        let may_wait = request.claims.is_empty();
        let answer = match host.is_disabled {
            true => self.answer_disabled(host, &request, can_wait).await,
            false => self.ask_scheduler(id, request, can_wait).await?,
        };
        self.metrics.leases_granted.inc_by(answer.granted.len() as u64);
        let mut state = self.lock();
        let stands_by = answer.duty.is_some_and(|duty| duty.stands_by);
        state.telemetry.on_answer(id, stands_by, may_wait && !answer.granted.is_empty());
        let grant = |lease| self.sign_grant(&mut state, id, &device, lease);
        Ok(SyncReply {
            version: VERSION,
            receipts,
            kept: answer.kept,
            grants: answer.granted.into_iter().filter_map(grant).collect(),
            short_grants: Vec::new(),
            next_call: answer.next_call.into(),
            waited: began.elapsed().into(),
            is_copy: false,
            wants_inventory: answer.wants_inventory,
            duty: answer.duty,
        })
    }

    /// Signs a new lease, and adds what the device needs to compute it. `None` if the job has ended meanwhile.
    fn sign_grant(
        &self,
        state: &mut DispatchState,
        id: DeviceId,
        device: &DeviceInfo,
        lease: Lease,
    ) -> Option<Grant> {
        let job = state.jobs.get_mut(&lease.job_id)?;
        job.on_lease(id.host, &lease);
        let migrations = state.scheduler.progress(lease.job_id).map_or(0, |it| it.migrations);
        state.telemetry.on_grant(&mut job.telemetry, id, device, &lease, migrations);
        Some(Grant {
            mac: self.signer.sign(id.host, &lease),
            work: Arc::clone(&job.work),
            label: job.stored.spec.label(),
            items: job.spawned_items.as_ref().map(|all| all.of_lease(&lease)).unwrap_or_default(),
            lease,
            tasks: Vec::new(),
        })
    }

    /// Logs the failures that a call reports, and adds them to their jobs' statuses.
    fn record_failures(&self, host: &Host, request: &SyncRequest) {
        let id = DeviceId { host: host.id, index: request.device.index };
        for failure in &request.failures {
            let Some(claim) = request.claim(failure.lease) else { continue };
            let job_id = claim.lease.job_id;
            let cause = plain_lines(&failure.message, MAX_FAILURE_BYTES);
            let mut state = self.lock();
            let DeviceInfo { name, driver, .. } = device_for(&state, job_id, request);
            let device =
                if id.index.is_slot() { driver.clone() } else { format!("{name} ({driver})") };
            let message = format!("{device} on {} (host {}): {cause}", host.name, host.id);
            tracing::warn!("job {job_id}: {}", indented(&message));
            let Some(job) = state.jobs.get_mut(&job_id) else { continue };
            job.failures.record(id, message, failure.range.is_some() || failure.in_build);
            if job.failures.begin_input_check() {
                self.follow_up(FollowUp::CheckInputs(job_id));
            }
        }
    }

    /// A disabled host loses its leases. If it asks for work it waits, as any host does for which there is none.
    async fn answer_disabled(
        self: &Arc<Self>,
        host: &Host,
        request: &SyncRequest,
        can_wait: bool,
    ) -> Answer {
        self.dismiss(host.id);
        if !can_wait {
            return Answer { next_call: 2 * LONG_POLL, ..Answer::default() };
        }
        if request.wants_work && request.claims.is_empty() {
            let enabled = self.spawner.stop().run_until_cancelled(self.host_enabled.notified());
            timeout(LONG_POLL, enabled).await.ok();
        }
        Answer::default()
    }

    async fn ask_scheduler(
        self: &Arc<Self>,
        device: DeviceId,
        request: SyncRequest,
        can_wait: bool,
    ) -> Result<Answer, ApiError> {
        let (caller, mut answer) = oneshot::channel();
        let _call = {
            let mut state = self.lock();
            state.tickets_issued += 1;
            let ticket = Ticket(state.tickets_issued);
            state.calls.insert(ticket, caller);
            let request = Box::new(request);
            self.handle(&mut state, Event::Called { ticket, host: device.host, request });
            if !can_wait && state.calls.contains_key(&ticket) {
                self.handle(&mut state, Event::CannotWait(device, ticket));
            }
            if let Ok(at_once) = answer.try_recv() {
                return Ok(at_once);
            }
            WaitingCall { dispatcher: self, device, ticket }
        };
        let answer = self.spawner.stop().run_until_cancelled(answer).await.and_then(Result::ok);
        answer.ok_or(ApiError::Unavailable("the server is stopping"))
    }
}

/// Takes the task that a call says is running, with its job, if the call has a lease for it.
fn running_task(request: &mut SyncRequest) -> Option<(JobId, RunningTask)> {
    let mut task = request.task.take().filter(|_| !request.leaving)?;
    let lease = &request.claim(task.lease)?.lease;
    task.log.truncate(task.log.floor_char_boundary(3 * MAX_LIVE_LOG_BYTES));
    let position = BlockRange::new(task.position, task.position.checked_add(1)?);
    lease.ranges.covers(position).then_some((lease.job_id, task))
}

fn device_for<'a>(
    state: &DispatchState,
    job_id: JobId,
    request: &'a SyncRequest,
) -> &'a DeviceInfo {
    let is_custom = state.jobs.get(&job_id).is_some_and(|job| job.work.needs.custom);
    request.custom_device.as_ref().filter(|_| is_custom).unwrap_or(&request.device)
}

/// Tells the scheduler if a call is dropped before its answer, so that no work is granted to a closed connection.
struct WaitingCall<'a> {
    dispatcher: &'a Arc<Dispatcher>,
    device: DeviceId,
    ticket: Ticket,
}

impl Drop for WaitingCall<'_> {
    fn drop(&mut self) {
        let mut state = self.dispatcher.lock();
        if state.calls.remove(&self.ticket).is_some() {
            self.dispatcher.handle(&mut state, Event::HungUp(self.device, self.ticket));
        }
    }
}
