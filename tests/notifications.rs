//! Webhooks and email about jobs, to servers on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::grid::{Grid, endless_job, with};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::webhook::Receiver;
use crate::support::work_dir::{WorkDir, assert_has};
use crate::support::{assert_problem, on_both_databases, until};

on_both_databases!(a_webhook_is_signed_and_retried_through_a_restart_and_follows_no_redirect);

fn a_webhook_is_signed_and_retried_through_a_restart_and_follows_no_redirect(database: Database) {
    let mut grid = Grid::start(database);
    let receiver = Receiver::start("307 Moved\r\nlocation: /elsewhere");
    let ann = grid.person("ann", "owner");
    let job =
        |path: &str| with(endless_job(), json!({"notify": [format!("{}{path}", receiver.url)]}));
    assert_problem(ann.submit(&grid, &job("/hooks/a")), 422, "has not allowed this webhook");
    Process::ends_with(
        &mut grid.client(&["settings", "--allow-notify", &format!("{}/hooks", receiver.url)]),
        0,
    );
    assert_problem(ann.submit(&grid, &job("/hooks/../admin")), 422, "has not allowed");
    assert_eq!(ann.submit(&grid, &job("/hooks/a")).status(), 201);
    ann.ask(&grid, "POST jobs/1/cancel", Value::Null);
    receiver.wait_for(2);

    grid.server.end(Signal::KILL);
    *receiver.answer.lock().unwrap() = "204 No Content".into();
    let refused = receiver.wait_for(2).len();
    grid.restart();
    let requests = receiver.wait_for(refused + 1);
    let (_, headers, body) = requests.last().unwrap();
    assert!(
        requests
            .iter()
            .all(|it| it.0 == "POST /hooks/a HTTP/1.1"
                && it.1["webhook-id"] == headers["webhook-id"])
    );
    let message: Value = serde_json::from_str(body).unwrap();
    assert_eq!(
        (&message["type"], &message["data"]["state"]),
        (&json!("job.ended"), &json!("cancelled"))
    );

    let secret = ann.get(&grid, "notifications")["secret"].clone();
    assert_ne!(
        secret,
        Process::ends_with(&mut grid.client(&["notifications", "--json"]), 0).json()["secret"]
    );
    let folder = WorkDir::new();
    folder.write(
        "signed",
        format!("{}.{}.{body}", headers["webhook-id"], headers["webhook-timestamp"]),
    );
    folder.numpy(&format!(
        "import base64, hmac
         signature = hmac.digest(base64.b64decode({secret}.removeprefix('whsec_')), open('signed', 'rb').read(), 'sha256')
         assert 'v1,' + base64.b64encode(signature).decode() == {:?}",
        headers["webhook-signature"]
    ));
}

/// A mail server that takes anything. Returns its URL, and all that it has been sent.
fn mail_server() -> (String, Arc<Mutex<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("--smtp=smtp://{}", listener.local_addr().unwrap());
    let received = Arc::<Mutex<String>>::default();
    let log = Arc::clone(&received);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let say = |line: &str| write!(&stream, "{line}\r\n").ok();
            say("220 ready");
            let mut is_in_message = false;
            for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                *log.lock().unwrap() += &format!("{line}\n");
                is_in_message = line == "DATA" || (is_in_message && line != ".");
                match &line[..] {
                    "DATA" => say("354 go on"),
                    _ if is_in_message => None,
                    _ => say("250 fine"),
                };
            }
        }
    });
    (url, received)
}

#[test]
fn an_email_says_once_that_a_job_is_stuck_and_then_that_it_has_ended() {
    let (smtp, received) = mail_server();
    let grid = Grid::with_flags(
        Database::Sqlite,
        &["--heartbeat=0.05", &smtp, "--mail-from=grid@lab.example"],
    );
    let admin = grid.admin();
    assert_problem(
        admin.send(&grid, "PATCH settings", json!({"allow_notify": ["lab"]})),
        400,
        "neither",
    );
    admin.ask(&grid, "PATCH settings", json!({"allow_notify": ["@lab.example"]}));
    let job = |address: &str| {
        with(endless_job(), json!({"notify": [address], "name": "Bcc: x@b.example"}))
    };
    assert_problem(
        admin.submit(&grid, &job("ann@b.example")),
        422,
        "has not allowed ann@b.example",
    );
    assert_problem(
        admin.submit(&grid, &job("ann@lab.example\r\nRCPT TO:<x@b.example>")),
        422,
        "control characters",
    );
    let id = grid.submit(&job("ann@lab.example"));
    let mail_with = |text: &str| {
        until("it is sent", || {
            Some(received.lock().unwrap().clone()).filter(|it| it.contains(text))
        })
    };
    assert_has(
        &mail_with("/#/jobs/1"),
        &["RCPT TO:<ann@lab.example>", "is stuck: no PC has joined the grid"],
    );
    grid.cancel(id);
    assert_eq!(mail_with("was cancelled").matches("RCPT TO").count(), 2);
}
