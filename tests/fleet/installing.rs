//! One pasted line installs the agent, and a public link gives each volunteer an account.

use std::process::Command;

use idlegrid_common::JoinLink;
use serde_json::{Value, json};

use super::admin;
use crate::support::grid::Grid;
use crate::support::people::Person;
use crate::support::postgres::Database;
use crate::support::process::{Process, isolate};
use crate::support::volunteer::{agent_command, ask};
use crate::support::work_dir::assert_has;
use crate::support::{as_nobody, assert_problem};

#[test]
fn the_line_fetches_the_servers_own_agent_under_a_generated_certificate_and_from_no_other_server() {
    let grid = Grid::with_flags(Database::Sqlite, &["--tls"]);
    let advice = admin(&grid, &["links", "create", "home", "--for", "vera"]).log();
    let line = advice.lines().find(|line| line.trim().starts_with("curl")).unwrap();
    let home = tempfile::tempdir().unwrap();
    let paste = |line: &str| {
        let mut shell = Command::new("sh");
        as_nobody(isolate(&mut shell), home.path())
            .env("HOME", home.path())
            .env_remove("XDG_DATA_HOME");
        let mut pasted =
            Process::start(shell.args(["-c", &format!("{line} --yes --start manual")]));
        pasted.wait();
        pasted.log()
    };
    let (before, key) = line.split_once("sha256//").unwrap();
    assert_has(&paste(&format!("{before}sha256//AAAAAAAA{}", &key[8..])), &["pinned public key"]);
    assert!(grid.hosts().is_empty());
    assert_has(&paste(line), &["as host 1, lent by vera"]);
    let installed = home.path().join(".local/bin/idlegrid-agent");
    assert_has(
        &Process::ends_with(Command::new(installed).arg("--version"), 0).stdout(),
        &["idlegrid-agent 0."],
    );
}

#[test]
fn a_public_link_gives_each_volunteer_an_account_and_shows_nothing_of_its_maker() {
    let grid = Grid::start(Database::Sqlite);
    let text = admin(&grid, &["links", "create", "Everybody", "--public"]).stdout();
    let public = Person(text.parse::<JoinLink>().unwrap().token);
    let join = |name: &str, flags: &[&str], code| {
        Process::ends_with(
            agent_command(&grid.path(name), &["join", text.trim(), "--start=manual"]).args(flags),
            code,
        )
        .log()
    };
    let said = join("a", &["--name", "Vera"], 0);
    join("a", &[], 0);
    assert_has(&join("b", &["--name", "ADMIN"], 1), &["is taken"]);
    join("b", &[], 0);
    let own = said.split_whitespace().find(|word| word.contains("/join/")).unwrap();
    ask(&grid.path("c"), &["join", own, "--start=manual"]);
    let lenders: Vec<_> = grid.hosts().into_iter().map(|host| host.volunteer).collect();
    assert!(
        matches!(&lenders[..], [a, b, c] if a == "Vera" && b.starts_with("volunteer-") && c == a),
        "{lenders:?}"
    );

    let lending = Person(own.parse::<JoinLink>().unwrap().token).get(&grid, "lending");
    assert_eq!((&lending["name"], lending["hosts"].as_array().unwrap().len()), (&json!("Vera"), 2));
    assert_problem(public.send(&grid, "GET lending", Value::Null), 403, "nobody's own");
    let owner = grid.person("olga", "owner");
    assert_problem(
        owner.send(&grid, "POST links", json!({"name": "n", "public": true})),
        403,
        "only an admin",
    );
}
