//! More calls than a server can take, and the benchmarks that make them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use idlegrid_common::frame;
use idlegrid_common::protocol::{LONG_POLL, SyncRequest, VERSION};
use idlegrid_server::store::sqlite_url;
use rustix::process::Signal;
use sqlx::{AnyConnection, Connection};

use crate::support::grid::{Grid, small_job, unchecked_job};
use crate::support::postgres::Database;
use crate::support::process::{Process, idlegrid, isolate};
use crate::support::proxy::{Proxy, Record};
use crate::support::scripted::{Scripted, reporting};
use crate::support::work_dir::WorkDir;
use crate::support::{on_both_databases, until};

on_both_databases!(slow: the_benchmarks_find_every_acknowledged_chunk_stored);

#[test]
fn calls_beyond_the_queue_are_told_when_to_come_back_and_the_rest_are_stored_once() {
    idlegrid_server::allow_many_files();
    let grid = Grid::without_expiry(Database::Sqlite);
    let job = grid.submit(&unchecked_job());
    let mut host = Scripted::join(&grid, "pc");
    let grant = host.lease(&grid);
    let range = grant.lease.ranges.iter().next().unwrap();
    let bytes = grant.work.result_bytes();
    let range = idlegrid_common::BlockRange::new(range.start, range.start + 1);
    let mut request = reporting(&grant, range, bytes);
    request.version = VERSION;
    let body = frame::encode(&request, &vec![0; bytes]).unwrap();
    let head = format!(
        "POST /api/v1/agent/sync HTTP/1.1\r\nauthorization: Bearer {}\r\ncontent-length: {}\r\n\r\n",
        host.secret,
        body.len()
    );

    sqlx::any::install_default_drivers();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut stall = runtime
        .block_on(AnyConnection::connect(&sqlite_url(&grid.path("server/idlegrid.db"))))
        .unwrap();
    runtime.block_on(sqlx::raw_sql("BEGIN IMMEDIATE").execute(&mut stall)).unwrap();
    let call = |_| {
        let mut line = TcpStream::connect(grid.address()).unwrap();
        line.write_all(&[head.as_bytes(), &body].concat()).unwrap();
        line
    };
    let mut calls = Vec::new();
    until("the queue is full", || {
        calls.extend((0..200).map(call));
        grid.metrics().contains("idlegrid_commit_queue 4096").then_some(())
    });
    let refused = host.send(&grid, body.clone());
    assert!(refused.status() == 503 && refused.headers().contains_key("retry-after"));
    assert!(refused.text().unwrap().contains("more calls than it can take"));
    assert_eq!(grid.status(job).progress, 0.0, "reading goes on");

    runtime.block_on(stall.close()).unwrap();
    let status = |line| BufReader::new(line).lines().next().unwrap().unwrap();
    let statuses: Vec<_> = calls.into_iter().map(status).collect();
    assert!(statuses.iter().all(|line| line.contains(" 200 ") || line.contains(" 503 ")));
    assert!(statuses.iter().filter(|line| line.contains(" 200 ")).count() >= 4000);
    assert_eq!((grid.attempts(job).len(), grid.host(1).blocks), (1, 1));
}

/// A grid whose server may have only this many files open.
fn grid_with_open_files(limit: usize) -> Grid {
    let mut grid = Grid::start(Database::Sqlite);
    grid.server.end(Signal::TERM);
    let mut limited = std::process::Command::new("prlimit");
    limited.arg(format!("--nofile={limit}"));
    limited.args([env!("CARGO_BIN_EXE_idlegrid"), "serve", "--heartbeat=0.2"]);
    isolate(&mut limited).args(["--listen", grid.address(), "--data"]).arg(grid.path("server"));
    grid.server = Process::start(&mut limited);
    until("it is up", || grid.server.stdout().contains("Serving at").then_some(()));
    grid
}

#[test]
fn calls_under_way_leave_the_server_files_to_open_and_the_rest_wait_their_turn() {
    const LIMIT: usize = 400;
    let grid = grid_with_open_files(LIMIT);
    let host = Scripted::join(&grid, "pc");
    let body =
        frame::encode(&SyncRequest { version: VERSION, ..SyncRequest::default() }, &[]).unwrap();
    let head = format!(
        "POST /api/v1/agent/sync HTTP/1.1\r\nauthorization: Bearer {}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        host.secret,
        body.len()
    );
    let begin_call = |_| {
        let mut stream = TcpStream::connect(grid.address()).unwrap();
        stream.write_all(head.as_bytes()).unwrap();
        stream
    };
    let mut calls: Vec<_> = (0..LIMIT + 50).map(begin_call).collect();
    let open_files =
        || std::fs::read_dir(format!("/proc/{}/fd", grid.server.id())).unwrap().count();
    until("it has taken all the calls that it will", || {
        (open_files() > LIMIT / 8 * 7).then_some(())
    });
    let mut most_open = 0;
    for stream in &mut calls {
        most_open = most_open.max(open_files());
        stream.write_all(&body).unwrap();
        let status = BufReader::new(stream).lines().next().unwrap().unwrap();
        assert!(status.contains(" 200 "), "{status}");
    }
    assert!(most_open < LIMIT - 5, "{most_open} files were open");
}

#[test]
fn agents_beyond_the_limit_on_open_files_connect_for_each_call_and_do_not_wait() {
    const KEPT: usize = 150;
    let grid = grid_with_open_files(200);
    let host = Scripted::join(&grid, "pc");
    let call = |wants_work| {
        let request = SyncRequest { version: VERSION, wants_work, ..SyncRequest::default() };
        let body = frame::encode(&request, &[]).unwrap();
        let head = format!(
            "POST /api/v1/agent/sync HTTP/1.1\r\nauthorization: Bearer {}\r\ncontent-length: {}\r\n\r\n",
            host.secret,
            body.len()
        );
        let mut stream = TcpStream::connect(grid.address()).unwrap();
        stream.set_read_timeout(Some(LONG_POLL / 2)).unwrap();
        stream.write_all(&[head.as_bytes(), &body].concat()).unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        assert!(head[0].contains(" 200 "), "{head:?}");
        (stream, head.iter().any(|line| line == "connection: close"))
    };
    let calls: Vec<_> = (0..2 * KEPT).map(|_| call(false)).collect();
    assert_eq!(calls.iter().position(|&(_, is_closed)| is_closed), Some(KEPT));
    assert!(call(true).1);

    let agent = grid.agent("a");
    until("the agent has asked for work", || agent.log().contains("working as host").then_some(()));
    grid.finish(grid.submit(&small_job()));
    drop(calls);
    until("there is room again", || (!call(false).1).then_some(()));
}

#[test]
fn a_slow_reader_that_asked_for_the_connection_to_close_gets_the_last_byte() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let work_dir = WorkDir::new();
    let _agent = grid.agent("a");
    work_dir.write("job.toml", "kind = 'mandelbrot'\nsize = '2000x1500'\nmax_iterations = 5");
    work_dir.run(&grid);
    let mut line = TcpStream::connect(grid.address()).unwrap();
    let mut reply = Vec::new();
    write!(
        line,
        "GET /api/v1/jobs/1/result?format=npy HTTP/1.0\r\nauthorization: Bearer {}\r\n\r\n",
        grid.token
    )
    .unwrap();
    while (&line).take(64 << 10).read_to_end(&mut reply).unwrap() > 0 {
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(reply.ends_with(&work_dir.read("out.npy")));
}

#[test]
fn an_agent_stays_away_for_as_long_as_it_is_asked_to() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record { calls_to_turn_away: 2, ..Record::default() });
    let _agent = grid.agent_via("a", &proxy.link);
    grid.finish(grid.submit(&small_job()));
    let times = &proxy.record().turned_away_at;
    assert!(times[1] - times[0] >= Duration::from_secs(2));
}

fn the_benchmarks_find_every_acknowledged_chunk_stored(database: Database) {
    let bench = |line: &str| {
        let mut command = idlegrid(["bench", "--json"].into_iter().chain(line.split(' ')));
        // The benchmark's own server must ignore the user's settings, such as this one.
        command.env("IDLEGRID_TLS", "true");
        Process::ends_with(command.args(database.url().map(|url| format!("--database={url}"))), 0)
            .json()
    };
    let flat_out = bench("dispatch --agents 3 --seconds 1 --unrunnable 5");
    assert!(flat_out["chunks"].as_f64() >= flat_out["chunks_per_second"].as_f64(), "{flat_out}");
    let paced = bench("dispatch --agents 150 --seconds 2 --every 1 --tls");
    assert!(
        paced["chunks"] == 300
            && paced["turned_away"] == 0
            && paced["server_peak_mib"].as_f64() > Some(1.0),
        "{paced}"
    );
    let fleet = bench("fleet --agents 200 --seconds 6");
    assert!(fleet["calls"].as_u64() >= Some(200), "{fleet}");
    assert!(fleet["all_back_seconds"].as_f64() > fleet["ready_seconds"].as_f64(), "{fleet}");
    let restart = bench("restart --agents 300 --results 2000");
    assert!(restart["all_back_seconds"].as_f64() > restart["ready_seconds"].as_f64(), "{restart}");
}
