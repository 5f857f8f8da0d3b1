//! Events, previews, timelines and ranges.

use std::io::{BufRead, BufReader, Cursor};

use idlegrid_api::{HeatMap, JobState, JobStatus, Timeline};
use idlegrid_common::protocol::SyncRequest;
use idlegrid_common::{Abilities, BlockRange, JobId};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::grid::{Grid, small_job, unchecked_job, with};
use crate::support::postgres::Database;
use crate::support::scripted::Scripted;
use crate::support::{on_both_databases, until};

on_both_databases!(a_timeline_marks_lost_and_copied_work_and_outlasts_restarts);

#[test]
fn events_follow_a_job_to_its_end_and_stop_for_a_revoked_token() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let owner = grid.person("olga", "owner");
    owner.submit(&grid, &small_job());
    let [mut own, mut admins] = [&owner, &grid.admin()].map(|person| {
        let reply = person.send(&grid, "GET jobs/1/events", Value::Null);
        assert_eq!(reply.headers()["content-type"], "text/event-stream");
        BufReader::new(reply)
            .lines()
            .map(Result::unwrap)
            .filter(|line| !line.is_empty() && !line.starts_with(':'))
    });
    let status = |line: &str| {
        serde_json::from_str::<JobStatus>(line.strip_prefix("data: ").unwrap()).unwrap()
    };
    assert_eq!(status(&own.next().unwrap()).waiting.unwrap(), "no PC has joined the grid");
    grid.change_account(&owner, json!({"disabled": true}));
    assert_eq!(own.next(), None);

    grid.act(JobId(1), "pause");
    assert!(admins.any(|line| status(&line).state == JobState::Paused));
    grid.act(JobId(1), "resume");
    let _agent = grid.agent("a");
    let rest = admins.collect::<Vec<_>>();
    let [.., name, last] = &rest[..] else { panic!("{rest:?}") };
    assert_eq!((&**name, status(last).state), ("event: end", JobState::Done));

    let whole = grid.get("jobs/1/result");
    let tag = whole.headers()["etag"].to_str().unwrap().to_owned();
    let file = whole.bytes().unwrap();
    for (range, known, status, part) in [
        ("bytes=8-15", &*tag, 206, &file[8..16]),
        ("bytes=-5", &tag, 206, &file[file.len() - 5..]),
        ("bytes=8-", "\"another\"", 200, &file),
    ] {
        let reply = grid
            .admin()
            .request(&grid, "GET jobs/1/result")
            .header("range", range)
            .header("if-range", known)
            .send()
            .unwrap();
        assert!(reply.status() == status && reply.bytes().unwrap() == part, "{range}");
    }
}

fn a_timeline_marks_lost_and_copied_work_and_outlasts_restarts(database: Database) {
    let mut grid = Grid::start(database);
    let job = grid.submit(&with(unchecked_job(), json!({"rule": "css", "rule_params": {"k": 8}})));
    let timeline = |grid: &Grid, query: &str| {
        grid.get(&format!("jobs/1/timeline{query}")).json::<Timeline>().unwrap()
    };
    let [mut first, mut second] = ["first", "second"].map(|name| Scripted::join(&grid, name));
    let grant = first.lease(&grid);
    first.report(&grid, &grant, BlockRange::new(0, 3), 1.0);
    until("its lease expires", || (timeline(&grid, "").total.lost == 5).then_some(()));
    let again = second.lease(&grid);
    second.report(&grid, &again, again.lease.ranges.iter().next().unwrap(), 1.0);
    first.report(&grid, &grant, BlockRange::new(3, 8), 1.0);

    let counts = |lanes: Timeline| {
        let of = |lane: &idlegrid_api::Lane| {
            lane.stretches.iter().map(|s| [s.accepted, s.copied, s.lost]).collect::<Vec<_>>()
        };
        lanes.items.iter().map(|lane| (lane.name.clone(), of(lane))).collect::<Vec<_>>()
    };
    let expected = [
        ("first".into(), vec![[3, 0, 0], [0, 0, 5], [0, 5, 0]]),
        ("second".into(), vec![[again.lease.ranges.len(), 0, 0]]),
    ];
    assert_eq!(counts(timeline(&grid, "")), expected);
    grid.server.end(Signal::TERM);
    grid.restart();
    let _agent = grid.agent("a");
    grid.finish(job);
    let page = timeline(&grid, "?limit=2");
    let finish = grid.status(job).finish.unwrap();
    assert_eq!((page.lanes, page.next, page.total.accepted), (3, Some(2), 64));
    assert_eq!(counts(page), expected);
    assert!(0.0 < finish.ideal_seconds && finish.ideal_seconds <= finish.seconds, "{finish:?}");
    assert!(timeline(&grid, "?cursor=2").items[0].stretches.iter().all(|stretch| !stretch.open));
}

fn decode(file: &[u8]) -> ((u32, u32), Vec<u8>) {
    let mut reader = png::Decoder::new(Cursor::new(file)).read_info().unwrap();
    let mut codes = vec![0; reader.output_buffer_size().unwrap()];
    reader.next_frame(&mut codes).unwrap();
    (reader.info().size(), codes)
}

#[test]
fn a_preview_has_the_pixels_that_the_result_will_and_the_heat_is_where_the_cost_is() {
    let grid = Grid::start(Database::Sqlite);
    let picture =
        |path: String| decode(&grid.get(&path).error_for_status().unwrap().bytes().unwrap());
    for spec in [
        with(small_job(), json!({"size": "45x21"})),
        json!({"kind": "mandelbrot", "size": "650x50"}),
    ] {
        let spec = with(spec, json!({"rule": "css", "rule_params": {"k": 1}}));
        let id = grid.admin().submit(&grid, &spec).json::<JobStatus>().unwrap().id;
        let mut laggard = Scripted::join(&grid, &format!("laggard{id}"));
        let abilities =
            Abilities { features: idlegrid_kernels::features(), ..Abilities::default() };
        let grant = laggard
            .sync(&grid, SyncRequest { abilities, wants_work: true, ..SyncRequest::default() }, &[])
            .grants
            .remove(0);
        let agent = grid.agent("a");
        until("the others are in", || {
            laggard.report(&grid, &grant, BlockRange::new(0, 0), 0.0);
            let job = grid.status(id);
            ((job.progress * job.blocks as f64).round() as u64 == job.blocks - 1).then_some(())
        });
        grid.act(id, "pause");
        let block_pixels = if spec["kind"] == "render" { 64 } else { 512 };
        let (size, partial) = until("the preview has them", || {
            Some(picture(format!("jobs/{id}/preview"))).filter(|(_, codes)| {
                codes.chunks(4).filter(|pixel| pixel[3] == 0).count() == block_pixels
            })
        });
        grid.act(id, "resume");
        grid.get(&format!("jobs/{id}?wait=60"));
        drop(agent);
        let (whole_size, whole) = picture(format!("jobs/{id}/result"));
        let agree = |(early, late): (&[u8], &[u8])| {
            early[3] == 0 || (0..3).all(|c| early[c].abs_diff(late[c]) <= 1)
        };
        assert!(size == whole_size && partial.chunks(4).zip(whole.chunks(3)).all(agree));
    }
    assert_eq!(picture("jobs/2/preview?small=true".into()).0, (217, 17));
    let HeatMap { columns, cells, .. } = grid.get("jobs/2/costs").json().unwrap();
    assert!(cells[cells.len() / 2] > 100.0 * cells[0] && cells.len() % columns as usize == 0);
}
