//! Searching and paging.

use serde_json::{Value, json};

use super::{browser_of, visit};
use crate::support::grid::{Grid, small_job, with};
use crate::support::postgres::Database;
use crate::support::scripted::Scripted;
use crate::support::{on_both_databases, until};

on_both_databases!(a_search_finds_names_numbers_and_sites_and_nothing_else);

fn a_search_finds_names_numbers_and_sites_and_nothing_else(database: Database) {
    let grid = Grid::without_expiry(database);
    let admin = grid.admin();
    let long = "é".repeat(100);
    for name in ["Toy car on a beach", "BÜRO", &long] {
        grid.submit(&with(small_job(), json!({"name": name})));
    }
    let link = admin.make(&grid, "links", json!({"name": "l", "site": "Lab Süd"})).parse().unwrap();
    Scripted::join(&grid, "BÜRO-1").lease(&grid);
    Scripted::join_with(&grid, "other", &link);
    let found = |list: &str, text: &str| {
        let reply =
            admin.request(&grid, &format!("GET {list}")).query(&[("q", text)]).send().unwrap();
        let page: Value = reply.json().unwrap();
        page["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["id"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    until("the host's device is stored", || (found("hosts", "SCRIPT") == [1]).then_some(()));
    for (list, text, expected) in [
        ("jobs", "#2", &[2][..]),
        ("jobs", "toy beach", &[1]),
        ("jobs", "büro", &[2]),
        ("jobs", "box.glb", &[3, 2, 1]),
        ("jobs", "sample", &[]),
        ("jobs", "%", &[]),
        ("hosts", "#2", &[2]),
        ("hosts", "büro", &[1]),
        ("hosts", "SÜD lab", &[2]),
        ("hosts", "watts", &[]),
    ] {
        assert_eq!(found(list, text), expected, "{list}: {text}");
    }
    assert_eq!(admin.get(&grid, "jobs?limit=3")["next"], Value::Null);
    assert_eq!(admin.get(&grid, "jobs?limit=2")["next"], 2);
}

#[test]
fn back_keeps_the_page_and_a_delete_keeps_the_filters() {
    let grid = Grid::without_expiry(Database::Sqlite);
    for _ in 0..26 {
        grid.cancel(grid.submit(&with(small_job(), json!({"size": "8x8"}))));
    }
    let browser = browser_of(&grid, &grid.admin());
    visit(&browser, &grid, "jobs?state=cancelled");
    browser.press("Next");
    browser.click("a[href='#/jobs/1']");
    browser.wait_for_text("What was asked");
    browser.back();
    browser.wait_for_text("Page 2");
    browser.click("a[href='#/jobs/1']");
    browser.press("Delete");
    browser.press("Delete");
    browser.wait_until("document.querySelectorAll('.jobs tbody tr').length === 25");
    browser.wait_until(
        "location.hash === '#/jobs?state=cancelled' && !document.querySelector('.pager')",
    );
}

#[test]
fn a_volunteer_with_only_a_link_keeps_it_sees_every_pc_and_hears_when_it_is_revoked() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let admin = grid.admin();
    let link = grid.link_for("vera");
    admin.ask(&grid, "PATCH accounts/2", json!({"max_hosts": 30}));
    for number in 1..=21 {
        Scripted::join_with(&grid, &format!("pc{number}."), &link);
    }
    let browser = crate::support::browser::Browser::start();
    browser.open(&link.to_string());
    browser.press("API");
    browser.wait_for_text("Submit a job");
    browser.press("Join");
    browser.wait_for_text(&link.token);
    browser.press("Next");
    browser.wait_for_text("pc21.");
    let id = &admin.get(&grid, "links")["items"][0]["id"];
    admin.ask(&grid, &format!("DELETE links/{id}"), Value::Null);
    browser.wait_for_text("This link has been revoked");
    assert!(!browser.text().contains("vera"));
}
