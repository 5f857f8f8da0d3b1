//! What a browser's session cookie does and does not allow.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::assert_problem;
use crate::support::grid::{Grid, small_job};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::volunteer::put;

#[test]
fn a_link_signs_in_once_and_another_site_can_do_nothing_with_the_cookie() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let link = Process::ends_with(&mut grid.client(&["open"]), 0).stdout();
    let entry = || {
        grid.request(Method::POST, "/api/v1/session")
            .json(&json!({"code": link.rsplit('/').next()}))
    };
    assert_problem(entry().send().unwrap(), 403, "Idlegrid-Page");
    let reply = entry()
        .header("idlegrid-page", "1")
        .header("origin", "https://grid.example")
        .send()
        .unwrap();
    let (cookie, terms) = reply.headers()["set-cookie"].to_str().unwrap().split_once(';').unwrap();
    assert!(terms.ends_with("HttpOnly; SameSite=Strict; Secure"), "{terms}");
    assert_problem(entry().header("idlegrid-page", "1").send().unwrap(), 403, "unused");

    grid.submit(&small_job());
    for (call, page, site, status) in [
        ("GET jobs/1", false, "none", 200),
        ("GET jobs/1", false, "same-site", 403),
        ("POST jobs/1/cancel", false, "same-origin", 403),
        ("POST jobs/1/cancel", false, "", 403),
        ("POST jobs/1/cancel", true, "cross-site", 403),
        ("DELETE session", false, "", 403),
        ("POST agent/join", true, "same-origin", 401),
        ("POST jobs/1/pause", true, "same-origin", 200),
    ] {
        let (method, path) = call.split_once(' ').unwrap();
        let mut request = grid
            .request(method.parse().unwrap(), &format!("/api/v1/{path}"))
            .header("cookie", format!("a=é; {cookie}").into_bytes());
        for (name, value) in
            [("idlegrid-page", if page { "1" } else { "" }), ("sec-fetch-site", site)]
        {
            request = if value.is_empty() { request } else { request.header(name, value) };
        }
        assert_eq!(request.send().unwrap().status(), status, "{call} from {site:?}");
    }
    let asking = grid
        .request(Method::OPTIONS, "/api/v1/jobs/1/cancel")
        .header("origin", "https://other.example");
    assert!(!asking.send().unwrap().headers().contains_key("access-control-allow-origin"));
    for path in ["/", "/assets/app.js", "/api/v1/grid", "/nothing"] {
        let reply = grid.request(Method::GET, path).send().unwrap();
        let policy = reply.headers()["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("'unsafe"), "{path}");
    }
}

#[test]
fn strangers_get_only_the_pages_and_the_builds_and_a_link_cannot_list_who_has_a_password() {
    let grid = Grid::without_expiry(Database::Sqlite);
    put(grid.path("server/downloads/.hidden"), "no");
    put(grid.path("server/downloads/agent é"), "program");
    let get = |path: &str| grid.request(Method::GET, path).send().unwrap();
    let builds = get("/api/v1/grid").json::<Value>().unwrap()["builds"].take();
    assert_eq!(builds[0], json!({"name": "agent é", "bytes": 7, "platform": null}));
    assert_eq!(builds[1]["platform"], idlegrid_common::task::platform());
    assert_eq!(builds.as_array().unwrap().len(), 2);
    assert_eq!(get("/api/v1/builds/agent%20%C3%A9").text().unwrap(), "program");
    for path in [
        "/api/v1/builds/..%2Fadmin.token",
        "/api/v1/builds/.hidden",
        "/assets/..%2F..%2Fagent%2Fpage%2Fpage.js",
    ] {
        assert_eq!(get(path).status(), 404, "{path}");
    }

    let link = grid.person("olga", "owner").make(&grid, "links", json!({"name": "lab"}));
    let holder = crate::support::people::Person(link.rsplit('/').next().unwrap().into());
    assert_problem(
        holder.send(&grid, "PATCH lending", json!({"listed": true})),
        403,
        "sign in as olga",
    );
}
