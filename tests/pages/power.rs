//! Caps, rates and deadlines, in the pages.

use serde_json::json;

use super::every_page::assert_accessible;
use super::{assert_console_has_only, browser_of, visit, wait_for_mistake};
use crate::support::grid::{Grid, endless_job};
use crate::support::postgres::Database;

#[test]
fn an_admin_caps_a_site_gives_a_job_a_deadline_and_sees_what_is_drawn() {
    let grid = Grid::start(Database::Sqlite);
    let browser = browser_of(&grid, &grid.admin());
    let _agent = grid.agent("pc");
    visit(&browser, &grid, "fleet");
    browser.click("//button[. = 'Site']");
    browser.fill("[name=site]", "<b>Lab");
    browser.press("Move");
    browser.wait_for_text("site <b>lab");

    visit(&browser, &grid, "admin/power");
    browser.press("Set a cap");
    browser.fill("[name=watts]", "15");
    browser.click("[name=site] [value='<b>lab']");
    browser.fill("[name=hours]", "noon");
    browser.click("//dialog//button[. = 'Set']");
    wait_for_mistake(&browser, "hours", "is not like");
    browser.fill("[name=hours]", "mon-sun");
    browser.click("//dialog//button[. = 'Set']");
    browser.wait_for_text("Lift");
    browser.fill("[name=price]", "0,30");
    browser.fill("[name=currency]", "EUR");
    browser.press("Save");
    let cap = json!({"<b>lab": {"watts": null, "hours": [{"when": "mon-sun", "watts": 15.0}]}});
    crate::support::until("both are stored", || {
        Some(grid.admin().get(&grid, "power/settings"))
            .filter(|it| it["sites"] == cap && it["price"] == 0.3)
    });
    assert_accessible(&browser, "admin/power");

    grid.submit(&endless_job());
    visit(&browser, &grid, "jobs/1");
    browser.press("Deadline");
    browser.fill("[name=deadline]", "10m");
    browser.click("//dialog//button[. = 'Set']");
    browser.wait_for_text("It cannot be met with the devices that are available now");
    browser.wait_for_text("EUR");
    visit(&browser, &grid, "fleet");
    browser.wait_until("document.querySelector('.chart path.budget')?.getAttribute('d')");
    browser.wait_for_text("estimated");
    browser.wait_until(
        "document.querySelector('[data-key=\"<b>lab\"] .chart path.cap')?.getAttribute('d')",
    );
    assert_accessible(&browser, "fleet");
    assert_console_has_only(&browser, &[400]);
}
