//! The server's limits on requests that are too large, too slow or too frequent. All traffic is
//! bounded and on loopback.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use idlegrid_common::frame;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::support::grid::{Grid, medium_job, medium_picture};
use crate::support::people::Person;
use crate::support::postgres::Database;
use crate::support::scripted::Scripted;
use crate::support::{assert_problem, until};

const MEMORY_CAP: u64 = 400 << 20;
const FORM: &str = "Content-Type: multipart/form-data; boundary=b\r\n";

/// Sends a request's line and headers, including those in `more`. The caller sends the body.
fn begin(grid: &Grid, call: &str, token: &str, more: &str) -> TcpStream {
    let (mut stream, (method, path)) = (connect(grid), call.split_once(' ').unwrap());
    let head = format!(
        "{method} /api/v1/{path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n{more}\r\n"
    );
    stream.write_all(head.as_bytes()).unwrap();
    stream
}

fn connect(grid: &Grid) -> TcpStream {
    let stream = TcpStream::connect(grid.address()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
    stream
}

fn length(bytes: usize) -> String {
    format!("Content-Length: {bytes}\r\n")
}

/// The status of the reply; `None` if the server has hung up.
fn status(mut stream: &TcpStream) -> Option<u16> {
    let mut line = [0; 12];
    let read = stream.read_exact(&mut line);
    assert!(
        !read.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock),
        "it is still open"
    );
    read.ok().map(|()| String::from_utf8_lossy(&line[9..]).parse().unwrap())
}

/// Repeats `call` on four threads, until each is rate-limited.
fn flood(call: impl Fn(usize) -> reqwest::blocking::Response + Sync) {
    std::thread::scope(|scope| {
        for caller in 0..4 {
            let call = &call;
            scope.spawn(move || {
                let refused = (0..20_000)
                    .map(|n| call(4 * n + caller))
                    .find(|reply| reply.status() == 429)
                    .unwrap();
                assert!(refused.headers().contains_key("retry-after"));
                assert_problem(refused, 429, "try again in");
            });
        }
    });
}

#[test]
fn floods_are_refused_under_a_memory_cap_while_an_honest_agent_works() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let grid = Grid::without_expiry(Database::Sqlite);
    let owner = grid.person("olga", "owner");
    let link = grid.link_for("mallory");
    let [poller, sender, hog] =
        ["poller", "sender", "hog"].map(|name| Scripted::join_with(&grid, name, &link).secret);
    let job = grid.submit(&medium_job());

    // Open connections that never finish their headers, or never send their body.
    let head = format!("GET /healthz HTTP/1.1\r\nX: {}", "x".repeat(60_000));
    let silent: Vec<_> = (0..3000)
        .map(|_| connect(&grid))
        .inspect(|mut stream| _ = stream.write_all(head.as_bytes()))
        .collect();
    let slow = [
        begin(&grid, "POST agent/sync", &sender, &length(1000)),
        begin(&grid, "POST jobs", &owner.0, &(length(1000) + FORM)),
    ];
    let _agent = grid.agent_via("honest", &grid.link_for("vera"));

    // The server must answer each of these without waiting for the body.
    for (call, token, bytes, expected) in [
        ("POST login", "", 1 << 20, 413),
        ("POST agent/sync", &*sender, 65 << 20, 413),
        ("POST agent/sync", "false", 1 << 20, 401),
        ("POST jobs", &grid.token, 1 << 40, 413),
        ("POST jobs", &owner.0, 200 << 30, 403),
    ] {
        assert_eq!(
            status(&begin(&grid, call, token, &(length(bytes) + FORM))),
            Some(expected),
            "{call}"
        );
    }
    // The server must cut these off: a body with no declared length, a multipart header that never
    // ends, and more frames than one volunteer may have in memory.
    let megabyte = vec![b'x'; 1 << 20];
    // On some systems a write succeeds after the peer has closed, so check the reply instead.
    let feed = |mut stream: TcpStream, megabytes| {
        (0..megabytes).try_for_each(|_| stream.write_all(&megabyte)).ok();
        stream
    };
    let chunked = begin(&grid, "POST login", "", "Transfer-Encoding: chunked\r\n\r\nfffffff");
    assert!(matches!(status(&feed(chunked, 200)), None | Some(413)));
    let part = begin(&grid, "POST jobs", &owner.0, &(length(1 << 30) + FORM + "\r\n--b\r\nX: "));
    assert!(matches!(status(&feed(part, 1000)), None | Some(400 | 413)));
    let frames: Vec<_> = (0..10)
        .map(|_| feed(begin(&grid, "POST agent/sync", &sender, &length(frame::MAX_BYTES)), 60))
        .collect();
    // Count the frames that the server is still reading: only those get a 400 for being truncated.
    let cut_short = frames.iter().filter(|stream| {
        stream.shutdown(Shutdown::Write).ok();
        status(stream) == Some(400)
    });
    assert!((1..=2).contains(&cut_short.count()));

    let held: Vec<_> = (0..200).map(|_| begin(&grid, "GET agent/host", &hog, "")).collect();
    assert_eq!(held.iter().filter(|stream| status(stream) == Some(200)).count(), 128);
    flood(|n| {
        grid.nobody().send(
            &grid,
            "POST login",
            json!({"name": format!("n{n}"), "password": "a guess"}),
        )
    });
    flood(|_| Person(poller.clone()).send(&grid, "POST agent/sync", json!(0)));
    flood(|_| owner.send(&grid, "POST tokens", json!(0)));

    assert!(grid.finish(job) == medium_picture());
    assert!(silent.iter().all(|stream| status(stream).is_none()));
    assert_eq!(slow.each_ref().map(status), [Some(408); 2]);
    assert!(grid.server.peak_memory() < MEMORY_CAP, "{} MiB", grid.server.peak_memory() >> 20);
    drop(held);
    until("the hog is heard again", || {
        (status(&begin(&grid, "GET agent/host", &hog, "")) == Some(200)).then_some(())
    });
}
