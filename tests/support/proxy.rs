//! An HTTP proxy between agents and a server, which records calls and injects faults.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use idlegrid_common::protocol::{Grant, Receipt, SyncReply, SyncRequest};
use idlegrid_common::{JobId, JoinLink, RangeSet, frame};

use super::cheat::Cheat;

/// What the proxy has recorded, and which faults it is to inject. It assumes a single job.
#[derive(Default)]
pub struct Record {
    /// Each call that the server answered.
    pub calls: Vec<(SyncRequest, SyncReply)>,
    /// The blocks of every acknowledged report.
    pub acknowledged: RangeSet,
    /// Blocks that were leased by a call that began after they were acknowledged.
    pub leased_again: RangeSet,
    /// The `Range` header of each download of an input.
    pub downloads: Vec<Option<String>>,
    /// Once this many blocks are acknowledged, every call fails. That keeps the job from finishing
    /// before the test has injected its fault, however fast the machine is.
    pub gate: Option<u64>,
    /// How many more replies that grant a lease are to be dropped.
    pub grants_to_lose: u32,
    /// How many more syncs are to get a 503 with `Retry-After: 2`.
    pub calls_to_turn_away: u32,
    /// When each of those replies was sent.
    pub turned_away_at: Vec<Instant>,
    /// How many more input downloads are to get one wrong byte.
    pub downloads_to_corrupt: u32,
    /// How many more input downloads are to be cut off half way.
    pub downloads_to_cut: u32,
    /// The total size of all input downloads.
    pub bytes_downloaded: u64,
    /// A bandwidth limit that all input downloads share.
    pub bytes_a_second: Option<u64>,
    /// The total size of the files that were uploaded with `PUT` before a job.
    pub bytes_put: u64,
    /// How many more result downloads are to be cut off half way.
    pub results_to_cut: u32,
    /// The `Range` header of each result download that has one.
    pub result_ranges: Vec<String>,
    /// A request with a larger body is refused, as nginx does it.
    pub largest_body: Option<usize>,
    /// How the proxy falsifies the agent's results.
    pub cheat: Option<Cheat>,
}

struct Shared {
    server: String,
    client: reqwest::Client,
    record: Mutex<Record>,
    /// The latest grant of each job. Short grants are recorded in full.
    grants: Mutex<HashMap<JobId, Grant>>,
    line: tokio::sync::Mutex<()>,
}

pub struct Proxy {
    /// Joins the grid through the proxy.
    pub link: JoinLink,
    shared: Arc<Shared>,
    _runtime: tokio::runtime::Runtime,
}

impl Proxy {
    pub fn start(link: &JoinLink, record: Record) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let shared = Arc::new(Shared {
            server: link.server.url.clone(),
            client,
            record: Mutex::new(record),
            grants: Mutex::default(),
            line: Default::default(),
        });
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let link = JoinLink {
            server: listener.local_addr().unwrap().to_string().parse().unwrap(),
            token: link.token.clone(),
        };
        let app = axum::Router::new().fallback(forward).layer(DefaultBodyLimit::disable());
        let app = app.with_state(Arc::clone(&shared));
        runtime.spawn(axum::serve(listener, app).into_future());
        Self { link, shared, _runtime: runtime }
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.shared.record.lock().unwrap()
    }
}

fn use_up(count: &mut u32) -> bool {
    std::mem::replace(count, count.saturating_sub(1)) > 0
}

async fn forward(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    mut headers: HeaderMap,
    mut body: Bytes,
) -> Response {
    let (acknowledged_before, gate, speed) = {
        let mut record = shared.record.lock().unwrap();
        if uri.path().ends_with("/sync") && use_up(&mut record.calls_to_turn_away) {
            record.turned_away_at.push(Instant::now());
            return (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "2")]).into_response();
        }
        if record.largest_body.is_some_and(|largest| body.len() > largest) {
            return (StatusCode::PAYLOAD_TOO_LARGE, "<html>too large</html>").into_response();
        }
        record.bytes_put += if method == Method::PUT { body.len() as u64 } else { 0 };
        if uri.path().ends_with("/sync")
            && let Some(cheat) = &mut record.cheat
        {
            body = cheat.spoil_call(&body).into();
            headers.remove("content-length");
        }
        (record.acknowledged.clone(), record.gate, record.bytes_a_second)
    };
    if gate.is_some_and(|gate| acknowledged_before.len() >= gate) {
        return StatusCode::BAD_GATEWAY.into_response();
    }
    let range = headers.get("range").map(|range| range.to_str().unwrap().to_owned());
    let call = shared
        .client
        .request(method, format!("{}{}", shared.server, uri.path_and_query().unwrap()))
        .headers(headers)
        .body(body.clone());
    let Ok(response) = call.send().await else { return StatusCode::BAD_GATEWAY.into_response() };
    let status = response.status();
    let tag = response.headers().get("etag").map(|tag| [("etag", tag.clone())]);
    let Ok(mut reply) = response.bytes().await.map(Vec::from) else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    if let Some(speed) = speed.filter(|_| uri.path().contains("/inputs/")) {
        let _mine = shared.line.lock().await;
        tokio::time::sleep(Duration::from_secs_f64(reply.len() as f64 / speed as f64)).await;
    }

    let record = &mut *shared.record.lock().unwrap();
    if status.is_success() && uri.path().contains("/inputs/") {
        record.downloads.push(range);
        record.bytes_downloaded += reply.len() as u64;
        let middle = reply.len() / 2;
        reply[middle] ^= u8::from(use_up(&mut record.downloads_to_corrupt));
        if use_up(&mut record.downloads_to_cut) {
            reply.truncate(middle);
            return (status, broken_off(reply)).into_response();
        }
    } else if status.is_success() && uri.path().ends_with("/result") {
        record.result_ranges.extend(range);
        if use_up(&mut record.results_to_cut) {
            reply.truncate(reply.len() / 2);
            return (status, tag, broken_off(reply)).into_response();
        }
    } else if status.is_success() && uri.path().ends_with("/sync") {
        let (request, mut answer): (SyncRequest, SyncReply) =
            (frame::decode(&body).unwrap().0, serde_json::from_slice(&reply).unwrap());
        if let Some(cheat) = &mut record.cheat {
            cheat.spoil_reply(&mut answer);
            reply = serde_json::to_vec(&answer).unwrap();
        }
        let mut grants = shared.grants.lock().unwrap();
        answer.expand_grants(|job| grants.get(&job));
        grants.extend(answer.grants.iter().map(|grant| (grant.lease.job_id, grant.clone())));
        let stored = request
            .reports
            .iter()
            .zip(&answer.receipts)
            .filter(|(_, receipt)| matches!(receipt, Receipt::Accepted | Receipt::Duplicate));
        record.acknowledged.extend(stored.map(|(report, _)| report.range));
        for grant in &answer.grants {
            record
                .leased_again
                .extend(grant.lease.ranges.intersection(&acknowledged_before).iter());
        }
        let lose = !answer.grants.is_empty() && use_up(&mut record.grants_to_lose);
        record.calls.push((request, answer));
        if lose {
            return broken_off(Vec::new()).into_response();
        }
    }
    (status, tag, reply).into_response()
}

/// A body that sends `beginning`, and then breaks the connection.
pub fn broken_off(beginning: Vec<u8>) -> Body {
    use futures_util::{StreamExt, stream};
    let breaking = async {
        tokio::task::yield_now().await;
        Err(std::io::Error::other("cut"))
    };
    let pieces: Vec<_> = beginning.chunks(4096).map(|piece| Ok(piece.to_vec())).collect();
    Body::from_stream(stream::iter(pieces).chain(stream::once(breaking)))
}
