//! The server gets its certificate from Pebble, the test authority of Let's Encrypt.

use std::fs;
use std::process::Command;

use idlegrid_common::JoinLink;
use rustix::process::Signal;
use serde_json::json;

use crate::support::grid::{Grid, small_job};
use crate::support::port::Port;
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::until;

#[test]
fn a_certificate_is_issued_and_renewed_and_an_agent_that_joined_before_goes_on() {
    let mut grid = Grid::with_flags(Database::Sqlite, &["--tls"]);
    let _earlier = grid.agent("earlier");
    let port: u16 = grid.address().rsplit(':').next().unwrap().parse().unwrap();

    let [api, management] = [(); 2].map(|()| Port::reserve());
    let own = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    fs::write(grid.path("pebble.crt"), own.cert.pem()).unwrap();
    fs::write(grid.path("pebble.key"), own.signing_key.serialize_pem()).unwrap();
    let settings = json!({"pebble": {
        "listenAddress": api.address(), "managementListenAddress": management.address(), "tlsPort": port,
        "certificate": "pebble.crt", "privateKey": "pebble.key", "certificateValidityPeriod": 12,
    }});
    fs::write(grid.path("pebble.json"), settings.to_string()).unwrap();
    let mut pebble = Command::new("pebble");
    pebble.args(["-config", "pebble.json"]).current_dir(grid.path(""));
    let _pebble =
        Process::start(pebble.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0")]));
    let fetch = |roots: &str, url: String| {
        let output = Command::new("curl")
            .args(["-fsS", "--noproxy", "*", "--cacert", roots, &url])
            .current_dir(grid.path(""))
            .output();
        output.ok().filter(|output| output.status.success()).map(|output| output.stdout)
    };
    let root = until("Pebble is up", || {
        fetch("pebble.crt", format!("https://localhost:{}/roots/0", management.number()))
    });
    fs::write(grid.path("root.crt"), root).unwrap();

    grid.server.end(Signal::TERM);
    let url = format!("https://localhost:{port}");
    let directory = format!("--acme-directory=https://localhost:{}/dir", api.number());
    grid.flags = vec!["--acme".into(), directory, format!("--public-url={url}")];
    grid.restart_with(&[("SSL_CERT_FILE", &grid.path("pebble.crt"))]);
    let issued = |count| {
        until("a certificate is issued", || {
            (grid.server.log().matches("has issued a certificate").count() >= count)
                .then(|| fs::read(grid.path("server/acme.crt")).unwrap())
        })
    };
    assert_ne!(issued(1), issued(2));

    let link: JoinLink = fs::read_to_string(grid.path("server/join.url")).unwrap().parse().unwrap();
    assert_eq!(link.server.to_string(), url);
    grid.finish(grid.submit(&small_job()));
    let mut later = grid.agent_command("later", &link, "native");
    Process::start(later.arg("--ca-file").arg(grid.path("root.crt")))
        .wait_for_log("working as host 2");
}
