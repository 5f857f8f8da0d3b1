//! Data and secrets reach only those whom they are meant for.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use idlegrid_common::JoinLink;
use idlegrid_common::protocol::SyncRequest;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::grid::{Grid, small_job, with};
use crate::support::people::{PASSWORD, Person};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::scripted::Scripted;
use crate::support::work_dir::assert_has;
use crate::support::{assert_problem, scratch, size_of_folder, until};

#[test]
fn a_job_reaches_a_volunteer_only_once_its_owner_or_the_admin_has_said_so() {
    let grid = Grid::start(Database::Sqlite);
    let link = grid.admin().make(&grid, "links", json!({"name": "PCs", "volunteer": "vera"}));
    let _agent = grid.agent_via("home", &link.parse().unwrap());
    let private = grid.submit(&small_job());
    let obstacle = until("it says why it waits", || grid.status(private).obstacle);
    assert_has(&obstacle, &["hosts = \"any\""]);
    assert_eq!(size_of_folder(&grid.path("home/inputs")), 0);

    grid.finish(grid.submit(&with(small_job(), json!({"hosts": "any"}))));
    Process::ends_with(&mut grid.client(&["settings", "--hosts=any"]), 0);
    grid.finish(grid.submit(&small_job()));
    assert_eq!(grid.status(private).progress, 0.0, "an open job keeps its hosts");
    Process::ends_with(&mut grid.client(&["jobs", "hosts", "1", "any"]), 0);
    grid.finish(private);
}

#[test]
fn a_data_folder_and_a_backup_are_private_and_no_secret_enters_the_backups_database() {
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let folder = scratch();
    fs::create_dir(folder.path().join("server")).unwrap();
    assert_eq!(mode(Grid::in_folder(folder, Database::Sqlite, &[]).path("server")), 0o700);

    let cluster = Cluster::start(&[]);
    let grid = &cluster.servers[0];
    fs::create_dir(grid.path("copy")).unwrap();
    Process::ends_with(&mut grid.data_command(&["backup", "copy"]), 0);
    assert_eq!([mode(grid.path("copy")), mode(grid.path("copy/idlegrid.db"))], [0o700, 0o600]);
    let database = fs::read(grid.path("copy/idlegrid.db")).unwrap();
    let database = String::from_utf8_lossy(&database);
    assert!(!database.contains(&grid.token) && !database.contains(&grid.link.token));
}

#[test]
fn the_generated_certificate_can_sign_nothing_and_an_old_one_is_replaced_under_the_same_key() {
    let mut grid = Grid::with_flags(Database::Sqlite, &["--tls"]);
    let certificate = grid.path("server/tls.crt");
    let terms = || {
        let mut openssl = Command::new("openssl");
        Process::ends_with(openssl.args(["x509", "-noout", "-text", "-in"]).arg(&certificate), 0)
            .stdout()
    };
    assert_has(&terms(), &["CA:FALSE"]);
    let _agent = grid.agent("a");
    let key = fs::read_to_string(grid.path("server/tls.key")).unwrap();
    let key = rcgen::KeyPair::from_pem(&key).unwrap();
    let unconstrained = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let mut expired = unconstrained.clone();
    expired.is_ca = rcgen::IsCa::ExplicitNoCa;
    expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
    for (old, is_named) in [(unconstrained, true), (expired, false)] {
        grid.server.end(Signal::TERM);
        fs::write(&certificate, old.self_signed(&key).unwrap().pem()).unwrap();
        grid.restart();
        assert!(terms().contains("CA:FALSE") && !terms().contains("2020 GMT"));
        assert_eq!(grid.server.log().contains("root certificates"), is_named);
    }
    grid.finish(grid.submit(&small_job()));
}

#[test]
fn the_waiting_call_of_a_disabled_accounts_host_ends_with_no_work() {
    let grid = Grid::without_expiry(Database::Sqlite);
    grid.open_to_volunteers();
    let vera = grid.person("vera", "volunteer");
    let link: JoinLink = vera.make(&grid, "links", json!({"name": "PCs"})).parse().unwrap();
    let mut host = Scripted::join_with(&grid, "home", &link);
    std::thread::scope(|scope| {
        let asking = SyncRequest { wants_work: true, ..SyncRequest::default() };
        let call = scope.spawn(|| host.sync(&grid, asking, &[]));
        until("it waits", || (!grid.host(1).devices.is_empty()).then_some(()));
        grid.change_account(&vera, json!({"disabled": true}));
        grid.submit(&small_job());
        assert!(call.join().unwrap().grants.is_empty());
    });
}

/// Signs a browser in, and returns its token.
fn browser(grid: &Grid, entry: Value) -> Option<Person> {
    let call = grid.request(Method::POST, "/api/v1/session").header("idlegrid-page", "1");
    let reply = call.json(&entry).send().unwrap();
    let cookie = reply.headers().get("set-cookie")?.to_str().unwrap();
    Some(Person(cookie.split(['=', ';']).nth(1).unwrap().into()))
}

#[test]
fn a_session_and_a_sign_in_link_end_with_the_token_or_the_password_that_they_came_from() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let olga = grid.person("olga", "owner");
    let made = olga.ask(&grid, "POST tokens", json!({"name": "script"}));
    let script = Person(made["secret"].as_str().unwrap().into());
    let link = script.ask(&grid, "POST session/links", Value::Null);
    let by_token = browser(&grid, json!({"code": script.0})).unwrap();
    let by_password =
        browser(&grid, json!({"sign_in": {"name": "olga", "password": PASSWORD}})).unwrap();
    let status = |person: &Person| person.send(&grid, "GET account", Value::Null).status().as_u16();
    assert_eq!([&by_token, &by_password].map(status), [200, 200]);

    olga.ask(&grid, &format!("DELETE tokens/{}", made["id"]), Value::Null);
    assert_eq!([&by_token, &by_password].map(status), [401, 200]);
    assert!(
        browser(&grid, json!({"code": link["path"].as_str().unwrap().rsplit('/').next()}))
            .is_none()
    );
    grid.change_account(&olga, json!({"password": "another long one"}));
    assert_eq!(status(&by_password), 401);
}

#[test]
fn a_restore_says_that_it_revives_tokens_and_can_revoke_them() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let olga = grid.person("olga", "owner");
    Process::ends_with(&mut grid.data_command(&["backup", "copy"]), 0);
    for (flags, said, status) in
        [(&[][..], "even any that were revoked", 200), (&["--revoke-secrets"], "is revoked", 401)]
    {
        let folder = scratch();
        let mut restore = crate::support::process::idlegrid(["restore", "--data=server"]);
        restore.arg(grid.path("copy")).args(flags).current_dir(&folder);
        assert_has(&Process::ends_with(&mut restore, 0).stdout(), &[said]);
        let copy = Grid::in_folder(folder, Database::Sqlite, &[]);
        for person in [&olga, &grid.admin()] {
            assert_eq!(person.send(&copy, "GET account", Value::Null).status(), status);
        }
    }
}

#[test]
fn the_first_sign_in_link_is_in_a_private_file_and_not_in_the_log() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let file = grid.path("server/sign-in.url");
    let link = fs::read_to_string(&file).unwrap();
    let code = link.trim().rsplit('/').next().unwrap();
    assert!(!(grid.server.stdout() + &grid.server.log()).contains(code));
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o077, 0);
    assert!(browser(&grid, json!({"code": code})).is_some());
}

#[test]
fn a_link_for_a_volunteer_joins_an_owners_account_only_when_that_is_meant() {
    let grid = Grid::without_expiry(Database::Sqlite);
    grid.person("Olga", "owner");
    let link = json!({"name": "PCs", "volunteer": "olga"});
    assert_problem(grid.admin().send(&grid, "POST links", link.clone()), 409, "the owner Olga");
    let meant = grid.admin().ask(&grid, "POST links", with(link, json!({"existing": true})));
    assert_eq!(meant["account"], "Olga");
}
