//! The protocol under lost, late, repeated and forged messages.

use std::collections::HashSet;

use idlegrid_api::JobState;
use idlegrid_common::protocol::{Receipt, SyncRequest};
use idlegrid_common::{BlockRange, frame};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::grid::{Grid, small_job, undisturbed};
use crate::support::postgres::Database;
use crate::support::proxy::{Proxy, Record};
use crate::support::scripted::{Scripted, reporting};
use crate::support::{on_both_databases, pixels};

on_both_databases!(
    a_late_result_is_recorded_and_overwrites_nothing,
    a_result_that_arrives_ten_times_counts_once,
    a_lease_outlives_a_restart_and_a_forged_one_is_refused,
    a_large_result_goes_through_the_blob_store,
);

/// A picture of eight blocks in one row, in loop order. A single device's first lease has four.
fn strip() -> Value {
    json!({"kind": "render", "scene": "box.glb", "size": "64x8", "samples": 1, "rule": "fac2"})
}

#[test]
fn a_grant_whose_reply_is_lost_many_times_is_given_again_unchanged() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record { grants_to_lose: 5, ..Record::default() });
    let job = grid.submit(&small_job());
    let _agent = grid.agent_via("a", &proxy.link);
    assert!(grid.finish(job) == undisturbed(&small_job(), "native"));
    let record = proxy.record();
    let granted: Vec<_> = record
        .calls
        .iter()
        .flat_map(|(_, reply)| &reply.grants)
        .map(|grant| &grant.lease)
        .collect();
    assert!(granted[..6].iter().all(|lease| lease == &granted[0]));
    assert_eq!(
        granted[5..].iter().map(|lease| lease.ranges.len()).sum::<u64>(),
        64,
        "no block was leased twice"
    );
}

fn a_late_result_is_recorded_and_overwrites_nothing(database: Database) {
    let grid = Grid::start(database);
    let job = grid.submit(&strip());
    let mut late = Scripted::join(&grid, "late");
    let mut prompt = Scripted::join(&grid, "prompt");
    let first = late.lease(&grid);
    grid.server.wait_for_log("leases have expired");
    let second = prompt.lease(&grid);
    assert_eq!(first.lease.ranges, second.lease.ranges);

    assert_eq!(
        prompt.report(&grid, &second, BlockRange::new(1, 3), 2.0).receipts,
        [Receipt::Accepted]
    );
    assert_eq!(
        late.report(&grid, &first, BlockRange::new(0, 4), 1.0).receipts,
        [Receipt::Accepted]
    );
    let reply = prompt.report(&grid, &second, BlockRange::new(3, 4), 2.0);
    assert_eq!((reply.receipts, reply.kept), (vec![Receipt::Duplicate], vec![]));
    let recorded: Vec<_> = grid
        .attempts(job)
        .iter()
        .map(|attempt| (attempt.host, attempt.range.len(), attempt.accepted.len()))
        .collect();
    assert_eq!(recorded, [(prompt.id, 2, 2), (late.id, 4, 2), (prompt.id, 1, 0)]);

    let _agent = grid.agent("real");
    let picture = pixels(&grid.finish(job));
    assert_eq!([0, 8, 16, 24].map(|x| picture[x][0]), [1.0, 2.0, 2.0, 1.0]);
}

fn a_result_that_arrives_ten_times_counts_once(database: Database) {
    let grid = Grid::start(database);
    let job = grid.submit(&strip());
    let mut host = Scripted::join(&grid, "echo");
    let grant = host.lease(&grid);
    let range = BlockRange::new(0, 2);
    let mut receipts = Vec::new();
    for time in 0..10 {
        if time == 5 {
            grid.server.wait_for_log("leases have expired");
        }
        receipts.extend(host.report(&grid, &grant, range, 1.0 + time as f32).receipts);
    }
    assert_eq!((receipts[0], &receipts[1..]), (Receipt::Accepted, &[Receipt::Duplicate; 9][..]));
    assert_eq!((grid.attempts(job).len(), grid.status(job).progress), (1, 0.25));

    let _agent = grid.agent("real");
    assert_eq!(pixels(&grid.finish(job))[0], [1.0; 3]);
    assert_eq!(host.report(&grid, &grant, range, 1.0).receipts, [Receipt::JobOver]);
}

fn a_lease_outlives_a_restart_and_a_forged_one_is_refused(database: Database) {
    let mut grid = Grid::without_expiry(database);
    let job = grid.submit(&strip());
    let other_job = grid.submit(&strip());
    let mut holder = Scripted::join(&grid, "holder");
    let mut thief = Scripted::join(&grid, "thief");
    let grant = holder.lease(&grid);
    grid.server.end(Signal::KILL);
    grid.restart();

    let mut widened = grant.clone();
    let mut moved = grant.clone();
    widened.lease.ranges = BlockRange::new(0, 8).into();
    moved.lease.job_id = other_job;
    let range = BlockRange::new(0, 2);
    for reply in [
        thief.report(&grid, &grant, range, 1.0),
        holder.report(&grid, &widened, range, 1.0),
        holder.report(&grid, &moved, range, 1.0),
        holder.report(&grid, &grant, BlockRange::new(3, 5), 1.0),
        holder.sync(&grid, reporting(&grant, range, 8), &[0; 8]),
    ] {
        assert_eq!(reply.receipts, [Receipt::Refused]);
    }
    assert!(grid.attempts(job).is_empty() && grid.attempts(other_job).is_empty());
    let reply = holder.report(&grid, &grant, BlockRange::new(0, 1), 1.0);
    assert_eq!(reply.receipts, [Receipt::Accepted]);
    assert!(reply.kept[0].ranges.covers(BlockRange::new(2, 3)));
}

fn a_large_result_goes_through_the_blob_store(database: Database) {
    let grid = Grid::without_expiry(database);
    let spec = json!({"kind": "render", "scene": "box.glb", "size": "256x256", "samples": 1, "rule": "fac2",
        "verify": "none"});
    let mut host = Scripted::join(&grid, "bulk");
    let mut report_half = |value: f32| {
        let job = grid.submit(&spec);
        let grant = host.lease(&grid);
        assert_eq!(
            host.report(&grid, &grant, BlockRange::new(0, 512), value).receipts,
            [Receipt::Accepted]
        );
        let name = idlegrid_common::Digest::of(&value.to_le_bytes().repeat(512 * 192)).to_string();
        (job, grid.path("server/blobs").join(&name[..2]).join(name))
    };
    let (job, blob) = report_half(3.0);
    assert!(blob.exists());
    let mut agent = grid.agent("real");
    assert_eq!(
        pixels(&grid.finish(job)).iter().filter(|&&pixel| pixel == [3.0; 3]).count(),
        512 * 64
    );

    // Damage to a stored result fails the job, and never makes a wrong picture.
    agent.end(Signal::TERM);
    let (job, blob) = report_half(4.0);
    std::fs::write(blob, vec![0; 512 * 768]).unwrap();
    let _agent = grid.agent("real");
    let failed: idlegrid_api::JobStatus = grid.get(&format!("jobs/{job}?wait=25")).json().unwrap();
    assert_eq!(failed.state, JobState::Failed);
    assert!(failed.error.unwrap().contains("damaged"));
}

#[test]
fn malformed_calls_are_refused_by_cause_and_absurd_numbers_do_no_harm() {
    let grid = Grid::start(Database::Sqlite);
    let job = grid.submit(&small_job());
    let mut host = Scripted::join(&grid, "wild");
    let grant = host.lease(&grid);
    let sound = SyncRequest { version: 2, ..reporting(&grant, BlockRange::new(0, 1), 768) };
    let changed = |change: fn(&mut SyncRequest)| {
        let mut request = sound.clone();
        change(&mut request);
        frame::encode(&request, &[0; 768]).unwrap()
    };
    let mut causes = HashSet::new();
    for body in [
        b"{}".to_vec(),
        frame::encode(&json!({"version": "one"}), &[]).unwrap(),
        changed(|request| request.version = 99),
        changed(|request| request.reports[0].bytes = u32::MAX),
        changed(|request| request.claims = vec![request.claims[0].clone(); 257]),
    ] {
        let response = host.send(&grid, body);
        assert_eq!(response.status(), 400);
        assert!(causes.insert(response.json::<Value>().unwrap()["detail"].to_string()));
    }
    for body in [
        changed(|request| request.reports[0].range = BlockRange::new(u64::MAX, 0)),
        changed(|request| request.reports[0].range = BlockRange::new(0, u64::MAX)),
        changed(|request| {
            (request.call, request.reports[0].busy.0, request.wants_work) = (5, 0, true)
        }),
        changed(|request| {
            (request.call, request.reports[0].busy.0, request.round_trip.0, request.wants_work) =
                (6, u64::MAX, u64::MAX, true)
        }),
        changed(|request| request.device.name = "'; DROP TABLE jobs; --\0".repeat(1000)),
    ] {
        assert_eq!(host.send(&grid, body).status(), 200);
        assert_eq!(grid.status(job).state, JobState::Running);
    }
    let _agent = grid.agent("real");
    grid.finish(job);
}
