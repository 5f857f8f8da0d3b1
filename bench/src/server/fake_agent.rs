//! An agent that speaks the real protocol and computes nothing, and a job of one-block chunks for it.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use idlegrid_api::spec::{JobSpec, RenderSpec, Rule, Size, Verify};
use idlegrid_client::rest::Client;
use idlegrid_common::protocol::{
    Claim, DeviceInfo, Grant, JoinReply, JoinRequest, Micros, Receipt, Report, SyncReply,
    SyncRequest, VERSION,
};
use idlegrid_common::{Abilities, JobId, JoinLink, frame};
use idlegrid_kernels::pathtrace::TILE;
use idlegrid_runner::input::scene_files;

use super::connection::Connection;

/// Every built-in kernel, and no doubles.
static ABILITIES: LazyLock<Abilities> =
    LazyLock::new(|| Abilities { features: idlegrid_kernels::features(), ..Abilities::default() });

/// Submits a job that no fake agent can run, because it needs doubles.
pub async fn submit_unrunnable(client: &Client) -> Result<JobId> {
    let spec = serde_json::from_value(serde_json::json!({
        "kind": "mandelbrot", "width": 1e-9
    }))?;
    Ok(client.submit(&spec, &Default::default()).await?.id)
}

/// Submits a render of at least this many blocks, which are leased one at a time.
pub async fn submit_blocks(client: &Client, blocks: usize) -> Result<JobId> {
    let (scene, upload) = scene_files::demo()?;
    let side = (blocks.isqrt() as u32 + 1) * TILE;
    let size: Size = format!("{side}x{side}").parse()?;
    // The results are made up, so they must not be checked.
    let spec = JobSpec {
        rule: Rule::Pss,
        verify: Verify::None,
        ..RenderSpec::new(scene, Some(size), 1).into()
    };
    Ok(client.submit(&spec, &upload).await?.id)
}

/// A host with one device, which reports a gradient as its results.
pub struct FakeAgent {
    secret: String,
    calls: u64,
    held: Option<Grant>,
    /// How soon the latest reply told it to call again.
    pub next_call: Duration,
}

impl FakeAgent {
    /// Joins the grid, and gets a first lease.
    pub async fn join(connection: &mut Connection, link: &JoinLink, number: usize) -> Result<Self> {
        let request = JoinRequest {
            is_tab: false,
            volunteer: None,
            version: VERSION,
            name: format!("pc-{number}"),
            // The host may stay in a database after the benchmark, so its secret must be hard to guess.
            secret: format!("{}{number}", link.token),
        };
        connection.post::<JoinReply>("join", &link.token, &serde_json::to_vec(&request)?).await?;
        let mut agent =
            Self { secret: request.secret, calls: 0, held: None, next_call: Duration::ZERO };
        agent.call(connection).await.map(|_| agent)
    }

    /// Reports its lease, and gets the next. Returns whether a result was accepted.
    pub async fn call(&mut self, connection: &mut Connection) -> Result<bool> {
        let device =
            DeviceInfo { name: "script".into(), driver: "none".into(), ..DeviceInfo::default() };
        let mut request = SyncRequest {
            version: VERSION,
            device,
            abilities: ABILITIES.clone(),
            call: self.calls,
            wants_work: true,
            takes_short_grants: true,
            ..SyncRequest::default()
        };
        let mut payload = Vec::new();
        if let Some(Grant { lease, mac, work, .. }) = &self.held {
            let range = lease.ranges.iter().next().context("a lease is empty")?;
            let shade = (range.start as f32 / work.order.blocks as f32).to_le_bytes();
            payload = shade.repeat(range.len() as usize * work.result_bytes() / shade.len());
            let bytes = payload.len() as u32;
            let paces = Default::default();
            request.reports.push(Report {
                lease: lease.id,
                range,
                busy: Micros(1_000_000),
                bytes,
                paces,
            });
            request.claims.push(Claim {
                lease: lease.clone(),
                mac: *mac,
                open: Default::default(),
            });
        }
        let mut reply: SyncReply =
            connection.post("sync", &self.secret, &frame::encode(&request, &payload)?).await?;
        self.calls += 1;
        self.next_call = reply.next_call.into();
        reply.expand_grants(|_| self.held.as_ref());
        self.held = reply.grants.pop();
        Ok(reply.receipts.contains(&Receipt::Accepted))
    }
}
