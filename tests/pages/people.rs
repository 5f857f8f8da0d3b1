//! Signing up and in, secrets, and what volunteers and admins do.

use idlegrid_api::HostState;
use serde_json::{Value, json};

use super::{assert_console_has_only, browser_of, copyable, visit, wait_for_mistake};
use crate::support::browser::Browser;
use crate::support::grid::{Grid, small_job};
use crate::support::people::{PASSWORD, Person};
use crate::support::postgres::Database;
use crate::support::volunteer::put;

const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";

#[test]
fn an_invited_owner_signs_up_revokes_a_token_and_signs_in_again_by_keyboard() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let browser = Browser::start();
    browser.open(&grid.admin().make(
        &grid,
        "invitations",
        json!({"name": "Olga", "role": "owner"}),
    ));
    browser.fill("[name=name]", "admin");
    browser.fill("[name=password]", PASSWORD);
    browser.press("Make the account");
    wait_for_mistake(&browser, "name", "taken");
    browser.fill("[name=name]", "olga");
    browser.press("Make the account");
    browser.wait_for_text("No jobs yet");
    visit(&browser, &grid, "admin");
    browser.wait_for_text("This page is for an admin");

    browser.press("olga");
    browser.press("New token");
    browser.type_keys(&format!("nightly{ENTER}"));
    let script = Person(copyable(&browser));
    browser.press("Done");
    assert_eq!(script.get(&grid, "account")["name"], "olga");
    browser.press("Revoke nightly");
    browser.press("Revoke");
    browser.wait_until("!document.body.innerText.includes('nightly')");
    assert_eq!(script.send(&grid, "GET account", Value::Null).status(), 401);
    assert_console_has_only(&browser, &[409]);

    browser.press("Sign out");
    browser.wait_for_text("I have no password");
    let tokens = || grid.admin().get(&grid, "tokens")["items"].clone();
    assert_eq!(tokens(), json!([]));
    visit(&browser, &grid, "fleet");
    browser.wait_until("document.activeElement.id === 'view'");
    browser.type_keys(&format!("{TAB}olga{TAB}{PASSWORD}{ENTER}"));
    browser.wait_for_text("No PCs yet");
    grid.admin().ask(&grid, &format!("DELETE tokens/{}", tokens()[0]["id"]), Value::Null);
    browser.wait_for_text("You have been signed out");
    assert_console_has_only(&browser, &[401]);
}

#[test]
fn a_volunteer_joins_from_a_link_and_leaves_the_leaderboard_and_the_admin_disables_the_host() {
    let grid = Grid::start(Database::Sqlite);
    put(grid.path("server/downloads/idlegrid-agent-linux"), "the program");
    let browser = browser_of(&grid, &grid.admin());
    visit(&browser, &grid, "admin/storage");
    browser.fill("[name=about]", "Films of the art school");
    browser.fill("[name=keep_days]", "30");
    browser.click("[name=hosts] [value=any]");
    browser.press("Save");
    browser.press("Save and delete");
    browser.wait_for_text("Saved");
    assert_eq!(grid.admin().get(&grid, "settings")["keep_days"], 30.0);
    browser.press("Join links");
    browser.press("New link");
    browser.fill("[name=name]", "home");
    browser.fill("[name=volunteer]", "vera");
    browser.press("Create");
    let link = copyable(&browser);

    let visitor = Browser::start();
    visitor.open(&link);
    visitor.wait_for_text("Films of the art school");
    let line = copyable(&visitor);
    assert!(
        line.starts_with("curl ") && line.ends_with(&format!("| sh -s -- \"{link}\"")),
        "{line}"
    );
    visitor.click("a[download][href$=agent-linux]");
    assert_eq!(visitor.downloaded("idlegrid-agent-linux"), b"the program");
    let _agent = grid.agent_via("home", &link.parse().unwrap());
    grid.finish(grid.submit(&small_job()));
    visitor.wait_for_text("vera (you)");
    visitor.press("Leave me out");
    visitor.wait_for_text("You are not listed");
    assert_eq!(grid.admin().get(&grid, "lending")["leaders"], json!([]));
    assert_console_has_only(&visitor, &[]);

    visit(&browser, &grid, "admin");
    browser.press("Edit vera");
    browser.fill("[name=max_storage]", "0.5");
    browser.press("Save");
    browser.wait_for_text("512");
    browser.press("Fleet");
    browser.press("Disable");
    browser.wait_for_text("It is disabled by an admin");
    browser.press("Remove");
    browser.press("Remove");
    browser.wait_until("document.querySelector('.badge.left')");
    assert_eq!(grid.host(1).state, HostState::Left);
    assert_console_has_only(&browser, &[]);
}
