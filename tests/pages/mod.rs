//! The server's pages, in a browser.

mod animation;
mod api_page;
mod blender;
mod every_page;
mod fleet;
mod job_forms;
mod lists;
mod owner;
mod people;
mod power;
mod sessions;
mod stale;
mod statements;
mod tasks;

use serde_json::Value;

pub use self::every_page::assert_accessible;
use crate::support::browser::Browser;
use crate::support::grid::Grid;
use crate::support::people::Person;

fn visit(browser: &Browser, grid: &Grid, page: &str) {
    browser.open(&format!("{}/#/{page}", grid.link.server));
}

/// Starts a browser, and signs it in as `person` with a sign-in link.
fn browser_of(grid: &Grid, person: &Person) -> Browser {
    let browser = Browser::start();
    let link = person.ask(grid, "POST session/links", Value::Null);
    browser.open(&format!("{}{}", grid.link.server, link["path"].as_str().unwrap()));
    browser.wait_until("document.querySelector('#who a[href$=account]')");
    browser
}

/// Asserts that the console has no errors, except for requests that failed with one of `statuses`.
/// Chromium logs every failed request as an error.
#[track_caller]
pub fn assert_console_has_only(browser: &Browser, statuses: &[u16]) {
    let mut errors = browser.console_errors();
    errors.retain(|line| {
        !statuses.iter().any(|status| line.contains(&format!("with a status of {status} ")))
    });
    assert_eq!(errors, [""; 0]);
}

/// The text in the first box that can be copied, once there is one.
fn copyable(browser: &Browser) -> String {
    browser.wait_until("document.querySelector('.copyable code')");
    browser
        .evaluate("document.querySelector('.copyable code').textContent")
        .as_str()
        .unwrap()
        .into()
}

#[track_caller]
fn wait_for_mistake(browser: &Browser, field: &str, text: &str) {
    let place =
        format!("document.querySelector('[name=\"{field}\"][aria-invalid]')?.closest('.field')");
    browser
        .wait_until(&format!("{place}?.querySelector('.mistake').textContent.includes({text:?})"));
}
