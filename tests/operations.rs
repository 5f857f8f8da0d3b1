//! Running a server: its configuration, its log, its metrics, and completions.

use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::grid::{Grid, small_job};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::until;
use crate::support::work_dir::{WorkDir, assert_has};

#[test]
fn a_flag_overrides_the_environment_and_that_the_file() {
    let work_dir = WorkDir::new();
    let file = "\u{feff}data = 'my grid'\r\nlisten = '127.0.0.1:0'\r\npublic-url = 'https://file.example'\r\nbehind_proxy = true\r\n";
    work_dir.write("etc/grid.toml", file);
    for (variable, flag, url) in [
        ("", "", "https://file.example"),
        ("https://env.example", "", "https://env.example"),
        (
            "https://env.example",
            " --public-url=http://flag.example --plain-http",
            "http://flag.example",
        ),
    ] {
        let mut command = work_dir.command(None, &format!("serve --config etc/grid.toml{flag}"));
        let mut server = Process::start(command.env("IDLEGRID_PUBLIC_URL", variable));
        until("it is up", || {
            (server.has_ended() || server.stdout().contains("For a volunteer")).then_some(())
        });
        assert!(server.end(Signal::TERM).success());
        assert_has(&String::from_utf8(work_dir.read("etc/my grid/join.url")).unwrap(), &[url]);
        assert_eq!(
            server.stdout().contains("sign-in.url"),
            variable.is_empty(),
            "a link is made only at the first start"
        );
    }

    work_dir.write("grid/idlegrid.toml", "open_signup = true\nlisten = '127.0.0.1:0'");
    let mut server = Process::start(
        work_dir.command(None, "serve --data grid").env("IDLEGRID_OPEN_SIGNUP", "false"),
    );
    until("it is up", || server.stdout().contains("For a volunteer").then_some(()));
    let url = String::from_utf8(work_dir.read("grid/local.url")).unwrap();
    let http = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let info: Value =
        http.get(format!("{}/api/v1/grid", url.trim())).send().unwrap().json().unwrap();
    assert!(info["open_signup"].is_null() && server.end(Signal::TERM).success());

    for (text, variable, causes) in [
        ("lisen = 1", "", &["idlegrid.toml: lisen", "no such setting", "listen"][..]),
        ("heartbeat = 900", "", &["idlegrid.toml: heartbeat", "0.05 to 60"]),
        ("\ndatabase = 'postgres://u:hunter2@h", "", &["idlegrid.toml", "line 2"]),
        ("", "xml", &["IDLEGRID_LOG_FORMAT", "xml"]),
    ] {
        work_dir.write("grid/idlegrid.toml", text);
        let mut command = work_dir.command(None, "serve");
        let log = Process::ends_with(
            command.env("IDLEGRID_DATA", "grid").env("IDLEGRID_LOG_FORMAT", variable),
            2,
        )
        .log();
        assert_has(&log, causes);
        assert!(!log.contains("hunter2"));
    }
}

#[test]
fn a_call_is_found_in_the_log_by_its_id_and_counted_in_the_metrics() {
    let grid = Grid::with_flags(Database::Sqlite, &["--log-format=json"]);
    let _agent = grid.agent("a");
    grid.finish(grid.submit(&small_job()));
    let rerun = grid
        .admin()
        .request(&grid, "POST jobs/1/rerun")
        .header("x-request-id", "mine-1")
        .send()
        .unwrap();
    assert_eq!(rerun.headers()["x-request-id"], "mine-1");
    grid.finish(idlegrid_common::JobId(2));
    grid.http.get(grid.link.to_string()).send().unwrap();
    let missing = grid
        .admin()
        .request(&grid, "GET jobs/9")
        .header("x-request-id", "not \"fit\"")
        .send()
        .unwrap();
    let id = missing.headers()["x-request-id"].to_str().unwrap();

    grid.server.wait_for_log(id);
    let lines: Vec<Value> =
        grid.server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let of =
        |id: &str| lines.iter().filter(|line| line["span"]["request_id"] == id).collect::<Vec<_>>();
    assert!(
        matches!(of("mine-1")[..], [made, answered] if made["message"].as_str().unwrap().starts_with("job 2 submitted") && answered["status"] == 201)
    );
    assert_eq!((id.len(), &of(id)[0]["path"]), (16, &"/api/v1/jobs/9".into()));
    assert!(!grid.server.log().contains(&grid.link.token));

    let metrics = grid.metrics();
    assert_has(
        &metrics,
        &[
            "idlegrid_jobs{state=\"done\"} 2\n",
            "idlegrid_jobs{state=\"failed\"} 0\n",
            "idlegrid_blocks_accepted_total 128\n",
            "idlegrid_devices 1\n",
            "idlegrid_http_requests_total{method=\"GET\",route=\"/api/v1/jobs/{id}\",status=\"404\"} 1\n",
            "# EOF\n",
        ],
    );
}

#[test]
fn bash_completes_commands() {
    let work_dir = WorkDir::new();
    let script = Process::ends_with(&mut work_dir.command(None, "completions bash"), 0).stdout();
    work_dir.write("try.sh", script + "COMP_WORDS=(idlegrid jobs rer); COMP_CWORD=2; _idlegrid idlegrid rer jobs; echo ${COMPREPLY[*]}");
    assert_eq!(
        Process::ends_with(Command::new("bash").arg(work_dir.path("try.sh")), 0).stdout(),
        "rerun\n"
    );
}

#[test]
fn the_pages_benchmark_builds_its_grid_and_times_every_page() {
    let mut command =
        WorkDir::new().command(None, "bench pages --hosts=3 --jobs=2 --chunks=20 --json");
    let figures = Process::ends_with(command.current_dir("/"), 0).json();
    assert!(
        figures["pages"].as_array().unwrap().len() == 10
            && figures["worst_ms"].as_f64().unwrap() > 0.0
    );
}
