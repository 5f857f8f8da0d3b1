//! Figures and errors, as people read them.

use serde_json::json;

use super::{browser_of, visit};
use crate::support::grid::{Grid, small_job};
use crate::support::postgres::Database;
use crate::support::{assert_problem, until};

#[test]
fn a_short_job_and_the_fleet_show_figures_that_mean_something() {
    let grid = Grid::start(Database::Sqlite);
    let admin = grid.admin();
    let _agent = grid.agent("pc");
    grid.finish(grid.submit(&small_job()));
    until("the headline is the same over every span", || {
        let [short, long] =
            [600, 86_400].map(|span| admin.get(&grid, &format!("fleet?seconds={span}")));
        (short["speed"] != 0.0 && short["speed"] == long["speed"]).then_some(())
    });
    let browser = browser_of(&grid, &admin);
    visit(&browser, &grid, "jobs/1");
    browser.wait_for_text("would have been enough");
    let over = "[...document.querySelectorAll('.figure')].find((it) => it.textContent.startsWith('Over the ideal'))";
    assert_eq!(browser.evaluate(&format!("{over}.textContent.includes('%')")), false);

    let call = |function: &str| {
        browser.evaluate(&format!(
            "import('/assets/lib/format.js').then((format) => format.{function}).catch((error) => error.message)"
        ))
    };
    for (function, expected) in [
        ("tidyNumber('0.003999999724328518')", "0.0039999997"),
        ("tidyNumber('0.30000000000000004')", "0.3"),
        ("tidyNumber('18446744073709551615')", "18446744073709551615"),
        ("readNumber('0,30', false)", "0.3"),
        ("readNumber('1,234.5', false)", "1234.5"),
        ("readNumber('1,000', true)", "1000"),
        ("readNumber('1e9', true)", "1000000000"),
        ("readNumber('1.000', true)", "“1.000” could mean 1000 or 1"),
        ("readNumber('0x10', false)", "“0x10” is not a number"),
    ] {
        assert_eq!(call(function), expected);
    }
}

#[test]
fn an_error_names_its_key_and_no_part_of_a_parser() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let admin = grid.admin();
    let olga = grid.person("olga", "owner");
    for (call, body, expected) in [
        (
            "PATCH accounts/2",
            json!({"max_jobs": 1.5}),
            "max_jobs: expected a whole number from 0 to 4,294,967,295, not 1.5",
        ),
        (
            "PATCH accounts/2",
            json!({"role": "king"}),
            "role: expected one of volunteer, owner, admin, not \"king\"",
        ),
        (
            "POST tokens",
            json!({"name": "é".repeat(101)}),
            "name: a name is 1 to 100 characters of plain text",
        ),
        ("POST tokens", json!({}), "the key `name` is missing"),
        ("GET jobs?limit=all", json!(null), "limit: expected a whole number"),
    ] {
        let problem: serde_json::Value = admin.send(&grid, call, body).json().unwrap();
        assert_eq!(problem["detail"], expected);
    }
    grid.change_account(&olga, json!({"max_jobs": 1}));
    olga.submit(&grid, &small_job());
    assert_problem(olga.submit(&grid, &small_job()), 403, "a quota of 1 unfinished job;");
}
