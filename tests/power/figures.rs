//! Energy accounting, and the sources of its figures.

use idlegrid_common::protocol::{Draw, Micros, Source, SyncRequest, Usage};
use rustix::process::Signal;
use serde_json::json;

use super::ask;
use crate::support::grid::{Grid, endless_job, unchecked_job};
use crate::support::postgres::Database;
use crate::support::scripted::{Scripted, reporting};
use crate::support::volunteer::{Volunteer, put, wait_for_status};
use crate::support::{on_both_databases, shim, until};

on_both_databases!(energy_is_counted_once_for_job_host_and_volunteer_and_kept);

fn energy_is_counted_once_for_job_host_and_volunteer_and_kept(database: Database) {
    let mut grid = Grid::without_expiry(database);
    let mut host = Scripted::join(&grid, "pc");
    let job = grid.submit(&unchecked_job());
    let mut grant = host.lease(&grid);
    let mut blocks = 0;
    // Each block draws 3,600 W for 200 ms: 100 ms of computing, and 100 ms that is wasted.
    loop {
        let range = grant.lease.ranges.iter().next().unwrap();
        let results = vec![0; range.len() as usize * grant.work.result_bytes()];
        blocks += range.len();
        let [computing, drawing] = [100_000, 200_000].map(|micros| Micros(micros * blocks));
        let request = SyncRequest {
            usage: vec![Usage { blocks, computing, drawing, ..Usage::none(grant.lease.job_id) }],
            draw: Draw::new(3600.0, Source::Measured),
            wants_work: true,
            ..reporting(&grant, range, results.len())
        };
        let mut reply = host.sync(&grid, request.clone(), &results);
        host.sync(&grid, SyncRequest { wants_work: false, ..request }, &results);
        let Some(next) = reply.grants.pop() else { break };
        grant = next;
    }
    grid.finish(job);
    ask(&grid, &["power", "rates", "--price", "0.25", "--currency", "EUR", "--co2", "500"]);
    let expected = "12.8 Wh (measured), costing 0.00320 EUR, 6.40 g of CO2";
    assert!(grid.metrics().contains("idlegrid_energy_joules_total{source=\"measured\"} 460"));
    grid.server.end(Signal::TERM);
    grid.restart();

    let job = grid.status(job);
    let of = |path| grid.admin().get(&grid, path)["energy"].clone();
    assert_eq!((job.blocks, job.energy.to_string()), (64, expected.into()));
    assert!((job.oead.unwrap() - 0.5).abs() < 1e-6);
    for path in ["hosts/1", "account", "lending"] {
        let energy: idlegrid_api::Energy = serde_json::from_value(of(path)).unwrap();
        assert_eq!(energy.to_string(), expected, "{path}");
    }
    assert_eq!(ask(&grid, &["jobs", "report", "1"])["energy"], json!(job.energy));
}

#[test]
fn a_devices_watts_are_a_guess_until_a_sensor_reads_them_and_the_volunteers_word_goes_first() {
    let (grid, (_folder, library)) = (Grid::start(Database::Sqlite), shim("other_pc"));
    let root = grid.path("pc");
    let environment = [("LD_PRELOAD", library.as_os_str()), ("OTHER_PC", root.as_os_str())];
    let set = |file: &str, value: &str| {
        put(root.join("sys/class/powercap/intel-rapl:0").join(file), value)
    };
    let volunteer = Volunteer::start(&grid, &["when=always"], &environment);
    let status =
        wait_for_status(&volunteer.data, "it waits", |status| status["state"] == "waiting");
    assert_eq!(status["devices"][0]["draw"]["source"], "estimated");

    set("name", "package-0\n");
    let job = grid.submit(&endless_job());
    let began = std::time::Instant::now();
    let draw = || grid.host(1).devices.first()?.draw;
    until("the sensor is read", || {
        set("next", &(50 * began.elapsed().as_micros()).to_string());
        let zone = root.join("sys/class/powercap/intel-rapl:0");
        std::fs::rename(zone.join("next"), zone.join("energy_uj")).unwrap();
        draw().filter(|draw| draw.source == Source::Measured && (45.0..55.0).contains(&draw.watts))
    });
    volunteer.ask(&["limits", "watts.cpu=80", "shares.cpu=50"]);
    until("its word is taken", || {
        draw().filter(|draw| (draw.watts, draw.source) == (40.0, Source::Declared))
    });
    until("each is counted as what it was", || {
        (grid.status(job).energy.sources.len() == 3).then_some(())
    });
}
