//! The agent's page on loopback.

use std::os::unix::fs::PermissionsExt;

use reqwest::Method;
use serde_json::json;
use url::Url;

use crate::support::browser::Browser;
use crate::support::grid::{Grid, endless_job, with};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::until;
use crate::support::volunteer::{Volunteer, agent_command, ask, put, wait_for_status};

#[test]
fn the_page_shows_the_work_pauses_it_and_changes_the_limits() {
    let grid = Grid::start(Database::Sqlite);
    let owner = "<img src=x onerror=alert(1)>";
    let volunteer = Volunteer::start(&grid, &["shares.cpu=20"], &[]);
    grid.submit(&with(endless_job(), json!({"owner": owner})));
    volunteer.works();
    let opener = grid.path("bin/xdg-open");
    let opened = grid.path("opened");
    put(&opener, "#!/bin/sh\necho \"$1\" >\"$OPENED\"\n");
    std::fs::set_permissions(&opener, PermissionsExt::from_mode(0o755)).unwrap();
    Process::ends_with(
        agent_command(&volunteer.data, &["open"])
            .env("PATH", grid.path("bin"))
            .env("OPENED", &opened),
        0,
    );
    let file = until("a browser is started", || {
        Some(std::fs::read_to_string(&opened).ok()?.strip_suffix('\n')?.to_owned())
    });
    assert_eq!(std::fs::metadata(&file).unwrap().permissions().mode() & 0o077, 0);

    let browser = Browser::start();
    browser.open(Url::from_file_path(file).unwrap().as_str());
    browser.wait_for_text(&format!("a render with 500 samples for {owner} (job 1)"));
    assert_eq!(browser.evaluate("[location.hash, document.images.length]"), json!(["", 0]));
    browser.click("#pause-hour");
    browser.wait_for_text("ou paused it, for another 1h");
    volunteer.pauses_for("paused");
    browser.wait_for_text(" blocks");

    browser.fill("[name=hours]", "whenever");
    browser.click("[type=submit]");
    browser.wait_for_text("\"whenever\" is not like");
    browser.fill("[name=hours]", "mon-fri; sat-sun");
    browser.fill("[name='shares.cpu']", "35");
    browser.click("[name=on_battery]");
    browser.click("[type=submit]");
    browser.wait_for_text("Saved");
    let limits = volunteer.ask(&["limits"]);
    assert_eq!(
        json!([limits["hours"], limits["shares.cpu"], limits["on_battery"]]),
        json!([["mon-fri", "sat-sun"], 35, true])
    );
    browser.click("#resume");
    volunteer.works();
    volunteer.ask(&["stop"]);
    browser.wait_for_text("Not connected");
}

#[test]
fn the_form_shows_the_limits_in_force_and_none_while_their_file_is_broken() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let _agent = grid.agent("a");
    let data = grid.path("a");
    let browser = Browser::start();
    browser.open(ask(&data, &["open", "--print"])["url"].as_str().unwrap());
    let field = |name: &str| format!("document.querySelector('[name={name}]')");
    browser.wait_until(&format!("{0}.value === 'always' && {0}.disabled", field("when")));
    ask(&data, &["limits", "others_cpu=77"]);
    browser.wait_until(&format!("{}.value === '77'", field("others_cpu")));
    put(data.join("limits.toml"), "others_cpu = ");
    browser.wait_until(&format!("{0}.value === '' && {0}.disabled", field("others_cpu")));
}

#[test]
fn it_is_closed_to_other_sites_and_other_users() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let volunteer = Volunteer::start(&grid, &[], &[]);
    wait_for_status(&volunteer.data, "it waits", |status| status["state"] == "waiting");
    let url = volunteer.ask(&["open", "--print"])["url"].take();
    let (page, token) = url.as_str().unwrap().split_once('#').unwrap();
    assert!(page.starts_with("http://127.0.0.1:"));
    let routes = [
        (Method::GET, "status"),
        (Method::POST, "pause"),
        (Method::POST, "resume"),
        (Method::POST, "stop"),
        (Method::GET, "limits"),
        (Method::PATCH, "limits"),
    ];
    for (method, path) in routes {
        let call =
            || grid.http.request(method.clone(), format!("{page}api/v1/{path}")).json(&json!({}));
        let calls = [
            call(),
            call().bearer_auth("guess"),
            call().bearer_auth(token).header("origin", "http://site.test"),
            call().bearer_auth(token).header("host", "rebound.test"),
        ];
        assert_eq!(
            calls.map(|call| call.send().unwrap().status().as_u16()),
            [401, 401, 403, 403],
            "{path}"
        );
    }
    assert_eq!(volunteer.ask(&["status"])["state"], "waiting");
    let front = grid.http.get(page).send().unwrap();
    assert!(
        front.headers()["content-security-policy"]
            .to_str()
            .unwrap()
            .contains("frame-ancestors 'none'")
    );
    assert!(!front.text().unwrap().contains(token) && !volunteer.process.log().contains(token));
    for private in ["", "control.json", "identity.json"] {
        assert_eq!(
            std::fs::metadata(volunteer.data.join(private)).unwrap().permissions().mode() & 0o077,
            0
        );
    }
}
