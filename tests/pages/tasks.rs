//! Making a job of tasks on the pages, and following it.

use std::io::Cursor;

use idlegrid_common::JobId;

use super::every_page::assert_accessible;
use super::{assert_console_has_only, browser_of, visit, wait_for_mistake};
use crate::support::grid::Grid;
use crate::support::postgres::Database;

/// The item `b.txt` is slow, and its log has markup.
const PROGRAM: &str = "#!/bin/sh\n[ \"$1\" != b.txt ] || { echo '<img src=x> waiting' >&2; sleep 5; }\ntr a-z A-Z < \"$1\" > \"$2\"; echo \"did $1\"\n";

#[test]
fn an_owner_drops_a_program_and_files_watches_a_log_retries_and_downloads() {
    let grid = Grid::start(Database::Sqlite);
    let browser = browser_of(&grid, &grid.admin());
    visit(&browser, &grid, "new/command");
    browser.wait_for_text("Start the job");
    browser.drop_files(&[("shout", PROGRAM), ("a.txt", "one"), ("b.txt", "two")]);
    browser.wait_for_text("b.txt");
    browser.fill("[name=command]", "./shout {} > out");
    browser.press("Start the job");
    wait_for_mistake(&browser, "command", "No shell reads the command");
    browser.fill("[name=command]", "./shout {} 'loud {}'");
    browser.press("Use the files as the items");
    browser.wait_for_value("items", "a.txt\nb.txt");
    browser.click("//summary[contains(., 'limits')]");
    browser.fill("[name=timeout]", "3s");
    assert_accessible(&browser, "the form");
    browser.press("Start the job");
    browser.wait_for_text("of 2 tasks");

    browser.press("Open task 2");
    let _agent = grid.program_agent("a", &[]);
    browser.wait_for_text("Its latest lines");
    browser.wait_for_text("<img src=x> waiting");
    browser.press("Close");
    browser.press("Retry the failed");
    browser.fill("dialog [name=timeout]", "1m");
    browser.press("Retry");
    browser.wait_for_text("Download ZIP");
    assert_eq!(grid.status(JobId(2)).tasks.unwrap().done, 2);

    browser.wait_until("document.querySelector('tr .badge.done')");
    assert_accessible(&browser, "the tasks");
    browser.press("Open task 2");
    browser.wait_for_text("did b.txt");
    assert_accessible(&browser, "a task");
    browser.press("loud b.txt");
    assert_eq!(browser.downloaded("loud b.txt"), b"TWO");
    browser.press("Close");
    browser.press("Download ZIP");
    let zip = zip::ZipArchive::new(Cursor::new(browser.downloaded("job-2.zip"))).unwrap();
    assert_eq!(zip.len(), 3);

    browser.press("Run again");
    browser.wait_for_value("command", "./shout {} 'loud {}'");
    browser.press("Start the job");
    browser.wait_until("location.hash === '#/jobs/3'");
    browser.wait_for_text("Download ZIP");
    assert_console_has_only(&browser, &[]);
}
