//! A load balancer between agents and servers that injects network faults, and records
//! acknowledgements.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Response};
use idlegrid_common::protocol::{Receipt, Report, SyncReply, SyncRequest};
use idlegrid_common::{Address, JobId, SplitMix64, frame};
use tokio::runtime::Runtime;
use tokio::time::sleep;

use crate::support::grid::Grid;
use crate::support::proxy::broken_off;

/// One call in this many gets a fault.
const ODDS: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NetworkFault {
    DropCall,
    DropReply,
    CutCall,
    CutReply,
    Delay,
    /// The call is delivered a second time, after later calls.
    Repeat,
}

pub type Acknowledged = (JobId, Report, Receipt);

struct Shared {
    servers: Vec<String>,
    client: reqwest::Client,
    random: Mutex<SplitMix64>,
    acknowledged: Mutex<Vec<Acknowledged>>,
    sent: Mutex<Vec<Report>>,
    tally: Mutex<BTreeMap<NetworkFault, u64>>,
}

pub struct Network {
    pub address: Address,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

impl Network {
    pub fn start(servers: &[Grid], seed: u64) -> Self {
        let runtime = Runtime::new().unwrap();
        let shared = Arc::new(Shared {
            servers: servers.iter().map(|grid| grid.link.server.url.clone()).collect(),
            client: reqwest::Client::builder().no_proxy().build().unwrap(),
            random: SplitMix64::new(seed).into(),
            acknowledged: Mutex::default(),
            sent: Mutex::default(),
            tally: Mutex::default(),
        });
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string().parse().unwrap();
        let app = axum::Router::new().fallback(pass).layer(DefaultBodyLimit::disable());
        runtime.spawn(axum::serve(listener, app.with_state(Arc::clone(&shared))).into_future());
        Self { address, shared, _runtime: runtime }
    }

    /// Every report that a server has acknowledged, even if the reply never reached the agent.
    pub fn acknowledged(&self) -> Vec<Acknowledged> {
        self.shared.acknowledged.lock().unwrap().clone()
    }

    /// Every report that an agent has tried to send.
    pub fn sent(&self) -> Vec<Report> {
        self.shared.sent.lock().unwrap().clone()
    }

    pub fn tally(&self) -> BTreeMap<NetworkFault, u64> {
        self.shared.tally.lock().unwrap().clone()
    }
}

async fn pass(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    use NetworkFault::*;
    if uri.path().ends_with("/sync") {
        let request: SyncRequest = frame::decode(&body).unwrap().0;
        shared.sent.lock().unwrap().extend(request.reports);
    }
    let draw = |bound: u64| shared.random.lock().unwrap().next_u64() % bound;
    let fault = [DropCall, DropReply, CutCall, CutReply, Delay, Repeat]
        .get(draw(6 * ODDS) as usize)
        .copied();
    fault.inspect(|&fault| *shared.tally.lock().unwrap().entry(fault).or_default() += 1);
    let call = || {
        let server = &shared.servers[draw(shared.servers.len() as u64) as usize];
        shared.client.request(method.clone(), format!("{server}{uri}")).headers(headers.clone())
    };
    let lag = Duration::from_millis(draw(700));
    let hang_up = || broken_off(Vec::new()).into_response();
    match fault {
        Some(DropCall) => return hang_up(),
        Some(CutCall) => {
            let half = broken_off(body[..body.len() / 2].into()).into_data_stream();
            call().body(reqwest::Body::wrap_stream(half)).send().await.ok();
            return hang_up();
        }
        Some(Delay) => sleep(lag).await,
        Some(Repeat) => {
            let shared = Arc::clone(&shared);
            let again = call();
            let body = body.clone();
            tokio::spawn(async move {
                sleep(lag).await;
                shared.send(again, body).await
            });
        }
        _ => {}
    }
    match (shared.send(call(), body.clone()).await, fault) {
        (None, _) | (_, Some(DropReply)) => hang_up(),
        (Some((head, reply)), Some(CutReply)) => {
            (head, broken_off(reply[..reply.len() / 2].into())).into_response()
        }
        (Some(whole), _) => whole.into_response(),
    }
}

impl Shared {
    async fn send(
        &self,
        call: reqwest::RequestBuilder,
        body: Bytes,
    ) -> Option<(axum::http::response::Parts, Bytes)> {
        let response = call.body(body.clone()).send().await.ok()?;
        let is_sync = response.status().is_success() && response.url().path().ends_with("/sync");
        let mut head = Response::new(()).into_parts().0;
        (head.status, head.headers) = (response.status(), response.headers().clone());
        let reply = response.bytes().await.ok()?;
        if is_sync {
            let request: SyncRequest = frame::decode(&body).unwrap().0;
            let receipts = serde_json::from_slice::<SyncReply>(&reply).unwrap().receipts;
            let job = |report: &Report| request.claim(report.lease).unwrap().lease.job_id;
            let stored = request
                .reports
                .iter()
                .zip(receipts)
                .map(|(report, receipt)| (job(report), *report, receipt));
            let stored = stored.filter(|it| matches!(it.2, Receipt::Accepted | Receipt::Duplicate));
            self.acknowledged.lock().unwrap().extend(stored);
        }
        Some((head, reply))
    }
}
