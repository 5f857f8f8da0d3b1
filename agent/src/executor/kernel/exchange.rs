//! The calls to the server for one epoch. Several run at once, and each is retried until it is
//! answered.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use idlegrid_client::http::CallError;
use idlegrid_common::Backoff;
use idlegrid_common::protocol::ExchangeRequest;
use idlegrid_common::stencil::Halo;
use reqwest::StatusCode;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::context::AgentContext;

/// After this many failures the lease is given up, since the job's whole gang waits for it.
const TRIES: u32 = 6;

/// The halos that came, and the cells of those and of any tiles; `None` if the epoch is over.
type Outcome = Result<Option<(Vec<Halo>, Bytes)>>;

pub struct FinishedExchange {
    pub request: ExchangeRequest,
    pub outcome: Outcome,
    pub took: Duration,
}

/// The calls under way. Dropping this cancels them.
pub struct Exchanges {
    context: Arc<AgentContext>,
    sender: mpsc::UnboundedSender<FinishedExchange>,
    calls: JoinSet<()>,
}

impl Exchanges {
    pub fn new(
        context: Arc<AgentContext>,
        sender: mpsc::UnboundedSender<FinishedExchange>,
    ) -> Self {
        Self { context, sender, calls: JoinSet::new() }
    }

    pub fn start(&mut self, request: ExchangeRequest, cells: Vec<u8>) {
        while self.calls.try_join_next().is_some() {}
        let context = Arc::clone(&self.context);
        let sender = self.sender.clone();
        let began = Instant::now();
        self.calls.spawn(async move {
            let outcome = exchange(&context, &request, &cells).await;
            sender.send(FinishedExchange { request, outcome, took: began.elapsed() }).ok();
        });
    }
}

async fn exchange(context: &AgentContext, request: &ExchangeRequest, cells: &[u8]) -> Outcome {
    let mut backoff = Backoff::new(request.lease.0);
    let mut failures = 0;
    loop {
        let replies = context.connection.reply_count();
        let cause = match context.connection.exchange(request, cells).await {
            Ok((reply, cells)) => return Ok(Some((reply.halos, cells))),
            Err(CallError::Refused(StatusCode::CONFLICT, _)) => return Ok(None),
            Err(CallError::Refused(_, cause)) => bail!("cannot trade edges: {cause}"),
            Err(CallError::Transient(cause) | CallError::Unavailable(cause)) => cause,
        };
        tokio::time::sleep(backoff.next_delay()).await;
        // A failure does not count while the server answers no syncs either, since that is an
        // outage.
        failures += u32::from(context.connection.reply_count() > replies);
        if failures == TRIES {
            bail!("cannot trade edges: {cause}");
        }
    }
}
