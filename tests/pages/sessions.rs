//! An open page follows what happens to its account, its session and its job.

use idlegrid_common::Invitation;
use serde_json::{Value, json};

use super::{browser_of, visit};
use crate::support::browser::Browser;
use crate::support::grid::{Grid, small_job};
use crate::support::people::PASSWORD;
use crate::support::postgres::Database;

#[test]
fn a_deleted_job_another_tab_a_new_role_and_a_disabled_account_reach_an_open_page() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let admin = grid.admin();
    let olga = grid.person("olga", "owner");
    grid.cancel(grid.submit(&small_job()));
    let browser = browser_of(&grid, &admin);
    visit(&browser, &grid, "jobs/1");
    browser.wait_for_text("What was asked");
    admin.ask(&grid, "DELETE jobs/1", Value::Null);
    browser.wait_for_text("Job 1 has been deleted");

    let link = olga.ask(&grid, "POST session/links", Value::Null);
    browser.in_another_tab(|| {
        browser.open(&format!("{}{}", grid.link.server, link["path"].as_str().unwrap()));
        browser.wait_until("document.querySelector('#who a')?.textContent === 'olga'");
    });
    let as_admin =
        "fetch('api/v1/account', {headers: {'Idlegrid-Account': '1'}}).then((it) => it.status)";
    assert_eq!(browser.evaluate(as_admin), 401);
    browser.wait_until("document.querySelector('#who a')?.textContent === 'olga'");

    visit(&browser, &grid, "jobs");
    browser.wait_for_text("No jobs yet");
    grid.change_account(&olga, json!({"role": "volunteer"}));
    browser.wait_for_text("This page is for an owner");
    grid.change_account(&olga, json!({"disabled": true}));
    browser.wait_for_text("An admin has disabled the account olga");
    browser.wait_for_text("I have no password");
}

#[test]
fn the_admins_first_password_is_confirmed_and_can_be_changed_and_sessions_are_told_apart() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let admin = grid.admin();
    let browser = browser_of(&grid, &admin);
    visit(&browser, &grid, "start");
    browser.fill("[name=password]", PASSWORD);
    browser.press("Set the password");
    browser.wait_for_text("You can change it on your account's page");
    admin.make(&grid, "tokens", json!({"name": "nightly"}));
    browser.press("admin");
    browser.fill("[name=old]", "wrong");
    browser.fill("[name=password]", "another password");
    browser.press("Set the password");
    super::wait_for_mistake(&browser, "old", "The present password is wrong");
    browser.fill("[name=old]", PASSWORD);
    browser.press("Set the password");
    browser.wait_for_value("old", "");
    grid.nobody().make(&grid, "login", json!({"name": "admin", "password": "another password"}));
    browser.wait_for_text("nightly");
    browser.wait_for_text(" on Linux this browser");
    assert_eq!(browser.text().matches("this browser").count(), 1);
}

#[test]
fn a_used_invitation_says_so() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let link = grid.admin().make(&grid, "invitations", json!({"name": "Olga", "role": "owner"}));
    let invitation = link.parse::<Invitation>().unwrap().token;
    let form = json!({"name": "olga", "password": PASSWORD, "invitation": invitation});
    grid.nobody().make(&grid, "accounts", form);
    let browser = Browser::start();
    browser.open(&link);
    browser.wait_for_text("This invitation is no longer valid");
    assert!(!browser.text().contains("You are invited"));
}
