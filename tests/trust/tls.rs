//! Certificates, fingerprints, and when plain HTTP is allowed.

use std::fs;
use std::path::Path;
use std::process::Command;

use idlegrid_common::{Fingerprint, JoinLink};
use rustix::process::Signal;
use serde_json::json;

use crate::support::grid::{Grid, small_job};
use crate::support::postgres::Database;
use crate::support::process::{Process, idlegrid, isolate};
use crate::support::{scratch, until};

/// Whether `curl` accepts the server's certificate when it trusts `certificates`.
fn curl_trusts(url: &str, certificates: &Path) -> bool {
    let mut curl = Command::new("curl");
    isolate(&mut curl).args(["-sf", &format!("{url}/healthz"), "--cacert"]).arg(certificates);
    curl.output().unwrap().status.success()
}

#[test]
fn a_generated_key_is_known_by_its_fingerprint_and_outlasts_a_change_of_name() {
    let mut grid = Grid::with_flags(Database::Sqlite, &["--tls"]);
    let certificate = grid.path("server/tls.crt");
    let url = grid.link.server.url.clone();
    assert!(url.starts_with("https://") && curl_trusts(&url, &certificate));
    let _agent = grid.agent("a");

    let mut forged = grid.link.clone();
    forged.server.fingerprint = Some(Fingerprint([7; 32]));
    let misled = Process::start(&mut grid.agent_command("b", &forged, "native"));
    misled.wait_for_log("does not have the fingerprint");
    assert_eq!(grid.hosts().len(), 1);

    let first = fs::read(&certificate).unwrap();
    for (flag, is_kept) in [("--heartbeat=1", true), ("--public-url=https://grid.example", false)] {
        grid.server.end(Signal::TERM);
        grid.flags.push(flag.into());
        grid.restart();
        assert_eq!(fs::read(&certificate).unwrap() == first, is_kept);
    }
    assert!(
        grid.server
            .stdout()
            .contains(&format!("https://grid.example#{}", grid.link.server.fingerprint.unwrap()))
    );
    grid.finish(grid.submit(&small_job()));
}

#[test]
fn a_given_certificate_is_served_and_read_again_when_it_is_renewed() {
    let folder = scratch();
    let [chain, key, old] =
        ["chain.pem", "key.pem", "old.pem"].map(|name| folder.path().join(name));
    let issue = |name: &str| {
        let issued = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        fs::write(&chain, issued.cert.pem()).unwrap();
        fs::write(
            &key,
            format!("\u{feff}{}", issued.signing_key.serialize_pem().replace('\n', "\r\n")),
        )
        .unwrap();
    };
    let flags = [format!("--tls-cert={}", chain.display()), format!("--tls-key={}", key.display())];
    let refusal = || {
        let mut serve = idlegrid(["serve", "--listen=127.0.0.1:0", "--data=data"]);
        Process::ends_with(serve.args(&flags).current_dir(&folder), 1).log()
    };
    issue("grid.example");
    assert!(refusal().contains("is not for 127.0.0.1"));
    fs::write(&key, rcgen::KeyPair::generate().unwrap().serialize_pem()).unwrap();
    assert!(refusal().contains("is not the key of"));

    issue("127.0.0.1");
    let grid = Grid::with_flags(Database::Sqlite, &[&flags[0], &flags[1]]);
    assert!(grid.link.server.fingerprint.is_none() && curl_trusts(&grid.link.server.url, &chain));
    fs::copy(&chain, &old).unwrap();
    issue("127.0.0.1");
    assert_eq!(
        [&chain, &old].map(|trusted| curl_trusts(&grid.link.server.url, trusted)),
        [true, false]
    );
}

#[test]
fn beyond_loopback_plain_http_needs_its_flag() {
    let folder = scratch();
    let serve = |flags: &[&str]| {
        let mut command = idlegrid(["serve", "--data=data"]);
        let mut server = Process::start(command.args(flags).current_dir(&folder));
        until("it has started or refused", || {
            (server.has_ended() || server.stdout().contains("--join")).then_some(())
        });
        let link = fs::read_to_string(folder.path().join("data/join.url")).unwrap_or_default();
        (server, link.parse::<JoinLink>().ok().map(|link| link.server))
    };
    for listen in ["--listen=0.0.0.0:0", "--listen=127.0.0.1:0"] {
        assert!(
            serve(&[listen, "--public-url=http://grid.example"]).0.log().contains("--plain-http")
        );
    }
    assert_eq!(serve(&["--listen=0.0.0.0:0", "--plain-http"]).1.unwrap().scheme(), "http");
    let (_server, address) = serve(&["--listen=0.0.0.0:0"]);
    let address = address.unwrap();
    assert!(
        address.fingerprint.is_some()
            && curl_trusts(&address.url, &folder.path().join("data/tls.crt"))
    );
    // On a PC with no network, the link has the loopback address.
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let plain = client.get(address.url.replace("https", "http") + "/healthz").send().unwrap();
    assert_eq!(plain.status(), if address.is_this_pc() { 200 } else { 400 });
}

#[test]
fn only_behind_a_proxy_is_the_forwarded_address_believed() {
    for is_proxied in [false, true] {
        let mut grid = Grid::without_expiry(Database::Sqlite);
        if is_proxied {
            grid.server.end(Signal::TERM);
            grid.flags =
                ["--behind-proxy", "--public-url=https://grid.example"].map(String::from).into();
            grid.restart();
            assert!(grid.link_for("vera").to_string().starts_with("https://grid.example/join/"));
        }
        let guess = |from: &str| {
            let call = grid.nobody().request(&grid, "POST login").header("x-forwarded-for", from);
            call.json(&json!({"name": "admin", "password": "a guess"})).send().unwrap().status()
        };
        until("it is limited", || (guess("192.0.2.9, 192.0.2.1") == 429).then_some(()));
        let others = ["192.0.2.1, 192.0.2.2", "192.0.2.3"].map(guess);
        assert_eq!(others == [401, 401], is_proxied);
    }
}
