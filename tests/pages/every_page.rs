//! Properties that every page must have.

use idlegrid_common::protocol::{DeviceInfo, SyncRequest, VERSION};
use idlegrid_common::{Abilities, Invitation, frame};
use reqwest::blocking::multipart::{Form, Part};
use serde_json::{Value, json};

use super::{assert_console_has_only, browser_of, visit};
use crate::support::browser::{Browser, is_firefox};
use crate::support::fixture;
use crate::support::grid::{Grid, small_job, with};
use crate::support::postgres::Database;
use crate::support::scripted::Scripted;
use crate::support::volunteer::put;

const MARKUP: &str = "<img src=x id=planted onerror=alert(1)>";

/// Checks accessibility in a wide window with the light theme, and a narrow one with the dark
/// theme.
#[track_caller]
pub fn assert_accessible(browser: &Browser, page: &str) {
    // It needs Chromium's DevTools to load axe-core, and to change the window and the theme.
    if is_firefox() {
        return;
    }
    if browser.evaluate("typeof axe") == "undefined" {
        let axe =
            std::fs::read_to_string(fixture("../target/axe/node_modules/axe-core/axe.min.js"));
        browser.devtools(
            "Runtime.evaluate",
            json!({"expression": axe.expect("scripts/test installs axe-core")}),
        );
    }
    for (width, scheme) in [(1280, "light"), (340, "dark")] {
        let screen =
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        browser.devtools("Emulation.setDeviceMetricsOverride", screen);
        browser.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        let faults = browser.evaluate(
            "axe.run({resultTypes: ['violations']}).then(({violations}) => violations.map(({id, nodes}) => `${id}: ${nodes[0].html}`))",
        );
        assert_eq!(faults, json!([]), "{page}, {scheme}");
        browser.wait_until("document.documentElement.scrollWidth <= innerWidth");
        // On a phone a cell's label stands beside it, and must wrap so that it does not cover the value.
        let overlaps = "[...document.querySelectorAll('td[data-label]')].filter((cell) =>
            innerWidth < 700 && getComputedStyle(cell, '::before').whiteSpace === 'nowrap'
            && getComputedStyle(cell, '::before').content !== 'none').length";
        assert_eq!(browser.evaluate(overlaps), 0, "{page}");
    }
    assert!(browser.evaluate("document.getElementById('planted')").is_null(), "{page}");
}

#[test]
fn markup_stays_text_nothing_overflows_and_axe_finds_no_fault() {
    let grid = Grid::start(Database::Sqlite);
    let admin = grid.admin();
    let owner = grid.person(&format!("p{MARKUP}"), "owner");
    admin.ask(
        &grid,
        "PUT settings",
        json!({"about": format!("a{MARKUP}"), "keep_days": 9, "hosts": "any"}),
    );
    let invitation = json!({"name": format!("i{MARKUP}"), "role": "owner"});
    let invitation: Invitation = admin.make(&grid, "invitations", invitation).parse().unwrap();
    put(grid.path(&format!("server/downloads/b{MARKUP}")), "");
    let link = owner.make(&grid, "links", json!({"name": format!("l{MARKUP}")})).parse().unwrap();
    let file = format!("f{MARKUP}.glb");
    let scene =
        Part::bytes(std::fs::read(fixture("scenes/box.glb")).unwrap()).file_name(file.clone());
    let spec = with(small_job(), json!({"scene": file, "name": format!("j{MARKUP}")}));
    let form = Form::new().percent_encode_noop().part("file", scene).text("spec", spec.to_string());
    let job: Value =
        owner.request(&grid, "POST jobs").multipart(form).send().unwrap().json().unwrap();

    // This host takes a lease and disappears. A real agent then finishes the job.
    let host = Scripted::join_with(&grid, &format!("h{MARKUP}"), &link);
    let device =
        DeviceInfo { name: format!("d{MARKUP}"), driver: "W".repeat(200), ..DeviceInfo::default() };
    host.send(
        &grid,
        frame::encode(
            &SyncRequest {
                version: VERSION,
                device,
                abilities: Abilities {
                    features: idlegrid_kernels::features(),
                    ..Default::default()
                },
                wants_work: true,
                ..SyncRequest::default()
            },
            &[],
        )
        .unwrap(),
    );
    let agent = grid.agent_via("agent", &link);
    grid.finish(serde_json::from_value(job["id"].clone()).unwrap());
    drop(agent);
    grid.submit(&small_job());

    let browser = browser_of(&grid, &admin);
    for (page, marks, text) in [
        ("jobs", "jp", "Took"),
        ("jobs/1", "jfphd", "Over the ideal"),
        ("jobs/2", "", "Why it is not running"),
        ("new", "", "Drop a .glb"),
        ("new/kernel", "", "Constants"),
        ("new/heat", "", "Temperatures"),
        ("new/render?from=1", "f", "the settings of"),
        ("admin/power", "", "The price of a kWh"),
        ("start", "", "joined"),
        ("fleet", "hdp", "connected"),
        (&format!("join/{}", link.token), "abphd", "Leaderboard"),
        ("admin", "pi", "Edit"),
        ("admin/links", "lp", "Revoke"),
        ("admin/limits", "", "None are set"),
        ("admin/releases", "", "no update key"),
        ("fleet/1", "hdp", "Its agent"),
        ("admin/storage", "", "Days to keep"),
        ("account", "l", "Unfinished jobs"),
        ("sign-in", "a", "Password"),
        (&format!("invite/{}", invitation.token), "a", "You are invited"),
        ("nowhere", "", "no such page"),
        ("api", "", "Submit a job"),
    ] {
        visit(&browser, &grid, page);
        browser.wait_for_text(text);
        marks.chars().for_each(|mark| browser.wait_for_text(&format!("{mark}{MARKUP}")));
        if page == "api" {
            browser.click("//summary[contains(., 'Submit a job.')]");
            browser.wait_for_text("Idempotency-Key");
        }
        assert_accessible(&browser, page);
    }
    visit(&browser, &grid, "admin");
    browser.press("Edit");
    assert_accessible(&browser, "a dialog");
    assert_console_has_only(&browser, &[]);

    let plant = "(() => { try { document.body.innerHTML = '<b>'; } catch (error) { return error.name; } })()";
    assert!(is_firefox() || browser.evaluate(plant) == "TypeError");
}
