//! Credit follows accepted work, whatever a host says or sends.

use idlegrid_common::BlockRange;
use idlegrid_common::protocol::{Micros, Receipt};
use serde_json::json;

use crate::support::grid::{Grid, small_job, with};
use crate::support::postgres::Database;
use crate::support::scripted::{Scripted, reporting};
use crate::support::{on_both_databases, size_of_folder};

on_both_databases!(neither_repeats_nor_claims_of_time_earn_anything);

fn neither_repeats_nor_claims_of_time_earn_anything(database: Database) {
    let grid = Grid::without_expiry(database);
    grid.open_to_volunteers();
    let job = grid.submit(&with(small_job(), json!({"verify": "none"})));
    for (name, micros, repeats) in
        [("modest", 50_000, 1), ("slow", 5_000_000, 1), ("fast", 500, 10)]
    {
        let mut host = Scripted::join_with(&grid, name, &grid.link_for("vera"));
        let grant = host.lease(&grid);
        let start = grant.lease.ranges.iter().next().unwrap().start;
        let payload = vec![0; grant.work.result_bytes()];
        for repeat in 0..repeats {
            let mut call = reporting(&grant, BlockRange::new(start, start + 1), payload.len());
            call.reports[0].busy = Micros(micros);
            let receipt = if repeat == 0 { Receipt::Accepted } else { Receipt::Duplicate };
            assert_eq!(host.sync(&grid, call, &payload).receipts, [receipt]);
        }
    }
    grid.cancel(job);
    let credits: Vec<_> = grid.hosts().iter().map(|host| host.credit).collect();
    assert!(credits[0] > 0.0 && credits == [credits[0]; 3], "{credits:?}");
    let total = grid.admin().get(&grid, "accounts")["items"][1]["credit"].as_f64().unwrap();
    assert!((total - 3.0 * credits[0]).abs() < 0.003);
}

#[test]
fn a_volunteer_cannot_fill_the_disk_under_one_lease() {
    let grid = Grid::without_expiry(Database::Sqlite);
    grid.open_to_volunteers();
    let job = grid.submit(&with(small_job(), json!({"verify": "none", "size": "16x16"})));
    let mut host = Scripted::join_with(&grid, "pc", &grid.link_for("vera"));
    let grant = host.lease(&grid);
    let start = grant.lease.ranges.iter().next().unwrap().start;
    let is_refused = |_: &u64| {
        host.report(&grid, &grant, BlockRange::new(start, start + 1), 1.0).receipts
            == [Receipt::Refused]
    };
    assert_eq!((0..200).find(is_refused), Some(2 * grid.status(job).blocks + 102));
}

#[test]
fn a_refused_result_is_stored_nowhere() {
    let grid = Grid::without_expiry(Database::Sqlite);
    grid.open_to_volunteers();
    grid.submit(&small_job());
    let mut host = Scripted::join_with(&grid, "pc", &grid.link_for("vera"));
    let grant = host.lease(&grid);
    let junk = 8 << 20;
    let start = grant.lease.ranges.iter().next().unwrap().start;
    let size = grant.work.result_bytes();
    let [mut call, oversized] =
        [size, junk].map(|bytes| reporting(&grant, BlockRange::new(start, start + 1), bytes));
    call.reports.extend(oversized.reports);
    assert_eq!(
        host.sync(&grid, call, &vec![1; size + junk]).receipts,
        [Receipt::Accepted, Receipt::Refused]
    );
    assert!(size_of_folder(&grid.path("server")) < junk as u64);
}
