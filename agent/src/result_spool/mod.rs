//! The last calls of devices that have stopped. They are made as soon as the server takes them, and wait
//! on disk if the agent ends before that.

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
    /// What an earlier start left. Each call follows its own hash, so that a damaged one is not sent.
    pub fn stored(folder: &DataFolder) -> Self {
        let stored = fs::read(folder.join(UNDELIVERED)).unwrap_or_default();
        let mut rest = &stored[..];
        let next = || {
            let (hash, after) = rest.split_first_chunk()?;
            let call;
            (call, rest) = after.split_at_checked(frame::length(after.first_chunk()?).ok()?)?;
            let is_sound = Digest::of(call).0.as_bytes() == hash;
            let (request, payload) = frame::decode(call).ok().filter(|_| is_sound)?;
            Some((request, payload.to_vec()))
        };
        Self(vec![std::iter::from_fn(next).collect()])
    }

    pub fn add(&mut self, calls: Vec<Call>) {
        self.0.push(calls.into());
    }

    pub fn has_results(&self) -> bool {
        self.0.iter().flatten().any(|(request, _)| !request.reports.is_empty())
    }

    /// Fails only if the server will never take this host's calls. Nothing is lost if this is cancelled.
    pub async fn deliver(&mut self, context: &AgentContext) -> Result<()> {
        try_join_all(self.0.iter_mut().map(|calls| deliver(calls, context))).await?;
        self.0.clear();
        Ok(())
    }

    /// Replaces what is stored with what is left.
    pub fn store(&self, folder: &DataFolder) -> Result<()> {
        if !self.has_results() {
            return folder.remove(UNDELIVERED);
        }
        let mut stored = Vec::new();
        for (request, payload) in self.0.iter().flatten() {
            // Or the server would take this start of the agent for one that still lives.
            let call = frame::encode(&SyncRequest { instance: None, ..request.clone() }, payload)?;
            stored.extend_from_slice(Digest::of(&call).0.as_bytes());
            stored.extend(call);
        }
        folder.write(UNDELIVERED, &stored)
    }
}

async fn deliver(calls: &mut VecDeque<Call>, context: &AgentContext) -> Result<()> {
    let mut backoff = Backoff::new(getrandom::u64()?);
    while let Some((request, payload)) = calls.front() {
        let outcome = context.connection.sync(request, payload).await;
        context.on_call(&outcome)?;
        // Leases that are not handed back expire, so only results are worth repeating a call for.
        if matches!(outcome, Err(CallError::Passing(_))) && !request.reports.is_empty() {
            tokio::time::sleep(backoff.next_delay()).await;
        } else {
            calls.pop_front();
        }
    }
    Ok(())
}
