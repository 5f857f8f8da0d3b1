//! Caps on the grid and on sites.

use rustix::process::Signal;
use serde_json::json;

use super::{agent, ask, wait_for_why};
use crate::support::grid::{Grid, endless_job, medium_job, medium_picture};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::proxy::{Proxy, Record};
use crate::support::{assert_problem, on_both_databases, until};

const SITE_CAP: &str = "held back by a site's cap on power";

on_both_databases!(a_sites_cap_holds_its_own_hosts_alone_and_outlasts_a_restart);

#[test]
fn halving_a_cap_stops_the_inefficient_agent_and_halving_it_again_slows_the_other() {
    let grid = Grid::with_heartbeat(Database::Sqlite, 1.0);
    let proxy = Proxy::start(&grid.link, Record::default());
    let thrifty = agent(&grid, &proxy.link, 40);
    let greedy = agent(&grid, &grid.link, 200);
    ask(&grid, &["power", "cap", "80"]);
    let job = grid.submit(&endless_job());
    until("both have computed", || grid.hosts().iter().all(|host| host.blocks > 0).then_some(()));
    let latest_share =
        || proxy.record().calls.last().and_then(|(_, reply)| Some(reply.duty?.share));

    ask(&grid, &["power", "cap", "40W"]);
    wait_for_why(&grid, 2, "held back by the grid's cap on power");
    until("it has let go of its device", || greedy.children().is_empty().then_some(()));
    until("the other has all of its time", || latest_share().filter(|&share| share == 1.0));
    let given = grid.host(2).blocks;
    grid.wait_for_progress(job, grid.status(job).progress);
    assert!(!thrifty.children().is_empty() && grid.host(2).blocks == given);

    ask(&grid, &["power", "cap", "20"]);
    until("it is told to rest", || latest_share().filter(|share| (0.2..0.5).contains(share)));
    let is_kept = |power: &serde_json::Value| {
        (1.0..=20.0).contains(&power["grid"]["watts"].as_f64().unwrap())
    };
    let power = until("it does", || Some(grid.admin().get(&grid, "power")).filter(is_kept));
    assert_eq!((&power["budget"], &power["grid"]["cap"]), (&json!(20.0), &json!(20.0)));
    assert_eq!(power["grid"]["sources"], json!({"declared": power["grid"]["watts"]}));

    ask(&grid, &["power", "cap", "0", "--hours", "mon-sun"]);
    until("the owner hears why", || {
        grid.status(job).waiting.filter(|why| why.contains("cap on power"))
    });
    ask(&grid, &["power", "cap", "none", "--hours", "0-24"]);
    assert_eq!(
        ask(&grid, &["power", "cap", "none"])["settings"]["cap"],
        json!({"watts": null, "hours": []})
    );
    until("both work again", || (grid.host(2).blocks > given).then_some(()));
}

fn a_sites_cap_holds_its_own_hosts_alone_and_outlasts_a_restart(database: Database) {
    const SITE: &str = "lab \"é\\2\"";
    let mut grid = Grid::start(database);
    let link = ask(&grid, &["links", "create", "PCs", "--trusted", "--site", &SITE.to_uppercase()]);
    let link = link["secret"].as_str().unwrap().parse().unwrap();
    let _agents = [agent(&grid, &link, 10), agent(&grid, &grid.link, 300)];
    ask(&grid, &["power", "cap", "0", "--site", SITE]);
    grid.server.end(Signal::KILL);
    grid.restart();
    let job = grid.submit(&medium_job());
    grid.wait_for_progress(job, 0.0);
    wait_for_why(&grid, 1, SITE_CAP);
    assert!(grid.host(1).blocks == 0 && grid.host(1).site.unwrap().to_string() == SITE);
    assert!(grid.metrics().contains(r#"idlegrid_power_cap_watts{site="lab \"é\\2\""} 0"#));

    ask(&grid, &["hosts", "site", "2", SITE]);
    wait_for_why(&grid, 2, SITE_CAP);
    ask(&grid, &["power", "cap", "7", "--site", SITE]);
    assert!(grid.finish(job) == medium_picture());
    assert!(grid.host(1).blocks > 0);
}

#[test]
fn a_mistake_in_a_cap_is_named_and_only_an_admin_names_sites() {
    let grid = Grid::without_expiry(Database::Sqlite);
    for (settings, cause) in [
        (json!({"cap": {"watts": -1}}), "cap.watts: it must be from 0"),
        (
            json!({"sites": {"a": {"hours": [{"when": "noon", "watts": 1}]}}}),
            "sites.a.hours: \"noon\" is not like",
        ),
        (json!({"sites": {"": {}}}), "a name is 1 to 100 characters"),
        (json!({"currency": "\u{1b}[2J"}), "currency: it has at most"),
        (json!({"caps": 5}), "there is no key `caps`"),
    ] {
        assert_problem(grid.admin().send(&grid, "PUT power/settings", settings), 400, cause);
    }
    let refused = Process::ends_with(&mut grid.client(&["power", "cap", "2kWh"]), 2);
    assert!(refused.log().contains("such as 800, 800W or 2kW"));
    let typo = Process::ends_with(&mut grid.client(&["power", "cap", "2kW", "--site", "lba"]), 1);
    assert!(typo.log().contains("no host and no join link has the site \"lba\""));
    grid.admin().make(&grid, "links", json!({"name": "n", "site": "lab"}));
    let set = Process::ends_with(&mut grid.client(&["power", "cap", "2kW", "--site", "lab"]), 0);
    assert!(set.stdout().contains("lab: 2000 W"));

    let owner = grid.person("olga", "owner");
    assert_problem(
        owner.send(&grid, "POST links", json!({"name": "n", "site": "lba"})),
        403,
        "only an admin",
    );
    assert_eq!(owner.get(&grid, "power")["sites"], json!({}));
}
