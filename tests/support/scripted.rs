//! A host whose every call is written by the test.

use std::time::Duration;

use idlegrid_common::protocol::{
    Claim, DeviceInfo, Grant, JoinReply, Report, SyncReply, SyncRequest, VERSION,
};
use idlegrid_common::{Abilities, BlockRange, HostId, JoinLink, RangeSet, frame};
use reqwest::Method;
use reqwest::blocking::Response;
use serde_json::json;

use super::grid::Grid;

pub struct Scripted {
    pub id: HostId,
    pub secret: String,
    calls: u64,
}

impl Scripted {
    pub fn join(grid: &Grid, name: &str) -> Self {
        Self::join_with(grid, name, &grid.link)
    }

    pub fn join_with(grid: &Grid, name: &str, link: &JoinLink) -> Self {
        let secret = format!("{:x<32}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "0"));
        let call = grid.request(Method::POST, "/api/v1/agent/join").bearer_auth(&link.token);
        let reply: JoinReply = call
            .json(&json!({"version": VERSION, "name": name, "secret": secret}))
            .send()
            .unwrap()
            .json()
            .unwrap();
        Self { id: reply.host, secret, calls: 0 }
    }

    pub fn send(&self, grid: &Grid, body: Vec<u8>) -> Response {
        grid.request(Method::POST, "/api/v1/agent/sync")
            .bearer_auth(&self.secret)
            .body(body)
            .send()
            .unwrap()
    }

    pub fn sync(&mut self, grid: &Grid, request: SyncRequest, payload: &[u8]) -> SyncReply {
        self.calls += 1;
        let device =
            DeviceInfo { name: "script".into(), driver: "none".into(), ..DeviceInfo::default() };
        let abilities = Abilities { features: idlegrid_kernels::features(), ..request.abilities };
        let request =
            SyncRequest { version: VERSION, call: self.calls, device, abilities, ..request };
        self.send(grid, frame::encode(&request, payload).unwrap())
            .error_for_status()
            .unwrap()
            .json()
            .unwrap()
    }

    /// Waits for a lease.
    pub fn lease(&mut self, grid: &Grid) -> Grant {
        self.sync(grid, SyncRequest { wants_work: true, ..SyncRequest::default() }, &[])
            .grants
            .remove(0)
    }

    /// Reports blocks in which every number is `value`, and keeps the rest of the lease.
    pub fn report(
        &mut self,
        grid: &Grid,
        grant: &Grant,
        range: BlockRange,
        value: f32,
    ) -> SyncReply {
        let payload =
            value.to_le_bytes().repeat(range.len() as usize * grant.work.result_bytes() / 4);
        self.sync(grid, reporting(grant, range, payload.len()), &payload)
    }
}

pub fn reporting(grant: &Grant, range: BlockRange, bytes: usize) -> SyncRequest {
    let open = grant.lease.ranges.difference(&RangeSet::from(range));
    SyncRequest {
        claims: vec![Claim { lease: grant.lease.clone(), mac: grant.mac, open }],
        reports: vec![Report {
            lease: grant.lease.id,
            range,
            busy: Duration::from_millis(5).into(),
            bytes: bytes as u32,
            paces: Default::default(),
        }],
        ..SyncRequest::default()
    }
}
