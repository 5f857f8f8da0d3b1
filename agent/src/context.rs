//! What the device loops of one agent share, and what each has of its own.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use idlegrid_client::http::CallError;
use idlegrid_common::protocol::{
    DeviceInfo, Draw, MAX_FAILURE_BYTES, Receipt, SyncReply, indented, plain_lines,
};
use idlegrid_common::{Address, DeviceIndex, JobId};
use idlegrid_leases::{LeaseTable, Stage};
use reqwest::StatusCode;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::cache::Cache;
use crate::connection::ServerConnection;
use crate::executor::task::slots::Slots;
use crate::power::PowerMeter;
use crate::{Activity, Availability, Hardware, Limits};

/// The services and settings that all of an agent's devices use.
pub struct AgentContext {
    pub connection: Arc<ServerConnection>,
    pub cache: Cache,
    pub meter: PowerMeter,
    pub limits: watch::Receiver<Limits>,
    pub availability: watch::Receiver<Availability>,
    pub activity: watch::Sender<Activity>,
    /// A random number for this run of the agent, by which the server tells it from a copy.
    pub instance: u64,
    /// The server has said that another agent has this identity.
    pub is_copy: AtomicBool,
}

/// One lent device, as its loop and its executors see it during one active period.
#[derive(Clone)]
pub struct DeviceContext {
    pub agent: Arc<AgentContext>,
    /// The device's position among those that are lent.
    pub index: usize,
    pub hardware: Hardware,
    /// If the device is a slot, the PC's slots and its number among them.
    pub slot: Option<(Arc<Slots>, usize)>,
    /// If the device is the CPU, the slots with which it shares its cores.
    pub shared_with: Option<Arc<Slots>>,
    /// For a CPU whose PC allows programs but cannot run them, why.
    pub program_problem: Option<String>,
    /// Cancelled once the device is to let its running task end, and then to leave the active period.
    pub drain: CancellationToken,
    /// The moment from which the times in the device's lease table count.
    pub time_origin: Instant,
}

impl DeviceContext {
    pub fn new(agent: Arc<AgentContext>, index: usize, hardware: Hardware) -> Self {
        Self {
            agent,
            index,
            hardware,
            slot: None,
            shared_with: None,
            program_problem: None,
            drain: CancellationToken::new(),
            time_origin: Instant::now(),
        }
    }

    /// The slot with this number. It has the CPU's `index`.
    pub fn of_slot(agent: Arc<AgentContext>, slots: &Arc<Slots>, number: usize) -> Self {
        let slot = Some((Arc::clone(slots), number));
        Self { slot, ..Self::new(agent, slots.cpu_index, slots.hardware(number)) }
    }

    /// What the server is told that the device is.
    pub fn info(&self) -> DeviceInfo {
        match &self.slot {
            Some((slots, number)) => slots.info(*number),
            None => self.hardware.description.info(DeviceIndex(self.index as u8)),
        }
    }

    /// The share of its time for which the volunteer's limits let the device compute.
    pub fn share(&self) -> f64 {
        let percent = self.agent.limits.borrow().shares.of(self.hardware.label).0.max(1);
        f64::from(percent) / 100.0
            * self.shared_with.as_ref().map_or(1.0, |slots| slots.share_for_kernels())
    }

    /// The power that the device draws, as the server is told it.
    pub fn draw(&self) -> Draw {
        let draw = self.agent.meter.draw(self.index, &self.hardware, &self.agent.limits.borrow());
        let parts = self.slot.as_ref().map_or(1, |(slots, _)| slots.count);
        Draw { watts: draw.watts / parts as f64, ..draw }
    }
}

impl AgentContext {
    /// For a device loop that runs outside an agent: always available, and with the default limits.
    pub fn standalone(server: &Address, cache_folder: &Path) -> Result<Self> {
        let limits = Limits::default();
        let cache = Cache::open(cache_folder, limits.disk.0)?;
        let limits = watch::channel(limits).1;
        Ok(Self {
            connection: Arc::new(ServerConnection::new(server, "none", limits.clone())),
            cache,
            meter: PowerMeter::default(),
            limits,
            availability: Availability::always(),
            activity: watch::Sender::default(),
            instance: 0,
            is_copy: false.into(),
        })
    }

    /// Logs and publishes the outcome of a sync call. Fails only if the server no longer knows this
    /// host.
    pub fn on_call(&self, outcome: &Result<SyncReply, CallError>) -> Result<()> {
        let message = match outcome {
            Ok(reply) => {
                if reply.receipts.contains(&Receipt::Refused) {
                    tracing::warn!("the server refused a result");
                }
                self.is_copy.fetch_or(reply.is_copy, Ordering::Relaxed);
                None
            }
            Err(CallError::Refused(StatusCode::UNAUTHORIZED, _)) => {
                bail!(
                    "the server no longer knows this host; join again, with `join LINK` or --join"
                )
            }
            Err(error) => Some(error.to_string()),
        };
        self.activity.send_modify(|activity| {
            match (&activity.server_error, &message) {
                (Some(_), None) => tracing::info!("the server answers again"),
                (known, Some(new)) if *known != message => {
                    tracing::warn!("{new}. The agent keeps calling")
                }
                _ => {}
            }
            activity.is_sync_failing = message.is_some()
                && !matches!(outcome, Err(CallError::Refused(StatusCode::FORBIDDEN, _)));
            activity.server_error = message;
            activity.is_refused =
                matches!(outcome, Err(CallError::Refused(..) | CallError::Unavailable(_)));
            if let Ok(reply) = outcome {
                activity.leases += (reply.grants.len() + reply.short_grants.len()) as u64;
                activity.job_error.take_if(|_| !reply.receipts.is_empty());
            }
        });
        Ok(())
    }

    /// Gives up a job's unfinished blocks. The server and the volunteer are told why.
    pub fn give_up(
        &self,
        lease_table: &mut LeaseTable,
        job_id: JobId,
        stage: Stage,
        error: &anyhow::Error,
    ) {
        let cause = plain_lines(&format!("{error:#}"), MAX_FAILURE_BYTES);
        tracing::warn!("giving up blocks of job {}: {}", job_id, indented(&cause));
        lease_table.fail(job_id, stage, &cause);
        let message = format!(
            "blocks of job {} were given up: {}",
            job_id,
            cause.lines().next().unwrap_or_default()
        );
        self.activity.send_modify(|activity| activity.job_error = Some(message));
    }
}
