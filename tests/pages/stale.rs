//! A form that has been open for a while changes only what its user has changed.

use serde_json::json;

use super::{browser_of, visit};
use crate::support::grid::{Grid, small_job};
use crate::support::postgres::Database;
use crate::support::until;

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
    grid.change_account(&olga, json!({"disabled": true}));
    browser.fill("[name=jobs]", "7");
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
