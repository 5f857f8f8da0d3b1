//! The loop that each lent device runs during an active period.
//!
//! Calls to the server, downloads and computing all go on at once. The [`LeaseTable`] decides when to
//! call, [`Inputs`] downloads, and an [`Executor`] computes.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_client::http::CallError;
use idlegrid_common::JobId;
use idlegrid_common::protocol::{DeviceInfo, Grant, SyncReply, SyncRequest, plain_text};
use idlegrid_leases::LeaseTable;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::activity::JobActivity;
use crate::context::DeviceContext;
use crate::executor::{Executor, Executors};
use crate::inputs::{Fetched, Inputs};
use crate::result_spool::Call;
use crate::suspend::SuspendDetector;

const MAX_LABEL_BYTES: usize = 200;
/// After this long without the server, a device that has work or results but nothing to compute ends the
/// active period. Its results then wait on disk, and the PC may sleep.
const OUTAGE: Duration = Duration::from_secs(60);

type PendingCall = Pin<Box<dyn Future<Output = Result<SyncReply, CallError>> + Send>>;

/// A stretch of time in which the agent works. When one device's loop ends, all of them do, unless it has
/// drained.
#[derive(Clone)]
pub(crate) struct ActivePeriod {
    pub end: CancellationToken,
    /// Cancelled if the period ends because the agent is stopping.
    pub stop: CancellationToken,
    pub sleep: SuspendDetector,
}

enum Event<E> {
    Called(Result<SyncReply, CallError>),
    Executor(E),
    Fetched(Fetched),
    /// A call is due, or the device is to drain.
    Woken,
}

/// What the volunteer is shown of a device.
#[derive(Clone, Copy, Default, PartialEq)]
struct Shown {
    job_id: Option<JobId>,
    is_delivering: bool,
}

/// Works until the active period ends. Returns the calls, still to be made, that deliver the finished
/// blocks and hand back the rest.
pub(crate) async fn run(device: DeviceContext, active_period: ActivePeriod) -> Result<Vec<Call>> {
    if let Some((slots, number)) = &device.slot {
        tokio::select! {
            biased;
            () = active_period.end.cancelled() => return Ok(Vec::new()),
            () = slots.until_needed(*number) => {}
            () = device.drain.cancelled() => return Ok(Vec::new()),
        }
    }
    run_with(Executors::new(&device), &device, active_period).await
}

/// [`run`], with a given executor.
pub(crate) async fn run_with(
    mut executor: impl Executor,
    device: &DeviceContext,
    active_period: ActivePeriod,
) -> Result<Vec<Call>> {
    let ends_for_all = active_period.end.drop_guard_ref();
    let DeviceContext { agent, hardware, time_origin, .. } = device;
    let time_origin = *time_origin;
    let info = device.info();
    let custom_device = hardware
        .custom_device()
        .ok()
        .filter(|&custom| *custom != hardware.description && device.slot.is_none())
        .map(|custom| custom.info(info.index));
    let mut inputs = Inputs::new(Arc::clone(agent));
    let mut lease_table = LeaseTable::new(info, getrandom::u64()?);
    executor.resume(&mut lease_table);
    let mut call = None::<PendingCall>;
    let mut shown = Shown::default();
    let mut last_reply_at = time_origin;
    loop {
        lease_table.duty_cycle.set_own_share(device.share());
        let is_draining = device.drain.is_cancelled();
        executor.start_work(&mut lease_table, &mut inputs);
        // A kernel loses at most one launch, so only a task is waited for.
        if is_draining && !executor.has_tasks() {
            ends_for_all.disarm();
            break;
        }
        inputs.fetch_missing(&lease_table, |job_id, work, slice| {
            executor.has_input(job_id, work, slice)
        });
        inputs.take_cache_inventory(&mut lease_table);
        show_if_changed(device, &lease_table, &mut shown);
        let due = lease_table.call_due().map(|due| time_origin + due);
        // Checked here, because a timer would add its own tick to every urgent call.
        if due.is_some_and(|due| due <= Instant::now()) {
            let next = lease_table.begin_call(time_origin.elapsed(), inputs.recent_jobs());
            let (mut request, payload) = describe_device(next, device, &custom_device);
            request.task = executor.running_task();
            let connection = Arc::clone(&agent.connection);
            call = Some(Box::pin(async move { connection.sync(&request, &payload).await }));
            continue;
        }
        let event = tokio::select! {
            biased;
            () = active_period.end.cancelled() => break,
            Some(outcome) = async { Some(call.as_mut()?.await) } => Event::Called(outcome),
            event = executor.next_event(&lease_table) => Event::Executor(event),
            Some(fetched) = inputs.next_fetched() => Event::Fetched(fetched),
            () = sleep_until(due.unwrap_or(time_origin)), if due.is_some() => Event::Woken,
            () = device.drain.cancelled(), if !is_draining => Event::Woken,
        };
        // Discard a computation or a call that overlapped system sleep, and do not count it as a failure.
        // A task is not timed by the wall clock, so its outcome stands.
        if active_period.sleep.has_slept() {
            if let (Event::Executor(event), Some(_)) = (event, &device.slot) {
                executor.on_event(event, &mut lease_table);
            }
            break;
        }
        match event {
            Event::Called(outcome) => {
                call = None;
                agent.on_call(&outcome)?;
                match outcome {
                    Ok(reply) if reply.is_copy => break,
                    Ok(reply) => {
                        last_reply_at = Instant::now();
                        lease_table.on_reply(time_origin.elapsed(), reply);
                        if let Some((slots, number)) = &device.slot {
                            slots.on_reply(*number);
                        }
                        show_power(device, lease_table.duty_cycle.stands_by());
                    }
                    Err(_)
                        if last_reply_at.elapsed() > OUTAGE
                            && shown != Shown::default()
                            && executor.is_idle() =>
                    {
                        break;
                    }
                    Err(_) => {
                        show_power(device, false);
                        lease_table.on_no_reply(time_origin.elapsed());
                    }
                }
            }
            Event::Executor(event) => executor.on_event(event, &mut lease_table),
            Event::Fetched(fetched) => inputs.on_fetched(fetched, &mut lease_table),
            Event::Woken => {}
        }
    }
    if !active_period.stop.is_cancelled() {
        executor.suspend(&mut lease_table);
    }
    // Dropping the executor stops all that it runs, which frees the device and its memory.
    drop((executor, inputs, call));
    show_job(device, None, lease_table.has_undelivered());
    show_power(device, false);
    let last_calls = lease_table.into_last_calls().into_iter();
    Ok(last_calls.map(|call| describe_device(call, device, &custom_device)).collect())
}

/// Fills in the fields of a request that the lease table does not know.
fn describe_device(
    (request, payload): Call,
    device: &DeviceContext,
    custom_device: &Option<DeviceInfo>,
) -> Call {
    let request = SyncRequest {
        instance: Some(device.agent.instance),
        abilities: device.hardware.abilities.clone(),
        custom_device: custom_device.clone(),
        draw: device.draw(),
        program_problem: device.program_problem.clone(),
        ..request
    };
    (request, payload)
}

fn show_if_changed(device: &DeviceContext, lease_table: &LeaseTable, shown: &mut Shown) {
    let grant = lease_table.current();
    let now = Shown {
        job_id: grant.map(|grant| grant.lease.job_id),
        is_delivering: lease_table.has_undelivered(),
    };
    if *shown != now {
        *shown = now;
        show_job(device, grant, now.is_delivering);
    }
}

fn show_job(device: &DeviceContext, grant: Option<&Grant>, is_delivering: bool) {
    let job = grant.map(|Grant { lease, label, .. }| JobActivity {
        id: lease.job_id,
        what: plain_text(&label.what, MAX_LABEL_BYTES),
        owner: plain_text(&label.owner, MAX_LABEL_BYTES),
    });
    device.agent.activity.send_modify(|activity| {
        if let Some((_, number)) = device.slot {
            activity.show_slot(number, job, is_delivering);
        } else if let Some(shown) = activity.devices.get_mut(device.index) {
            shown.job = job;
            shown.is_delivering = is_delivering;
        }
    });
}

fn show_power(device: &DeviceContext, stands_by: bool) {
    if device.slot.is_some() {
        return;
    }
    let draw = device.draw();
    // These fields are only polled, so the change wakes no receiver.
    device.agent.activity.send_if_modified(|activity| {
        if let Some(shown) = activity.devices.get_mut(device.index) {
            shown.draw = Some(draw);
            shown.stands_by = stands_by;
        }
        false
    });
}
