//! One device's loop. Calls, downloads and launches all go on at once, and `Holdings` decides.

mod inputs;
mod loaded;
mod pipeline;
mod watch;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use idlegrid_common::holdings::{Holdings, Stage};
use idlegrid_common::protocol::{
    DeviceInfo, MAX_FAILURE_BYTES, Receipt, SyncReply, SyncRequest, indented, plain_lines,
};
use idlegrid_common::{Abilities, DeviceIndex, RoundId};
use idlegrid_kernels::DeviceDescription;
use reqwest::StatusCode;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use self::inputs::Inputs;
use self::pipeline::Pipeline;
use crate::Host;
use crate::hardware::Hardware;
use crate::http::CallError;

/// How long the last calls may take when the agent is stopped.
const LEAVING_TIME: Duration = Duration::from_secs(5);

type Call = Pin<Box<dyn Future<Output = Result<SyncReply, CallError>> + Send>>;

pub(crate) async fn work(
    host: Arc<Host>,
    index: DeviceIndex,
    hardware: Hardware,
    stop: CancellationToken,
) -> Result<()> {
    let mut inputs = Inputs::new(Arc::clone(&host));
    let info = |device: &DeviceDescription| DeviceInfo {
        index,
        name: device.name.clone(),
        driver: device.driver.clone(),
    };
    let twin = hardware.custom.as_ref().ok().filter(|&custom| *custom != hardware.description);
    let mut caller = Caller {
        host,
        holdings: Holdings::new(info(&hardware.description), getrandom::u64()?),
        abilities: hardware.abilities,
        custom_device: twin.map(info),
        epoch: Instant::now(),
        complaint: None,
    };
    let mut pipeline = Pipeline::new(hardware);
    let mut call: Option<Call> = None;
    loop {
        pipeline.feed(&mut caller.holdings, &mut inputs);
        inputs.fetch_missing(&caller.holdings, &pipeline);
        let due = caller.holdings.call_due().map(|due| caller.epoch + due);
        // Checked here, because a timer would add its own tick to every urgent call.
        if due.is_some_and(|due| due <= Instant::now()) {
            call = Some(caller.begin(&inputs, false));
            continue;
        }
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(outcome) = async { Some(call.as_mut()?.await) } => {
                call = None;
                caller.end(outcome)?;
            }
            progress = pipeline.progress(&caller.holdings) => pipeline.take(progress, &mut caller.holdings, &inputs),
            Some(fetched) = inputs.next_fetched() => inputs.take(fetched, &mut caller.holdings),
            () = sleep_until(due.unwrap_or(caller.epoch)), if due.is_some() => {}
        }
    }
    drop((pipeline, call));
    if timeout(LEAVING_TIME, caller.leave(&inputs)).await != Ok(true) {
        tracing::warn!(
            "could not tell the server of leaving; it will hand the unreported blocks to others"
        );
    }
    Ok(())
}

struct Caller {
    host: Arc<Host>,
    holdings: Holdings,
    abilities: Abilities,
    custom_device: Option<DeviceInfo>,
    /// The holdings' time counts from here, and is monotonic.
    epoch: Instant,
    /// Why the last call failed, so that an outage is logged once.
    complaint: Option<String>,
}

impl Caller {
    fn begin(&mut self, inputs: &Inputs, leaving: bool) -> Call {
        let (request, payload) =
            self.holdings.begin_call(self.epoch.elapsed(), inputs.recent_jobs());
        let (abilities, custom_device) = (self.abilities, self.custom_device.clone());
        let request = SyncRequest { abilities, custom_device, leaving, ..request };
        Box::pin(self.host.uplink.clone().sync(request, payload))
    }

    /// Fails only if the server will never take this host's calls.
    fn end(&mut self, outcome: Result<SyncReply, CallError>) -> Result<()> {
        match outcome {
            Ok(reply) => {
                if self.complaint.take().is_some() {
                    tracing::info!("the server answers again");
                }
                if reply.receipts.contains(&Receipt::Refused) {
                    tracing::warn!("the server refused a result");
                }
                self.host
                    .activity
                    .send_modify(|activity| activity.leases += reply.grants.len() as u64);
                self.holdings.on_reply(self.epoch.elapsed(), reply);
            }
            Err(CallError::Refused(StatusCode::UNAUTHORIZED, _)) => {
                bail!("the server no longer knows this host; join again with --join")
            }
            Err(error) => {
                let complaint = error.to_string();
                if self.complaint.as_ref() != Some(&complaint) {
                    tracing::warn!("{complaint}; going on, and calling again");
                }
                self.complaint = Some(complaint);
                self.holdings.on_no_reply(self.epoch.elapsed());
            }
        }
        Ok(())
    }

    /// Returns whether all was delivered.
    async fn leave(&mut self, inputs: &Inputs) -> bool {
        while let Ok(reply) = self.begin(inputs, true).await {
            self.holdings.on_reply(self.epoch.elapsed(), reply);
            if !self.holdings.has_undelivered() {
                return true;
            }
        }
        false
    }
}

/// Hands a round's leases back, with the reason.
fn give_up(holdings: &mut Holdings, of: RoundId, stage: Stage, error: &anyhow::Error) {
    let cause = plain_lines(&format!("{error:#}"), MAX_FAILURE_BYTES);
    tracing::warn!("giving up blocks of job {}: {}", of.job, indented(&cause));
    holdings.fail(of, stage, &cause);
}
