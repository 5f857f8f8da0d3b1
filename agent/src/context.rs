//! What the devices of one agent share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use idlegrid_client::http::CallError;
use idlegrid_common::JobId;
use idlegrid_common::protocol::{MAX_FAILURE_BYTES, Receipt, SyncReply, indented, plain_lines};
use idlegrid_leases::{LeaseTable, Stage};
use reqwest::StatusCode;
use tokio::sync::watch;

use crate::cache::Cache;
use crate::connection::ServerConnection;
use crate::power::PowerMeter;
use crate::{Activity, Availability, Limits};

pub struct AgentContext {
    pub connection: Arc<ServerConnection>,
    pub cache: Cache,
    pub meter: PowerMeter,
    pub limits: watch::Receiver<Limits>,
    pub availability: watch::Receiver<Availability>,
    pub activity: watch::Sender<Activity>,
    /// Drawn at this start of the agent.
    pub instance: u64,
    /// The server has said that another agent has this identity.
    pub is_copy: AtomicBool,
}

impl AgentContext {
    /// Takes note of how a call went. It fails only if the server will never take this host's calls.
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
                    tracing::warn!("{new}; going on, and calling again")
                }
                _ => {}
            }
            activity.server_error = message;
            if let Ok(reply) = outcome {
                activity.leases += reply.grants.len() as u64;
                activity.job_error.take_if(|_| !reply.receipts.is_empty());
            }
        });
        Ok(())
    }

    /// Hands a round's leases back, with the reason.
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
