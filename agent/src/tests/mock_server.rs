//! A server on loopback that answers as a test tells it to.

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use idlegrid_api::Problem;
use idlegrid_common::protocol::{SyncReply, SyncRequest};
use idlegrid_common::{Address, frame};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::result_spool::Call;

/// The contents of every input.
pub const INPUT: &[u8] = b"0123456789";

type Answer = dyn Fn(&SyncRequest) -> Result<SyncReply, String> + Send + Sync;

pub struct MockServer {
    pub address: Address,
    /// The sync calls that it has had.
    pub calls: mpsc::UnboundedReceiver<Call>,
}

impl MockServer {
    /// An error from `answer` is sent as the detail of a 400. A join gets the answer to an empty sync.
    pub async fn start(
        answer: impl Fn(&SyncRequest) -> Result<SyncReply, String> + Send + Sync + 'static,
    ) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        let sync = move |State(answer): State<Arc<Answer>>, body: Bytes| async move {
            let (request, payload) = frame::decode(&body).unwrap();
            let response = respond(answer(&request));
            sender.send((request, payload.to_vec())).ok();
            response
        };
        let join = |State(answer): State<Arc<Answer>>| async move {
            respond(answer(&SyncRequest::default()))
        };
        let routes = Router::new()
            .route("/api/v1/agent/sync", post(sync))
            .route("/api/v1/agent/join", post(join))
            .route("/api/v1/agent/inputs/{digest}", get(INPUT))
            .with_state(Arc::new(answer) as Arc<Answer>);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { address, calls }
    }
}

fn respond(answer: Result<SyncReply, String>) -> Response {
    match answer {
        Ok(reply) => Json(reply).into_response(),
        Err(detail) => {
            let problem = Problem { title: "Bad Request".into(), status: 400, detail };
            (StatusCode::BAD_REQUEST, Json(problem)).into_response()
        }
    }
}
