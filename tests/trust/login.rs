//! Accounts from the command line.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use crate::support::fixture;
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::{Process, idlegrid};

/// Runs a command as a user who has settings of their own, and types `input`.
#[track_caller]
fn run(grid: &Grid, user: &str, words: &[&str], input: &str, code: i32) -> Process {
    let mut command = idlegrid(words);
    command.env("XDG_CONFIG_HOME", grid.path(user)).current_dir(grid.path(""));
    fs::write(grid.path("typed"), input).unwrap();
    let mut process = Process::reading(&mut command, File::open(grid.path("typed")).unwrap());
    assert_eq!(process.wait().code(), Some(code), "{words:?}");
    process
}

#[test]
fn an_admin_invites_an_owner_who_renders_on_a_volunteers_pc_all_under_tls() {
    let grid = Grid::with_flags(Database::Sqlite, &["--tls"]);
    let admin = |words: &[&str]| run(&grid, "admin", words, "", 0);
    admin(&["login", "--data", "server"]);
    let invitation = admin(&["invitations", "create", "Olga", "--role", "owner"]).stdout();
    let link = admin(&["links", "create", "home", "--for", "Vera"]);
    assert!(link.log().contains("are checked") && !link.log().contains("trusted"));
    assert!(admin(&["links", "create", "lab", "--trusted"]).log().contains("This link is trusted"));
    let links = admin(&["links"]).stdout();
    assert!(
        links.lines().all(|line| line.starts_with("lab") == line.ends_with("trusted")),
        "{links}"
    );
    let agent = grid.agent_via("agent", &link.stdout().parse().unwrap());

    let olga = |words: &[&str], input, code| run(&grid, "olga", words, input, code);
    olga(&["signup", invitation.trim(), "--name", "Olga"], "\u{feff}pass wörd\r\n", 0);
    assert_eq!(
        fs::metadata(grid.path("olga/idlegrid/login.json")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let scene = fixture("scenes/box.glb");
    let render = olga(
        &[
            "render",
            scene.to_str().unwrap(),
            "-o",
            "a.png",
            "--size=64x64",
            "--samples=4",
            "--hosts=any",
        ],
        "",
        0,
    );
    assert!(render.log().contains("by the server"), "{}", render.log());
    assert!(olga(&["jobs", "report", "1"], "", 0).stdout().contains("\nVera "));
    assert!(admin(&["hosts"]).stdout().contains("Vera"));
    assert!(admin(&["accounts", "set", "olga", "--storage", "2GiB"]).stdout().contains("of 2 GiB"));
    assert!(olga(&["accounts", "disable", "admin"], "", 1).log().contains("for an admin"));
    assert!(olga(&["jobs", "--server", "localhost:9"], "", 2).log().contains("idlegrid login"));

    olga(&["accounts", "password"], "pass wörd\nanother one\n", 0);
    assert_eq!(olga(&["logout", "--json"], "", 0).json()["revoked"], true);
    assert!(!admin(&["tokens"]).stdout().contains("Olga"));
    olga(&["jobs"], "", 2);
    let server = grid.link.server.to_string();
    assert!(
        olga(&["login", &server, "--name=olga"], "pass wörd\n", 1)
            .log()
            .contains("password is wrong")
    );
    assert!(
        olga(&["login", &grid.link.server.url, "--name=olga"], "another one", 1)
            .log()
            .contains("#FINGERPRINT")
    );
    assert!(
        olga(&["login", &server, "--name=olga"], "another one", 0)
            .stdout()
            .contains("as Olga (owner)")
    );
    let token = link.stdout().parse::<idlegrid_common::JoinLink>().unwrap().token;
    assert!(!agent.log().contains(&token) && !grid.server.log().contains(&token));
}

#[test]
fn an_admin_who_has_lost_the_password_and_the_token_gets_back_in() {
    let mut grid = Grid::without_expiry(Database::Sqlite);
    grid.admin().ask(&grid, "PATCH accounts/1", serde_json::json!({"password": "long forgotten"}));
    grid.server.end(rustix::process::Signal::TERM);
    fs::remove_file(grid.path("server/admin.token")).unwrap();
    grid.restart();
    assert_eq!(grid.get("jobs").status(), 401);
    run(&grid, "here", &["login", "--data", "server"], "", 0);
    run(&grid, "here", &["accounts", "password", "admin"], "remembered\n", 0);
    let elsewhere =
        run(&grid, "elsewhere", &["login", grid.address(), "--name=admin"], "remembered\n", 0);
    assert!(elsewhere.stdout().contains("(admin)"));
}
