//! An agent of protocol version 1 is told to upgrade, and loses nothing.

use idlegrid_api::HostState;
use idlegrid_common::{Digest, frame};
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

use crate::support::grid::{Grid, unchecked_job};
use crate::support::postgres::Database;
use crate::support::scripted::Scripted;

/// The status for a sync. On any 4xx status, a version 1 agent would discard its spooled results.
const RETRY: u16 = 503;
/// The status for a request to join. The agent reports this error at once.
const REFUSED: u16 = 400;

#[track_caller]
fn assert_told_to_upgrade(status: u16, call: RequestBuilder) {
    let reply = call.send().unwrap();
    assert_eq!(reply.status(), status);
    let problem: Value = reply.json().unwrap();
    let detail = problem["detail"].as_str().unwrap();
    assert!(
        detail.contains("protocol version 1") && detail.contains("upgrade the agent"),
        "{detail}"
    );
}

#[test]
fn every_call_for_work_says_to_upgrade_and_the_host_goes_on_afterwards() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let mut host = Scripted::join(&grid, "pc");
    let job = grid.submit(&unchecked_job());
    let grant = host.lease(&grid);
    let range = grant.lease.ranges.iter().next().unwrap();
    let call = |method, path: &str| {
        grid.request(method, &format!("/api/v1/agent/{path}")).bearer_auth(&host.secret)
    };

    let of = json!({"job": grant.lease.job_id, "round": 0});
    let lease = json!({"id": grant.lease.id, "of": of, "ranges": grant.lease.ranges});
    let claim = json!({"lease": lease, "mac": grant.mac, "open": grant.lease.ranges});
    // A call that holds no lease still parses as version 2, and one that holds a lease does not.
    for (claims, loaded) in [(json!([]), json!([])), (json!([claim]), json!([of]))] {
        let sync = json!({
            "version": 1, "device": {"index": 0, "name": "script", "driver": "none"}, "run": 0, "call": 2,
            "claims": claims, "reports": [], "failures": [], "loaded": loaded, "stocks": [],
            "wants_work": true, "leaving": false, "round_trip": 0,
        });
        assert_told_to_upgrade(
            RETRY,
            call(Method::POST, "sync").body(frame::encode(&sync, &[]).unwrap()),
        );
    }
    let exchange = frame::encode(&json!({"of": of, "lease": grant.lease.id}), &[]).unwrap();
    assert_told_to_upgrade(RETRY, call(Method::POST, "exchange").body(exchange));
    assert_told_to_upgrade(RETRY, call(Method::GET, &format!("inputs/{}", Digest::of(b"input"))));
    for secret in [host.secret.clone(), "n".repeat(32)] {
        let join = json!({"version": 1, "name": "pc", "secret": secret});
        let joining =
            grid.request(Method::POST, "/api/v1/agent/join").bearer_auth(&grid.link.token);
        assert_told_to_upgrade(REFUSED, joining.json(&join));
        let split = json!({"instance": 1, "host": join});
        assert_told_to_upgrade(REFUSED, call(Method::POST, "split").json(&split));
    }
    assert!(call(Method::GET, "host").send().unwrap().status().is_success());

    // After its upgrade it is the same host, and the result that it had not sent is accepted.
    assert_eq!(Scripted::join(&grid, "pc").id, host.id);
    host.report(&grid, &grant, range, 0.0);
    assert!(grid.status(job).progress > 0.0);
}

#[test]
fn an_admin_sees_why_the_host_does_not_work() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let mut host = Scripted::join(&grid, "pc");
    let sync = frame::encode(&json!({"version": 1}), &[]).unwrap();
    assert_eq!(host.send(&grid, sync).status(), RETRY);
    let status = grid.host(1);
    assert_eq!(status.state, HostState::Waiting);
    assert!(status.why.unwrap().contains("protocol version 1"));
    assert_eq!(status.reason.unwrap().advice.unwrap(), "upgrade the agent");

    grid.submit(&unchecked_job());
    host.lease(&grid);
    assert_eq!(grid.host(1).why, None);
}
