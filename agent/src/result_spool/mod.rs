//! The last calls of device loops that have ended. They are sent as soon as the server takes them,
//! and wait on disk if the agent exits before that.

mod version_1;

use std::collections::VecDeque;
use std::fs;

use anyhow::Result;
use futures_util::future::try_join_all;
use idlegrid_client::http::CallError;
use idlegrid_common::protocol::SyncRequest;
use idlegrid_common::{Backoff, Digest, frame};

use crate::context::AgentContext;
use crate::folder::{DataFolder, UNDELIVERED};

/// A sync request and its payload.
pub type Call = (SyncRequest, Vec<u8>);

/// Each device's calls, in order.
#[derive(Default)]
pub struct ResultSpool(Vec<VecDeque<Call>>);

impl ResultSpool {
    /// Reads what an earlier run of the agent left. A file with calls of protocol version 1 is converted.
    pub fn load(folder: &DataFolder) -> Self {
        let stored = fs::read(folder.join(UNDELIVERED)).unwrap_or_default();
        let mut calls = VecDeque::new();
        let mut is_converted = false;
        for record in intact_frames(&stored) {
            let Ok((mut message, payload)) = frame::decode(record) else { break };
            is_converted |= version_1::convert(&mut message);
            let Ok(request) = serde_json::from_value(message) else { break };
            calls.push_back((request, payload.to_vec()));
        }
        let spool = Self(vec![calls]);
        if is_converted {
            // If this fails, the old file stays whole, and is converted at the next start.
            spool.store(folder).ok();
        }
        spool
    }

    pub fn add(&mut self, calls: Vec<Call>) {
        self.0.push(calls.into());
    }

    pub fn has_results(&self) -> bool {
        self.0.iter().flatten().any(|(request, _)| !request.reports.is_empty())
    }

    /// Sends all calls, and retries those that have results. Fails only if the server no longer
    /// knows this host. If this is cancelled, the unsent calls stay in the spool.
    pub async fn deliver(&mut self, context: &AgentContext) -> Result<()> {
        try_join_all(self.0.iter_mut().map(|calls| deliver(calls, context))).await?;
        self.0.clear();
        Ok(())
    }

    /// Replaces the spool's file with the unsent calls, or removes it if they have no results.
    pub fn store(&self, folder: &DataFolder) -> Result<()> {
        if !self.has_results() {
            return folder.remove(UNDELIVERED);
        }
        let mut stored = Vec::new();
        for (request, payload) in self.0.iter().flatten() {
            // With its `instance`, the server would take a replayed call for one from a copy that
            // is still running.
            let call = frame::encode(&SyncRequest { instance: None, ..request.clone() }, payload)?;
            stored.extend_from_slice(Digest::of(&call).0.as_bytes());
            stored.extend(call);
        }
        folder.write(UNDELIVERED, &stored)
    }
}

/// The frames of a stored spool, up to the first that is damaged. In the file, each follows its own hash.
fn intact_frames(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (hash, after_hash) = rest.split_first_chunk()?;
        let length = frame::length(after_hash.first_chunk()?).ok()?;
        let (frame, after_frame) = after_hash.split_at_checked(length)?;
        rest = after_frame;
        (Digest::of(frame).0.as_bytes() == hash).then_some(frame)
    })
}

async fn deliver(calls: &mut VecDeque<Call>, context: &AgentContext) -> Result<()> {
    let mut backoff = Backoff::new(getrandom::u64()?);
    while let Some((request, payload)) = calls.front() {
        let outcome = context.connection.sync(request, payload).await;
        context.on_call(&outcome)?;
        // Retry only for results. A lease that is not handed back expires anyway.
        if matches!(outcome, Err(CallError::Transient(_) | CallError::Unavailable(_)))
            && !request.reports.is_empty()
        {
            tokio::time::sleep(backoff.next_delay()).await;
        } else {
            calls.pop_front();
        }
    }
    Ok(())
}
