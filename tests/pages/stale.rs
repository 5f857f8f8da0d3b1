//! A form that has been open for a while changes only what its user has changed, and an action happens once.

use idlegrid_api::JobState;
use serde_json::json;

use super::{browser_of, visit, wait_for_mistake};
use crate::support::grid::{Grid, small_job, with};
use crate::support::postgres::Database;
use crate::support::{assert_problem, until};

#[test]
fn an_old_form_neither_restores_a_retention_nor_enables_an_account() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let admin = grid.admin();
    let olga = grid.person("olga", "owner");
    admin.ask(&grid, "PATCH settings", json!({"keep_days": 1}));
    let browser = browser_of(&grid, &admin);
    visit(&browser, &grid, "admin/storage");
    browser.fill("[name=about]", "Films");
    admin.ask(&grid, "PATCH settings", json!({"keep_days": null}));
    browser.press("Save");
    browser.wait_for_text("Saved");
    let settings = admin.get(&grid, "settings");
    assert_eq!((&settings["about"], &settings["keep_days"]), (&json!("Films"), &json!(null)));

    visit(&browser, &grid, "admin");
    browser.press("Edit olga");
    browser.wait_for_value("role", "owner");
    grid.change_account(&olga, json!({"disabled": true}));
    browser.fill("[name=max_jobs]", "7");
    browser.press("Save");
    browser.wait_for_text("of 7");
    assert_eq!(admin.get(&grid, "accounts")["items"][1]["disabled"], true);
}

#[test]
fn an_owner_lets_volunteers_run_a_job_and_accepts_what_nobody_could_check() {
    let grid = Grid::start(Database::Sqlite);
    let link = grid.admin().make(&grid, "links", json!({"name": "PCs", "volunteer": "vera"}));
    let _agent = grid.willing_agent("home", &[&format!("--join={link}")]);
    let browser = browser_of(&grid, &grid.admin());
    visit(&browser, &grid, "new/kernel");
    browser.press("Start the job");
    browser.wait_for_text("the owner's permission");
    for button in ["Allow volunteers", "Allow volunteers", "Accept unchecked", "Accept"] {
        browser.press(button);
    }
    browser.wait_for_text("Download");
    let other = grid.submit(&small_job());
    until("the next job waits again", || grid.status(other).obstacle);
}

#[test]
fn a_form_survives_a_reload_and_is_told_of_somebody_elses_change() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let admin = grid.admin();
    let browser = browser_of(&grid, &admin);
    visit(&browser, &grid, "admin/storage");
    browser.fill("[name=about]", "Mine");
    admin.ask(&grid, "PATCH settings", json!({"about": "Theirs", "keep_days": 90}));
    browser.reload();
    browser.wait_for_value("about", "Mine");
    browser.wait_for_value("keep_days", "90");
    browser.press("Save");
    wait_for_mistake(&browser, "about", "else has changed it to \"Theirs\"");
    assert_eq!(admin.get(&grid, "settings")["about"], "Theirs");
    browser.press("Save");
    browser.wait_for_text("Saved");
    assert_eq!(admin.get(&grid, "settings")["about"], "Mine");

    browser.fill("[name=keep_days]", "1,000");
    browser.press("Save");
    wait_for_mistake(&browser, "keep_days", "could mean 1000 or 1");
    browser.fill("[name=keep_days]", "30");
    browser.fill("[name=history_days]", "1");
    browser.press("Save");
    browser.wait_for_text(
        "over 30 days ago is deleted now, with its result, its files and its timeline",
    );
    browser.wait_for_text("over 1 day ago loses its timeline");
    browser.press("Back");
    assert_eq!(admin.get(&grid, "settings")["keep_days"], 90.0);
}

#[test]
fn a_deadline_is_shown_kept_and_checked_and_a_double_click_pauses() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let job = grid.submit(&with(small_job(), json!({"deadline": "8h"})));
    let due = || grid.status(job).due;
    let first = due().unwrap().at_ms;
    let browser = browser_of(&grid, &grid.admin());
    visit(&browser, &grid, "jobs/1");
    browser.press("Deadline");
    browser.wait_for_value("deadline", "8h");
    browser.press("Set");
    browser.wait_until("!document.querySelector('dialog')");
    assert_eq!(due().unwrap().at_ms, first);

    browser.press("Deadline");
    browser.fill("[name=deadline]", "2020-01-01T00:00Z");
    browser.press("Set");
    wait_for_mistake(&browser, "deadline", "has already passed");
    browser.fill("[name=deadline]", "7:30 AM");
    browser.press("Set");
    until("the time is set", || due().filter(|due| due.asked.starts_with("7:30 AM")));
    let past = with(small_job(), json!({"deadline": "2020-01-01T00:00Z"}));
    assert_problem(grid.admin().submit(&grid, &past), 422, "has already passed");

    browser.wait_until("!document.querySelector('dialog')");
    let click = |text: &str, detail: u8| {
        let button = format!(
            "[...document.querySelectorAll('button')].find((it) => it.textContent === '{text}')"
        );
        browser.wait_until(&button);
        browser.evaluate(&format!(
            "{button}.dispatchEvent(new MouseEvent('click', {{detail: {detail}, bubbles: true, cancelable: true}}))"
        ))
    };
    assert_eq!(click("Pause", 1), true);
    assert_eq!(click("Resume", 2), false, "the second click is dropped");
    assert_eq!(grid.status(job).state, JobState::Paused);
}

#[test]
fn the_api_refuses_a_change_of_a_changed_value_and_makes_a_repeated_secret_once() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let admin = grid.admin();
    grid.person("olga", "owner");
    grid.submit(&small_job());
    crate::support::scripted::Scripted::join(&grid, "pc");
    for (call, key, [old, theirs, mine]) in [
        ("PATCH jobs/1", "priority", [json!(0), json!(5), json!(9)]),
        ("PATCH hosts/1", "site", [json!(null), json!("a"), json!("b")]),
        ("PATCH accounts/2", "role", [json!("owner"), json!("volunteer"), json!("admin")]),
        ("PATCH settings", "history_days", [json!(null), json!(3), json!(4)]),
        ("PATCH power/settings", "price", [json!(null), json!(0.3), json!(1)]),
    ] {
        for _ in 0..2 {
            admin.ask(&grid, call, json!({key: theirs, "expect": {key: old}}));
        }
        let stale = admin.send(&grid, call, json!({key: mine, "expect": {key: old}}));
        assert_problem(stale, 409, &format!("{key}: somebody else has changed it to {theirs}"));
    }
    let typo = json!({"sites": {"lbo": {"watts": 5}}});
    for call in ["PATCH power/settings", "PUT power/settings"] {
        assert_problem(
            admin.send(&grid, call, typo.clone()),
            409,
            "\"lbo\", so its cap would do nothing; there are a",
        );
    }

    for list in ["tokens", "links", "invitations"] {
        let body = if list == "invitations" {
            json!({"name": "n", "role": "owner"})
        } else {
            json!({"name": "n"})
        };
        let make = |key| {
            let call = admin.request(&grid, &format!("POST {list}")).header("Idempotency-Key", key);
            call.json(&body).send().unwrap().json::<serde_json::Value>().unwrap()["secret"].clone()
        };
        let [first, repeated, other] = ["a", "a", "b"].map(make);
        assert!(first.is_string() && first == repeated && first != other);
    }
}
