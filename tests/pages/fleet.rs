//! Managing PCs from the pages, and a volunteer who has only a public link.

use serde_json::json;

use super::{assert_console_has_only, browser_of, copyable, visit, wait_for_mistake};
use crate::support::browser::Browser;
use crate::support::grid::Grid;
use crate::support::postgres::Database;

#[test]
fn the_admin_sets_limits_reads_a_pcs_findings_and_renames_it() {
    let grid = Grid::start(Database::Sqlite);
    let _agent = grid.agent_via("pc", &grid.link);
    let browser = browser_of(&grid, &grid.admin());
    visit(&browser, &grid, "admin/limits");
    browser.press("Set limits");
    browser.fill("[name=limits]", "program_sandbox=false");
    browser.press("Set");
    browser.wait_for_text("on the PC alone");
    browser.fill("[name=limits]", "shares.cpu=40");
    browser.press("Set");
    browser.wait_for_text("Every trusted PC");

    visit(&browser, &grid, "fleet/1");
    browser.wait_for_text("shares.cpu=40");
    browser.wait_for_text("working as host 1");
    browser.press("Rename");
    browser.fill("[name=name]", "By the window");
    browser.click("dialog [type=submit]");
    browser.wait_until("document.querySelector('h1').textContent === 'By the window'");
    assert_eq!(grid.hosts()[0].name, "By the window");
    assert_console_has_only(&browser, &[400, 422]);
}

#[test]
fn a_public_link_asks_for_a_name_once_and_then_shows_a_link_of_ones_own() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let public = grid.admin().make(&grid, "links", json!({"name": "Everybody", "public": true}));
    let visitor = Browser::start();
    visitor.open(&public);
    visitor.fill("[name=name]", "admin");
    visitor.press("Continue");
    wait_for_mistake(&visitor, "name", "taken");
    visitor.fill("[name=name]", "Vera");
    visitor.press("Continue");
    visitor.wait_for_text("Vera's PCs");
    let line = copyable(&visitor);
    assert!(line.contains("/join/") && !line.contains(&public), "{line}");
    visitor.open(&public);
    assert_eq!(copyable(&visitor), line);
    assert_console_has_only(&visitor, &[409]);
}
