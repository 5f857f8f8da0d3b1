//! A browser's tab as a host. `scripts/test-firefox` runs these too.

use std::fs;
use std::process::Command;

use idlegrid_api::Trust;
use idlegrid_common::{JobId, JoinLink};
use rustix::process::Signal;
use serde_json::json;

use super::{agent, folder_with, numbers, work_of};
use crate::pages::{assert_accessible, assert_console_has_only};
use crate::support::browser::{Browser, is_firefox};
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::work_dir::{WorkDir, assert_has};
use crate::support::{fixture, until};
use crate::tasks::{map, run_map, tree};

/// Opens a join link, and lends the tab with all the PC's cores, up to two.
fn lend(browser: &Browser, link: &JoinLink) {
    browser.open(&link.to_string());
    browser.click("//select[@name='cores']/option[position() <= 2][last()]");
    browser.press("Lend this tab");
    browser.wait_for_text("tasks done");
}

#[test]
fn a_tab_answers_every_call_as_an_agent_does() {
    let grid = Grid::start(Database::Sqlite);
    let flags =
        "--hosts any --verify none --with data --env GREETING=é --env 9=a --env 10=b --memory 4MiB";
    let jobs = [
        ("files", "--range 1-1", &["{}", "{/.}-{#}"][..]),
        (
            "random_calls",
            "--table cases.csv --seed 4000000000 --stdin data/input.txt",
            &["{}", "{{b}}{x}", "{.}"],
        ),
        ("files", "--range 1-1 --return out/[!a-c] --return **/in*.t?t --return [m/]oved.txt", &[]),
        ("random_calls", "--table cases.csv --return *{a}* --return b/**", &[]),
    ]
    .map(|(name, own, words)| (folder_with(name), format!("./{name}.wasm"), own, words));
    let run_all = |output: &str| {
        jobs.each_ref().map(|(folder, program, own, words)| {
            folder.write(
                "cases.csv",
                format!("a,b\n{}", "a,x/y.z\né,.hidden\n[c],*\n,c\n".repeat(3)),
            );
            let words = [&[&program[..]], *words].concat();
            let ran =
                run_map(folder, Some(&grid), &format!("{flags} {own} -o {output}"), &words, 0);
            (ran.stdout(), tree(&folder.path(output)))
        })
    };
    let mut agent = agent(&grid, "a", &grid.link);
    let expected = run_all("agent");
    agent.end(Signal::TERM);

    let browser = Browser::start();
    // Even a link for trusted PCs gives a host that is not trusted.
    lend(&browser, &grid.link);
    for ((stdout, files), (expected_stdout, expected_files)) in
        run_all("tab").into_iter().zip(expected)
    {
        for (number, (line, expected_line)) in
            stdout.lines().zip(expected_stdout.lines()).enumerate()
        {
            assert_eq!(line, expected_line, "line {number}");
        }
        assert_eq!(stdout.len(), expected_stdout.len());
        assert_eq!(files.keys().collect::<Vec<_>>(), expected_files.keys().collect::<Vec<_>>());
        assert!(files == expected_files);
    }
    assert_ne!(grid.host(2).trust, Trust::Trusted);
    assert_accessible(&browser, "a lent tab");
    // A copy of a task may still be uploading when its job ends.
    assert_console_has_only(&browser, &[404]);
}

#[test]
#[ignore = "slow"]
fn closing_one_of_two_tabs_beside_an_agent_changes_no_byte() {
    let folder = folder_with("tricks");
    let grid = Grid::start(Database::Sqlite);
    let browser = Browser::start();
    let link = grid.link_for("ann");
    lend(&browser, &link);
    let words = ["./tricks.wasm", "work", "2000"];
    let mut running = None;
    browser.in_another_tab(|| {
        lend(&browser, &link);
        until("both have joined", || (grid.hosts().len() == 2).then_some(()));
        running = Some(Process::start(&mut map(
            &folder,
            Some(&grid),
            "--range 1-200 --verify quorum",
            &words,
        )));
        until("both have delivered", || {
            grid.hosts().iter().all(|host| host.blocks > 0).then_some(())
        });
    });
    assert!(!grid.status(JobId(1)).state.is_final());
    let _agent = agent(&grid, "bob", &grid.link_for("bob"));
    let mut running = running.unwrap();
    assert!(running.wait().success(), "{}", running.log());
    assert_eq!(numbers(&running.stdout()), work_of(2000, 200));
    assert!(grid.hosts().iter().all(|host| host.strikes == 0));
    until("the page shows its credit", || (!browser.text().contains("and 0 credit")).then_some(()));
}

#[test]
fn in_a_tab_each_way_to_go_wrong_fails_one_task_and_it_stops_at_a_click_or_on_battery() {
    let folder = folder_with("tricks");
    let grid = Grid::start(Database::Sqlite);
    let browser = Browser::start();
    if !is_firefox() {
        let battery = "window.battery = Object.assign(new EventTarget(), { charging: true });
                       navigator.getBattery = async () => battery";
        browser.devtools("Page.addScriptToEvaluateOnNewDocument", json!({"source": battery}));
    }
    lend(&browser, &grid.link_for("ann"));
    let words = [
        "./tricks.wasm",
        ":::",
        "loop",
        "trap",
        "recurse",
        "hog",
        "fill",
        "flood",
        "escape",
        "fine",
    ];
    let flags = "--verify none --timeout 5s --memory 16MiB --max-output 100KiB --retries 0";
    assert_eq!(run_map(&folder, Some(&grid), flags, &words, 1).stdout(), "fine\n");
    let problems =
        ["time limit", "trapped", "trapped", "status 3", "status 4", "max_output", "status 5"];
    for (number, problem) in (1..).zip(problems) {
        assert_has(&grid.task(JobId(1), number).problem.unwrap(), &[problem]);
    }

    run_map(&folder, Some(&grid), "--detach", &["./tricks.wasm", ":::", "loop"], 0);
    let is_running = || grid.task(JobId(2), 1).host.is_some();
    browser.wait_for_text("Computing a WebAssembly program for admin");
    until("the server knows", || is_running().then_some(()));
    browser.press("Stop lending");
    browser.wait_for_text("Stopped.");
    until("the task is handed back", || (!is_running()).then_some(()));
    browser.press("Lend this tab");
    browser.wait_for_text("Computing");
    assert_eq!(grid.hosts().len(), 1);
    if !is_firefox() {
        browser.evaluate("Object.assign(battery, { charging: false }).dispatchEvent(new Event('chargingchange'))");
        browser.wait_for_text("Stopped: this PC is on its battery");
    }
}

#[test]
#[ignore = "slow"]
fn bzip2_gives_the_same_bytes_natively_on_an_agent_and_in_a_tab_though_the_server_is_killed() {
    let folder = WorkDir::new();
    let here = folder.path("");
    Process::ends_with(Command::new(fixture("../tools/build_bzip2.py")).current_dir(&here), 0);
    let names: Vec<_> = (1..=20).map(|number| format!("{number}.json")).collect();
    let text = fs::read(fixture("../docs/openapi.json")).unwrap();
    for (parts, name) in (1..).zip(&names) {
        folder.write(name, &text.repeat(4)[..parts * text.len() / 5]);
    }
    let mut grid = Grid::start(Database::Sqlite);
    let compress = |grid: &mut Grid, id, output: &str| {
        let flags = format!("--hosts any --verify none -o {output}");
        let mut running = Process::start(
            map(&folder, Some(grid), &flags, &["./bzip2.wasm", "-k", ":::"]).args(&names),
        );
        until("the job is there", || {
            grid.get(&format!("jobs/{id}")).status().is_success().then_some(())
        });
        grid.wait_for_progress(JobId(id), 0.1);
        grid.server.end(Signal::KILL);
        grid.restart();
        assert!(running.wait().success(), "{}", running.log());
        tree(&folder.path(output))
    };
    let mut agent = agent(&grid, "a", &grid.link);
    let on_agent = compress(&mut grid, 1, "agent");
    agent.end(Signal::TERM);
    let browser = Browser::start();
    lend(&browser, &grid.link);
    let in_tab = compress(&mut grid, 2, "tab");
    Process::ends_with(Command::new("./bzip2").args(&names).current_dir(&here), 0);
    let native = names
        .iter()
        .map(|name| format!("{name}.bz2"))
        .map(|name| (name.clone(), folder.read(&name)));
    assert!(on_agent == native.collect() && in_tab == on_agent);
}
