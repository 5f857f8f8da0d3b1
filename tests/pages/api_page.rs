//! The API's page: its commands work as they stand.

use std::process::Command;

use serde_json::Value;

use crate::support::browser::Browser;
use crate::support::fixture;
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::{Process, isolate};

#[test]
fn its_commands_run_under_the_generated_certificate_and_it_shows_nested_fields() {
    let grid = Grid::with_flags(Database::Sqlite, &["--tls"]);
    let _agent = grid.agent("pc");
    let browser = Browser::start();
    browser.open(&format!("{}/#/api", grid.link.server.url));
    let texts_of = |summary: &str| {
        browser.click(&format!("//summary[contains(., \"{summary}\")]"));
        let call = format!(
            "[...document.querySelectorAll('.operation')].find((it) => it.firstChild.textContent.includes({summary:?}))"
        );
        browser.wait_until(&format!("{call}.querySelector('.copyable')"));
        browser.evaluate(&format!(
            "[...{call}.querySelectorAll('.copyable code')].map((it) => it.textContent)"
        ))
    };
    let run = |texts: Value| {
        let mut shell = Command::new("sh");
        isolate(&mut shell).args(["-c", texts[0].as_str().unwrap()]).env("TOKEN", &grid.token);
        Process::ends_with(shell.current_dir(grid.path("")), 0).stdout()
    };

    let submit = texts_of("Submit a job.");
    let job_file = submit[1].as_str().unwrap().replace("640x360", "16x16");
    std::fs::write(grid.path("job.toml"), job_file).unwrap();
    std::fs::copy(fixture("scenes/box.glb"), grid.path("scene.glb")).unwrap();
    run(submit);
    assert!(run(texts_of("/jobs/{id}/events")).contains("\"done\""));
    run(texts_of("Download a job's result"));
    assert!(std::fs::read(grid.path("download.png")).unwrap().starts_with(b"\x89PNG"));
    for summary in ["Make an API token", "Invite somebody", "Get a host.", "Run a job again"] {
        assert!(run(texts_of(summary)).contains("\"id\""), "{summary}");
    }

    for summary in ["Inside spec", "kind = \"kernel\"", "Inside output"] {
        browser.click(&format!("//summary[starts-with(., '{summary}')]"));
    }
    browser.wait_for_text("The type of its numbers");
    browser.wait_for_text("How it ranks among that owner's jobs");
}
