//! Who may call what.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use idlegrid_common::{Digest, Invitation, JoinLink};
use reqwest::blocking::multipart::Form;
use serde_json::{Value, json};

use crate::support::assert_problem;
use crate::support::grid::{Grid, small_job};
use crate::support::people::{PASSWORD, Person};
use crate::support::postgres::Database;
use crate::support::scripted::Scripted;

const CALLERS: [&str; 7] =
    ["nobody", "a link", "a host", "a volunteer", "another owner", "the owner", "an admin"];

/// The status that each of [`CALLERS`] gets from each route. An `{id}` names something of the
/// owner's if possible, and otherwise of the admin's.
#[rustfmt::skip]
const TABLE: &[(&str, [u16; 7])] = &[
    ("GET /healthz",                       [200, 200, 200, 200, 200, 200, 200]),
    ("GET /api/v1/openapi.json",           [200, 200, 200, 200, 200, 200, 200]),
    ("POST /api/v1/login",                 [201, 201, 201, 201, 201, 201, 201]),
    ("POST /api/v1/accounts",              [403, 403, 403, 403, 403, 403, 403]),
    ("POST /api/v1/accounts/invitation",   [403, 403, 403, 403, 403, 403, 403]),
    ("GET /api/v1/accounts",               [401, 401, 401, 403, 403, 403, 200]),
    ("PATCH /api/v1/accounts/{id}",        [401, 401, 401, 403, 403, 403, 200]),
    ("GET /api/v1/account",                [401, 401, 401, 200, 200, 200, 200]),
    ("POST /api/v1/account/password",      [401, 401, 401, 204, 204, 204, 204]),
    ("GET /api/v1/tokens",                 [401, 401, 401, 200, 200, 200, 200]),
    ("POST /api/v1/tokens",                [401, 401, 401, 201, 201, 201, 201]),
    ("DELETE /api/v1/tokens/{id}",         [401, 401, 401, 404, 404, 204, 204]),
    ("GET /api/v1/links",                  [401, 401, 401, 200, 200, 200, 200]),
    ("POST /api/v1/links",                 [401, 401, 401, 201, 201, 201, 201]),
    ("DELETE /api/v1/links/{id}",          [401, 401, 401, 404, 404, 204, 204]),
    ("GET /api/v1/invitations",            [401, 401, 401, 403, 403, 403, 200]),
    ("POST /api/v1/invitations",           [401, 401, 401, 403, 403, 403, 201]),
    ("DELETE /api/v1/invitations/{id}",    [401, 401, 401, 403, 403, 403, 204]),
    ("GET /api/v1/hosts",                  [401, 401, 401, 200, 200, 200, 200]),
    ("DELETE /api/v1/hosts/{id}",          [401, 401, 401, 404, 404, 204, 204]),
    ("POST /api/v1/hosts/{id}/pardon",     [401, 401, 401, 403, 403, 403, 200]),
    ("GET /metrics",                       [401, 401, 401, 403, 403, 403, 200]),
    ("GET /api/v1/grid",                   [200, 200, 200, 200, 200, 200, 200]),
    ("GET /api/v1/builds/{name}",          [404, 404, 404, 404, 404, 404, 404]),
    ("GET /api/v1/install/{script}",       [404, 404, 404, 404, 404, 404, 404]),
    ("POST /api/v1/lending/volunteers",    [401, 403, 401, 401, 401, 401, 401]),
    ("POST /api/v1/hosts/{id}/diagnosis",  [401, 401, 401, 403, 403, 403, 409]),
    ("GET /api/v1/limits",                 [401, 401, 401, 403, 403, 403, 200]),
    ("PATCH /api/v1/limits",               [401, 401, 401, 403, 403, 403, 200]),
    ("GET /api/v1/alerts",                 [401, 401, 401, 403, 403, 403, 200]),
    ("PUT /api/v1/update-key",             [401, 401, 401, 403, 403, 403, 200]),
    ("GET /api/v1/releases",               [401, 401, 401, 403, 403, 403, 200]),
    ("POST /api/v1/releases",              [401, 401, 401, 403, 403, 403, 400]),
    ("POST /api/v1/releases/{platform}/resume", [401, 401, 401, 403, 403, 403, 404]),
    ("DELETE /api/v1/releases/{platform}", [401, 401, 401, 403, 403, 403, 404]),
    ("GET /api/v1/session",                [200, 200, 200, 200, 200, 200, 200]),
    ("POST /api/v1/session",               [403, 403, 403, 403, 403, 403, 403]),
    ("DELETE /api/v1/session",             [403, 403, 403, 403, 403, 403, 403]),
    ("POST /api/v1/session/links",         [401, 401, 401, 201, 201, 201, 201]),
    ("GET /api/v1/settings",               [401, 401, 401, 403, 403, 403, 200]),
    ("PUT /api/v1/settings",               [401, 401, 401, 403, 403, 403, 200]),
    ("PATCH /api/v1/settings",             [401, 401, 401, 403, 403, 403, 200]),
    ("GET /api/v1/storage",                [401, 401, 401, 403, 403, 403, 200]),
    ("GET /api/v1/lending",                [401, 200, 401, 200, 200, 200, 200]),
    ("GET /api/v1/lending/hosts",          [401, 200, 401, 200, 200, 200, 200]),
    ("PATCH /api/v1/lending",              [401, 403, 401, 200, 200, 200, 200]),
    ("GET /api/v1/fleet",                  [401, 401, 401, 200, 200, 200, 200]),
    ("GET /api/v1/power",                  [401, 401, 401, 200, 200, 200, 200]),
    ("GET /api/v1/power/settings",         [401, 401, 401, 403, 403, 403, 200]),
    ("PUT /api/v1/power/settings",         [401, 401, 401, 403, 403, 403, 200]),
    ("PATCH /api/v1/power/settings",       [401, 401, 401, 403, 403, 403, 200]),
    ("GET /api/v1/hosts/{id}",             [401, 401, 401, 404, 404, 200, 200]),
    ("PATCH /api/v1/hosts/{id}",           [401, 401, 401, 403, 403, 403, 200]),
    ("GET /api/v1/platforms",              [401, 401, 401, 403, 200, 200, 200]),
    ("GET /api/v1/blenders",               [401, 401, 401, 403, 200, 200, 200]),
    ("POST /api/v1/blenders",              [401, 401, 401, 403, 403, 403, 400]),
    ("DELETE /api/v1/blenders/{version}/{platform}", [401, 401, 401, 403, 403, 403, 404]),
    ("GET /api/v1/notifications",          [401, 401, 401, 403, 200, 200, 200]),
    ("GET /api/v1/sample.glb",             [401, 401, 401, 403, 200, 200, 200]),
    ("GET /api/v1/files",                  [401, 401, 401, 403, 200, 200, 200]),
    ("DELETE /api/v1/files/{digest}",      [401, 401, 401, 403, 404, 404, 404]),
    ("GET /api/v1/files/{digest}",         [401, 401, 401, 403, 200, 200, 200]),
    ("PUT /api/v1/files/{digest}",         [401, 401, 401, 403, 200, 200, 200]),
    ("POST /api/v1/files/stored",          [401, 401, 401, 403, 200, 200, 200]),
    ("GET /api/v1/jobs",                   [401, 401, 401, 403, 200, 200, 200]),
    ("POST /api/v1/jobs",                  [401, 401, 401, 403, 201, 201, 201]),
    ("GET /api/v1/jobs/{id}",              [401, 401, 401, 403, 404, 200, 200]),
    ("PATCH /api/v1/jobs/{id}",            [401, 401, 401, 403, 404, 200, 200]),
    ("POST /api/v1/jobs/{id}/pause",       [401, 401, 401, 403, 404, 200, 200]),
    ("POST /api/v1/jobs/{id}/resume",      [401, 401, 401, 403, 404, 200, 200]),
    ("POST /api/v1/jobs/{id}/accept",      [401, 401, 401, 403, 404, 200, 200]),
    ("GET /api/v1/jobs/{id}/attempts",     [401, 401, 401, 403, 404, 200, 200]),
    ("GET /api/v1/jobs/{id}/hosts",        [401, 401, 401, 403, 404, 200, 200]),
    ("GET /api/v1/jobs/{id}/result",       [401, 401, 401, 403, 404, 409, 409]),
    ("POST /api/v1/jobs/{id}/partial",     [401, 401, 401, 403, 404, 409, 409]),
    ("GET /api/v1/jobs/{id}/frames",       [401, 401, 401, 403, 404, 200, 200]),
    ("GET /api/v1/jobs/{id}/preview",      [401, 401, 401, 403, 404, 200, 200]),
    ("GET /api/v1/jobs/{id}/timeline",     [401, 401, 401, 403, 404, 200, 200]),
    ("GET /api/v1/jobs/{id}/costs",        [401, 401, 401, 403, 404, 200, 200]),
    ("GET /api/v1/jobs/{id}/inputs",       [401, 401, 401, 403, 404, 200, 200]),
    ("GET /api/v1/jobs/{id}/inputs/download", [401, 401, 401, 403, 404, 200, 200]),
    ("GET /api/v1/jobs/{id}/tasks",        [401, 401, 401, 403, 404, 409, 409]),
    ("POST /api/v1/jobs/{id}/tasks",       [401, 401, 401, 403, 404, 409, 409]),
    ("GET /api/v1/jobs/{id}/tasks/{number}", [401, 401, 401, 403, 404, 409, 409]),
    ("GET /api/v1/jobs/{id}/tasks/{number}/output", [401, 401, 401, 403, 404, 409, 409]),
    ("GET /api/v1/jobs/{id}/results",      [401, 401, 401, 403, 404, 409, 409]),
    ("POST /api/v1/jobs/{id}/close",       [401, 401, 401, 403, 404, 409, 409]),
    ("POST /api/v1/jobs/{id}/retry",       [401, 401, 401, 403, 404, 409, 409]),
    ("POST /api/v1/jobs/{id}/rerun",       [401, 401, 401, 403, 404, 201, 201]),
    ("POST /api/v1/jobs/{id}/cancel",      [401, 401, 401, 403, 404, 200, 200]),
    ("GET /api/v1/jobs/{id}/events",       [401, 401, 401, 403, 404, 200, 200]),
    ("DELETE /api/v1/jobs/{id}",           [401, 401, 401, 403, 404, 204, 404]),
    ("POST /api/v1/agent/rest",            [401, 401, 204, 401, 401, 401, 401]),
    ("POST /api/v1/agent/check-in",        [401, 401, 200, 401, 401, 401, 401]),
    ("GET /api/v1/agent/update-key",       [401, 401, 200, 401, 401, 401, 401]),
    ("GET /api/v1/agent/releases/{digest}", [401, 401, 404, 401, 401, 401, 401]),
    ("POST /api/v1/agent/join",            [401, 200, 401, 401, 401, 401, 401]),
    ("POST /api/v1/agent/split",           [401, 401, 409, 401, 401, 401, 401]),
    ("POST /api/v1/agent/sync",            [401, 401, 400, 401, 401, 401, 401]),
    ("POST /api/v1/agent/exchange",        [401, 401, 400, 401, 401, 401, 401]),
    ("GET /api/v1/agent/host",             [401, 401, 200, 401, 401, 401, 401]),
    ("GET /api/v1/agent/inputs/{digest}",  [401, 401, 404, 401, 401, 401, 401]),
    ("GET /api/v1/agent/jobs/{job}/tasks/{position}",                  [401, 401, 410, 401, 401, 401, 401]),
    ("POST /api/v1/agent/jobs/{job}/tasks/{position}/start",           [401, 401, 404, 401, 401, 401, 401]),
    ("GET /api/v1/agent/jobs/{job}/tasks/{position}/inputs/{digest}",  [401, 401, 404, 401, 401, 401, 401]),
    ("GET /api/v1/agent/jobs/{job}/tasks/{position}/outputs/{digest}", [401, 401, 404, 401, 401, 401, 401]),
    ("PUT /api/v1/agent/jobs/{job}/tasks/{position}/outputs/{digest}", [401, 401, 404, 401, 401, 401, 401]),
    ("POST /api/v1/agent/leave",           [401, 401, 204, 401, 401, 401, 401]),
];

/// A valid body for a call under `/api/v1/`.
fn body(call: &str) -> Value {
    let host = json!({"version": 2, "name": "pc", "secret": "s".repeat(32)});
    match call {
        "POST login" => json!({"name": "olga", "password": PASSWORD}),
        "POST accounts" => json!({"name": "new", "password": PASSWORD}),
        "PATCH accounts/{id}" => json!({"max_jobs": 9}),
        "POST account/password" => json!({"old": PASSWORD, "new": PASSWORD}),
        "POST tokens" | "POST links" => json!({"name": "n"}),
        "POST invitations" => json!({"name": "n", "role": "owner"}),
        "PATCH jobs/{id}" => json!({"priority": 1}),
        "POST session" => json!({"code": "none"}),
        "PUT settings" => json!({"about": "", "keep_days": null}),
        "PATCH settings" => json!({"about": "a"}),
        "POST accounts/invitation" => json!({"invitation": "none"}),
        "PUT power/settings" | "PATCH power/settings" => json!({"price": 0.3}),
        "PATCH lending" => json!({"listed": true}),
        "PATCH hosts/{id}" => json!({"disabled": true}),
        "POST files/stored" => json!([]),
        "POST agent/rest" => json!({"why": "in_use"}),
        "POST lending/volunteers" => json!({}),
        "PATCH limits" => json!({"limits": {}}),
        "PUT update-key" => json!({"key": "0".repeat(64)}),
        "POST agent/check-in" => json!({"facts": {}}),
        "POST agent/join" => host,
        "POST agent/split" => json!({"instance": 1, "host": host}),
        _ => Value::Null,
    }
}

#[test]
fn every_route_answers_each_caller_as_the_table_says_and_no_secret_is_logged_or_stored() {
    let mut grid = Grid::without_expiry(Database::Sqlite);
    let people = [("vera", "volunteer"), ("otto", "owner"), ("olga", "owner"), ("ada", "admin")];
    let [volunteer, other, owner, admin] = people.map(|(name, role)| grid.person(name, role));
    let link: JoinLink = owner.make(&grid, "links", json!({"name": "PCs"})).parse().unwrap();
    let host = Scripted::join_with(&grid, "caller", &link);
    let strangers = [String::new(), link.token.clone(), host.secret].map(Person);
    let callers: Vec<_> = strangers.iter().chain([&volunteer, &other, &owner, &admin]).collect();
    let mut secrets: Vec<_> = callers[1..].iter().map(|caller| caller.0.clone()).collect();
    secrets.extend([PASSWORD.into(), grid.token.clone(), grid.link.token.clone()]);

    let description = grid.nobody().get(&grid, "openapi.json");
    let mut described = BTreeSet::new();
    for (path, operations) in description["paths"].as_object().unwrap() {
        described.extend(
            operations
                .as_object()
                .unwrap()
                .keys()
                .map(|method| format!("{} {path}", method.to_uppercase())),
        );
    }
    assert_eq!(
        described,
        TABLE.iter().map(|row| row.0.to_owned()).collect(),
        "the table must have every route"
    );

    let job = owner.submit(&grid, &small_job()).json::<Value>().unwrap()["id"].clone();
    let mut count = 0;
    let mut fresh_id = |list: &str| match list {
        "jobs" => job.clone(),
        "accounts" => owner.get(&grid, "account")["id"].clone(),
        "hosts" => {
            count += 1;
            json!(Scripted::join_with(&grid, &format!("host{count}"), &link).id)
        }
        _ => {
            let maker = if list == "invitations" { &admin } else { &owner };
            let call = format!("POST {list}");
            let made = maker.ask(&grid, &call, body(&call));
            let text = made["secret"].as_str().unwrap();
            let token = text
                .parse()
                .map(|link: JoinLink| link.token)
                .or(text.parse().map(|link: Invitation| link.token));
            secrets.push(token.unwrap_or(text.into()));
            made["id"].clone()
        }
    };
    for (route, statuses) in TABLE {
        let (method, path) = route.split_once(' ').unwrap();
        let operation = &description["paths"][path][method.to_lowercase()];
        assert_eq!(operation["security"] == json!([]), statuses[0] != 401, "{route}");
        for ((caller, name), &status) in callers.iter().zip(CALLERS).zip(statuses) {
            let mut path = path.replace("{digest}", &format!("{}?size=0", Digest::of(b"")));
            for (name, value) in [
                ("{number}", "1"),
                ("{job}", "1"),
                ("{position}", "0"),
                ("/start", "/start?lease=1"),
            ] {
                path = path.replace(name, value);
            }
            if path.contains("{id}") {
                path = path.replace("{id}", &fresh_id(path.split('/').nth(3).unwrap()).to_string());
            }
            let request = grid.request(method.parse().unwrap(), &path);
            let request =
                if caller.0.is_empty() { request } else { request.bearer_auth(&caller.0) };
            let response = match body(&route.replace("/api/v1/", "")) {
                _ if *route == "POST /api/v1/jobs" => request.multipart(
                    Form::new().text("spec", r#"{"kind": "mandelbrot", "size": "8x8"}"#),
                ),
                Value::Null => request,
                body => request.json(&body),
            };
            assert_eq!(response.send().unwrap().status(), status, "{route} as {name}");
            assert!(
                operation["responses"].get(status.to_string()).is_some(),
                "{route} does not describe {status}"
            );
        }
    }

    grid.server.end(rustix::process::Signal::TERM);
    let log = grid.server.log() + &grid.server.stdout();
    let database = fs::read(grid.path("server/idlegrid.db")).unwrap();
    let database = String::from_utf8_lossy(&database);
    assert!(log.contains("olga") && database.contains("olga") && database.contains("$argon2id$"));
    assert!(secrets.iter().all(|secret| !log.contains(secret) && !database.contains(secret)));
    for name in ["server/admin.token", "server/join.url"] {
        assert_eq!(fs::metadata(grid.path(name)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn lists_show_people_only_their_own() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let owners = ["olga", "otto"].map(|name| (name, grid.person(name, "owner")));
    for (name, owner) in &owners {
        let mut spec = small_job();
        spec["owner"] = "somebody else".into();
        assert_eq!(owner.submit(&grid, &spec).json::<Value>().unwrap()["spec"]["owner"], *name);
        Scripted::join_with(
            &grid,
            name,
            &owner.make(&grid, "links", json!({"name": "PCs"})).parse().unwrap(),
        );
    }
    for (list, whose) in [
        ("jobs", "/spec/owner"),
        ("hosts", "/volunteer"),
        ("tokens", "/account"),
        ("links", "/account"),
    ] {
        let names = |person: &Person| {
            let items = person.get(&grid, list)["items"].as_array().unwrap().clone();
            assert!(items.iter().all(|item| item.get("secret").is_none()));
            items
                .iter()
                .map(|item| item.pointer(whose).unwrap().as_str().unwrap().to_owned())
                .collect::<Vec<_>>()
        };
        assert_eq!(names(&grid.admin()).len(), 2, "{list}");
        owners.iter().for_each(|(name, owner)| assert_eq!(names(owner), [*name], "{list}"));
    }
}

#[test]
fn a_host_reads_only_its_jobs_inputs_and_a_hash_gives_an_owner_nothing() {
    let mut grid = Grid::without_expiry(Database::Sqlite);
    let [mut worker, idler] =
        ["worker", "idler"].map(|name| Scripted::join_with(&grid, name, &grid.link_for("vera")));
    let job = grid.submit(&small_job());
    let grant = worker.lease(&grid);
    let input = grant.work.inputs[0];
    let fetch = |grid: &Grid, host: &Scripted| {
        Person(host.secret.clone()).send(grid, &format!("GET agent/inputs/{input}"), Value::Null)
    };
    let scene = fetch(&grid, &worker).error_for_status().unwrap().bytes().unwrap();
    assert_problem(fetch(&grid, &idler), 404, "this host works on");

    let owner = grid.person("otto", "owner");
    let naming = || {
        let form = Form::new()
            .text("spec", small_job().to_string())
            .text("stored", json!({"box.glb": input}).to_string());
        owner.request(&grid, "POST jobs").multipart(form).send().unwrap()
    };
    assert_eq!(owner.get(&grid, &format!("files/{input}")), json!({"bytes": 0, "stored": false}));
    assert_problem(naming(), 422, "has no file");
    owner
        .request(&grid, &format!("PUT files/{input}?size={}", scene.len()))
        .body(scene)
        .send()
        .unwrap();
    assert_eq!(owner.get(&grid, &format!("files/{input}"))["stored"], true);

    grid.server.end(rustix::process::Signal::KILL);
    grid.restart();
    assert_problem(fetch(&grid, &worker), 503, "restarted");
    worker.report(&grid, &grant, grant.lease.ranges.iter().next().unwrap(), 1.0);
    assert_eq!(fetch(&grid, &worker).status(), 200);
    grid.cancel(job);
    assert!(!fetch(&grid, &worker).status().is_success());
}
