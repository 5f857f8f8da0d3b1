//! A data folder that the last release of protocol version 1 wrote, and servers of other versions.
//!
//! The files in `protocol_1/` were written by that release's own types. Its spool has the last calls of two
//! devices, with three blocks each, of jobs 5 and 6.

use std::fs;
use std::time::Duration;

use idlegrid_common::protocol::{SyncReply, SyncRequest, VERSION};
use idlegrid_common::{BlockRange, Digest, HostId, JobId, JoinLink, LeaseId, frame};
use tempfile::TempDir;
use tokio::sync::watch;

use super::mock_server::MockServer;
use crate::context::AgentContext;
use crate::folder::{IDENTITY, INPUTS, UNDELIVERED};
use crate::identity::{Identity, Joining};
use crate::result_spool::ResultSpool;
use crate::{DataFolder, Limits};

const OLD_SPOOL: &[u8] = include_bytes!("protocol_1/undelivered.bin");
const OLD_IDENTITY: &[u8] = include_bytes!("protocol_1/identity.json");
/// What a server of version 1 says to a request with claims, and to one without.
const UNPARSED: &str = "the frame's message is malformed: missing field `of` at line 1 column 420";
const TOO_NEW: &str = "the agent speaks protocol version 2, and this server (release 0.1.0) only 1 to 1; upgrade the server";
const TOO_OLD: &str = "the agent speaks protocol version 2, and this server (release 9.0.0) only 3; upgrade the agent";

fn old_folder() -> (TempDir, DataFolder) {
    let scratch = TempDir::new().unwrap();
    let folder = DataFolder::at(scratch.path()).unwrap();
    fs::write(folder.join(UNDELIVERED), OLD_SPOOL).unwrap();
    fs::write(folder.join(IDENTITY), OLD_IDENTITY).unwrap();
    (scratch, folder)
}

/// Delivers the folder's spool, and returns the requests that a server of this version gets.
async fn deliver(folder: &DataFolder) -> Vec<SyncRequest> {
    let mut server = MockServer::start(|_| Ok(SyncReply::default())).await;
    let agent = AgentContext::standalone(&server.address, &folder.join(INPUTS)).unwrap();
    ResultSpool::load(folder).deliver(&agent).await.unwrap();
    let mut requests = Vec::new();
    while let Ok((request, payload)) = server.calls.try_recv() {
        assert_eq!(payload, b"aaaabbbbcccc");
        requests.push(request);
    }
    requests
}

#[test]
fn an_old_identity_is_read() {
    let (_scratch, folder) = old_folder();
    let identity = Identity::load(&folder).unwrap();
    assert_eq!((identity.host, identity.volunteer.as_deref()), (HostId(4), Some("ada")));
    assert_eq!(serde_json::to_vec_pretty(&identity).unwrap(), OLD_IDENTITY);
}

#[tokio::test]
async fn an_old_spool_is_delivered_whole() {
    let (_scratch, folder) = old_folder();
    let requests = deliver(&folder).await;
    assert_eq!(requests.len(), 2);
    for (request, job) in requests.iter().zip([5, 6]) {
        let claim = &request.claims[0];
        assert_eq!(request.version, VERSION);
        assert_eq!((claim.lease.id, claim.lease.job_id), (LeaseId(70 + job), JobId(job)));
        assert_eq!(claim.lease.ranges, BlockRange::new(10, 30).into());
        assert_eq!(claim.mac, Digest::of(b"signature"));
        assert_eq!(request.reports[0].range, BlockRange::new(10, 13));
        assert_eq!((request.usage[0].job_id, request.usage[0].fetched), (JobId(job), 50_000));
        assert!(request.cache_inventories[0].slices.has(2));
        assert_eq!(request.device.driver, "example, kernel set 3");
    }
    assert_eq!(requests[0].run, u64::MAX);
    assert_eq!(requests[1].failures[0].message, "it crashed");
}

#[tokio::test]
async fn an_old_spool_is_converted_once() {
    let (_scratch, folder) = old_folder();
    ResultSpool::load(&folder);
    let converted = fs::read(folder.join(UNDELIVERED)).unwrap();
    let first = &converted[32..];
    let first = &first[..frame::length(first.first_chunk().unwrap()).unwrap()];
    assert_eq!(frame::decode::<SyncRequest>(first).unwrap().0.version, VERSION);
    assert_eq!(deliver(&folder).await.len(), 2);
    assert_eq!(fs::read(folder.join(UNDELIVERED)).unwrap(), converted);
}

#[tokio::test]
async fn a_damaged_call_is_not_sent() {
    let (_scratch, folder) = old_folder();
    let mut damaged = OLD_SPOOL.to_vec();
    *damaged.last_mut().unwrap() ^= 1;
    fs::write(folder.join(UNDELIVERED), damaged).unwrap();
    assert_eq!(deliver(&folder).await.len(), 1);
}

#[tokio::test]
async fn results_wait_while_the_server_has_another_version() {
    for (refusal, advice) in [
        (UNPARSED, "upgrade the server"),
        (TOO_NEW, "upgrade the server"),
        (TOO_OLD, "upgrade the agent"),
    ] {
        let (_scratch, folder) = old_folder();
        let mut server = MockServer::start(move |_| Err(refusal.into())).await;
        let agent = AgentContext::standalone(&server.address, &folder.join(INPUTS)).unwrap();
        let mut spool = ResultSpool::load(&folder);
        tokio::select! {
            _ = spool.deliver(&agent) => panic!("the results were dropped"),
            _ = async { (server.calls.recv().await, server.calls.recv().await) } => {}
        }
        let error = agent.activity.borrow().server_error.clone().unwrap();
        assert!(error.contains("protocol version") && error.ends_with(advice), "{error}");
        spool.store(&folder).unwrap();
        assert_eq!(deliver(&folder).await.len(), 2);
    }
}

#[tokio::test]
async fn joining_a_server_of_another_version_keeps_the_identity_and_the_spool() {
    let (_scratch, folder) = old_folder();
    let server = MockServer::start(|_| Err(TOO_NEW.into())).await;
    let link = JoinLink { server: server.address, token: "link".into() };
    let limits = watch::channel(Limits::default()).1;
    let joining = Joining { link, volunteer: None, renews_consent: true, patience: Duration::ZERO };
    let error = Identity::join(&folder, joining, limits, drop).await.err().unwrap();
    assert!(error.to_string().ends_with("upgrade the server"), "{error}");
    assert_eq!(fs::read(folder.join(IDENTITY)).unwrap(), OLD_IDENTITY);
    assert_eq!(fs::read(folder.join(UNDELIVERED)).unwrap(), OLD_SPOOL);
}
