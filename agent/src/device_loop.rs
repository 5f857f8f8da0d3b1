//! One device's loop. Calls, downloads and launches all go on at once, and `LeaseTable` decides.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_client::http::CallError;
use idlegrid_common::protocol::{DeviceInfo, Draw, Grant, SyncReply, SyncRequest, plain_text};
use idlegrid_common::{Abilities, DeviceIndex, JobId};
use idlegrid_kernels::DeviceDescription;
use idlegrid_leases::LeaseTable;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::activity::JobActivity;
use crate::context::AgentContext;
use crate::executor::kernel::epoch::Epochs;
use crate::executor::kernel::exchange::FinishedExchange;
use crate::executor::kernel::pipeline::{Pipeline, Progress};
use crate::hardware::Hardware;
use crate::inputs::{Fetched, Inputs};
use crate::suspend::SuspendDetector;

const MAX_LABEL_BYTES: usize = 200;
/// After this long without the server, a device that cannot go on ends the active period. Its results then wait on
/// disk, and the PC may sleep.
const OUTAGE: Duration = Duration::from_secs(60);

type Call = Pin<Box<dyn Future<Output = Result<SyncReply, CallError>> + Send>>;

/// A stretch of work. Any device may end it for all.
#[derive(Clone)]
pub(crate) struct ActivePeriod {
    pub end: CancellationToken,
    pub sleep: SuspendDetector,
}

enum Event {
    Called(Result<SyncReply, CallError>),
    Progressed(Progress),
    Fetched(Fetched),
    FinishedExchange(FinishedExchange),
    Due,
}

/// Works until the active period ends, and returns the calls that deliver what is finished and hand back the
/// rest. `index` is the device's among those that are lent.
pub(crate) async fn run(
    context: Arc<AgentContext>,
    index: usize,
    hardware: Hardware,
    active_period: ActivePeriod,
) -> Result<Vec<(SyncRequest, Vec<u8>)>> {
    let _ends_for_all = active_period.end.drop_guard_ref();
    let mut inputs = Inputs::new(Arc::clone(&context));
    let info = |device: &DeviceDescription| device.info(DeviceIndex(index as u8));
    let opencl_device =
        hardware.custom_device().ok().filter(|&custom| *custom != hardware.description);
    let caller = CallerInfo {
        instance: context.instance,
        abilities: hardware.abilities.clone(),
        custom_device: opencl_device.map(info),
    };
    let mut lease_table = LeaseTable::new(info(&hardware.description), getrandom::u64()?);
    let (epochs, mut exchanges) = Epochs::new(Arc::clone(&context));
    // The lease table's time counts from here, and is monotonic.
    let time_origin = Instant::now();
    let mut call = None::<Call>;
    let mut shown = (None, false);
    let mut last_reply_at = time_origin;
    let mut pipeline =
        Pipeline::new(Arc::clone(&context), (index, hardware.clone()), epochs, time_origin);
    let draw = || context.meter.draw(index, &hardware, &context.limits.borrow());
    loop {
        pipeline.fill_queue(&mut lease_table, &mut inputs);
        inputs.fetch_missing(&lease_table, &pipeline);
        inputs.take_cache_inventory(&mut lease_table);
        show(&context, index, &lease_table, &mut shown);
        let due = lease_table.call_due().map(|due| time_origin + due);
        // Checked here, because a timer would add its own tick to every urgent call.
        if due.is_some_and(|due| due <= Instant::now()) {
            let (request, payload) = caller.complete(
                lease_table.begin_call(time_origin.elapsed(), inputs.recent_jobs()),
                draw(),
            );
            let connection = Arc::clone(&context.connection);
            call = Some(Box::pin(async move { connection.sync(&request, &payload).await }));
            continue;
        }
        let event = tokio::select! {
            biased;
            () = active_period.end.cancelled() => break,
            Some(outcome) = async { Some(call.as_mut()?.await) } => Event::Called(outcome),
            Some(exchanged) = exchanges.recv() => Event::FinishedExchange(exchanged),
            progress = pipeline.progress(&lease_table) => Event::Progressed(progress),
            Some(fetched) = inputs.next_fetched() => Event::Fetched(fetched),
            () = sleep_until(due.unwrap_or(time_origin)), if due.is_some() => Event::Due,
        };
        // What spans a sleep is neither believed nor blamed.
        if active_period.sleep.has_slept() {
            break;
        }
        match event {
            Event::Called(outcome) => {
                call = None;
                context.on_call(&outcome)?;
                match outcome {
                    Ok(reply) if reply.is_copy => break,
                    Ok(reply) => {
                        last_reply_at = Instant::now();
                        lease_table.on_reply(time_origin.elapsed(), reply);
                        show_power(&context, index, draw(), lease_table.pace.stands_by());
                    }
                    Err(_)
                        if last_reply_at.elapsed() > OUTAGE
                            && shown != (None, false)
                            && pipeline.is_idle() =>
                    {
                        break;
                    }
                    Err(_) => {
                        show_power(&context, index, draw(), false);
                        lease_table.on_no_reply(time_origin.elapsed());
                    }
                }
            }
            Event::Progressed(progress) => pipeline.take(progress, &mut lease_table),
            Event::FinishedExchange(exchanged) => pipeline.epochs.take(exchanged, &mut lease_table),
            Event::Fetched(fetched) => inputs.take(fetched, &mut lease_table),
            Event::Due => {}
        }
    }
    // This kills the child, which frees the device and its memory.
    drop((pipeline, inputs, call));
    let is_delivering = lease_table.has_undelivered();
    show_job(&context, index, None, is_delivering);
    show_power(&context, index, draw(), false);
    Ok(lease_table
        .into_last_calls()
        .into_iter()
        .map(|call| caller.complete(call, draw()))
        .collect())
}

/// What every call of a device says.
struct CallerInfo {
    instance: u64,
    abilities: Abilities,
    custom_device: Option<DeviceInfo>,
}

impl CallerInfo {
    fn complete(
        &self,
        (request, payload): (SyncRequest, Vec<u8>),
        draw: Draw,
    ) -> (SyncRequest, Vec<u8>) {
        let instance = Some(self.instance);
        let custom_device = self.custom_device.clone();
        (
            SyncRequest {
                instance,
                abilities: self.abilities.clone(),
                custom_device,
                draw: Some(draw),
                ..request
            },
            payload,
        )
    }
}

fn show(
    context: &AgentContext,
    index: usize,
    lease_table: &LeaseTable,
    shown: &mut (Option<JobId>, bool),
) {
    let now =
        (lease_table.current().map(|grant| grant.lease.job_id), lease_table.has_undelivered());
    if std::mem::replace(shown, now) != now {
        show_job(context, index, lease_table.current(), now.1);
    }
}

fn show_job(context: &AgentContext, index: usize, grant: Option<&Grant>, is_delivering: bool) {
    let job = grant.map(|Grant { lease, label, .. }| JobActivity {
        id: lease.job_id,
        what: plain_text(&label.what, MAX_LABEL_BYTES),
        owner: plain_text(&label.owner, MAX_LABEL_BYTES),
    });
    context.activity.send_modify(|activity| {
        if let Some(device) = activity.devices.get_mut(index) {
            (device.job, device.is_delivering) = (job, is_delivering);
        }
    });
}

fn show_power(context: &AgentContext, index: usize, draw: Draw, stands_by: bool) {
    // Nothing waits for these, so nothing is woken.
    context.activity.send_if_modified(|activity| {
        if let Some(device) = activity.devices.get_mut(index) {
            (device.draw, device.stands_by) = (Some(draw), stands_by);
        }
        false
    });
}
