//! Volunteers' results for a module are checked bit for bit, and paid for by what the server counts.

use idlegrid_api::Trust;
use idlegrid_common::JobId;
use idlegrid_common::task::{Ending, Outcome};

use super::{agent, folder_with, numbers, work_of};
use crate::support::cheat::Cheat;
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::proxy::{Proxy, Record};
use crate::support::{on_both_databases, until};
use crate::tasks::{map, run_map};

on_both_databases!(a_host_that_says_that_tasks_failed_is_overruled);

/// Starts the first host, whose results are changed on their way.
fn spoiling(grid: &Grid, spoil: fn(&mut Outcome, &mut Vec<u8>)) -> (Proxy, Process) {
    let record = Record { cheat: Some(Cheat::Tasks(spoil)), ..Record::default() };
    let proxy = Proxy::start(&grid.link_for("first"), record);
    let agent = agent(grid, "first", &proxy.link);
    (proxy, agent)
}

#[test]
fn of_five_volunteers_the_one_that_corrupts_outputs_is_quarantined_and_the_result_is_right() {
    let folder = folder_with("tricks");
    let grid = Grid::with_heartbeat(Database::Sqlite, 1.0);
    let _cheat = spoiling(&grid, |_, output| output[0] ^= 1);
    // The job is paused once the cheat has delivered, so that it does not end before the others have joined.
    let words = ["./tricks.wasm", "work", "100"];
    let mut running = Process::start(&mut map(&folder, Some(&grid), "--range 1-300", &words));
    until("the cheat has delivered", || {
        (grid.host(1).blocks > 0 || grid.host(1).strikes > 0).then_some(())
    });
    grid.act(JobId(1), "pause");
    let _honest = ["ann", "bob", "cay", "dan"].map(|name| agent(&grid, name, &grid.link_for(name)));
    grid.act(JobId(1), "resume");
    assert!(running.wait().success(), "{}", running.log());
    assert_eq!(numbers(&running.stdout()), work_of(100, 300));
    let standing = |id| (grid.host(id).trust == Trust::Quarantined, grid.host(id).strikes > 0);
    assert_eq!([1, 2, 3, 4, 5].map(standing), [1, 2, 3, 4, 5].map(|id| (id == 1, id == 1)));
    assert_eq!(grid.host(1).credit, 0.0);
    grid.fsck();
}

#[test]
fn other_bits_in_a_nan_cost_a_host_no_strike() {
    let folder = folder_with("tricks");
    let grid = Grid::with_heartbeat(Database::Sqlite, 1.0);
    // The NaN of an Arm processor has the other sign than that of an x86.
    let _other_processor = spoiling(&grid, |_, output| output[7] ^= 0x80);
    let words = ["./tricks.wasm", "nan"];
    let mut running = Process::start(&mut map(&folder, Some(&grid), "--range 1-4 -o out", &words));
    // With no other host, it is not asked to repeat its tasks for ever.
    grid.server.wait_for_log("of host 1 are done again");
    until("the job waits for a check", || grid.status(JobId(1)).awaits_check.then_some(()));
    let _usual = agent(&grid, "ann", &grid.link_for("ann"));
    assert!(running.wait().success(), "{}", running.log());
    assert_eq!([grid.host(1).strikes, grid.host(2).strikes], [0, 0]);
    let output = |number| grid.task(JobId(1), number).output.0;
    assert!((1..=4).all(|number| output(number) == output(1)));
}

#[test]
fn a_host_that_was_refused_memory_gets_no_strike() {
    let folder = folder_with("tricks");
    let grid = Grid::with_heartbeat(Database::Sqlite, 1.0);
    let _small_browser = spoiling(&grid, |outcome, output| {
        outcome.memory = 1 << 20;
        output.copy_from_slice(b"little\n");
    });
    let words = ["./tricks.wasm", ":::", "large"];
    let mut running = Process::start(&mut map(&folder, Some(&grid), "", &words));
    grid.server.wait_for_log("of host 1 are done again");
    let _usual = agent(&grid, "ann", &grid.link_for("ann"));
    assert!(running.wait().success(), "{}", running.log());
    assert_eq!((running.stdout().as_str(), grid.host(1).strikes), ("enough\n", 0));
}

#[test]
fn the_server_confirms_a_lone_volunteers_honest_failures() {
    let folder = folder_with("tricks");
    let grid = Grid::with_heartbeat(Database::Sqlite, 1.0);
    let _agent = agent(&grid, "ann", &grid.link_for("ann"));
    let words = ["./tricks.wasm", ":::", "loop", "trap", "recurse", "hog", "flood", "fine"];
    let flags = "--timeout 2s --memory 16MiB --max-output 100KiB --retries 0";
    assert_eq!(run_map(&folder, Some(&grid), flags, &words, 1).stdout(), "fine\n");
    assert_eq!(grid.status(JobId(1)).tasks.unwrap().failed, 5);
    assert!(!grid.server.log().contains("done again"));
}

fn a_host_that_says_that_tasks_failed_is_overruled(database: Database) {
    let folder = folder_with("tricks");
    let grid = Grid::with_heartbeat(database, 1.0);
    let _lazy = spoiling(&grid, |outcome, _| outcome.ending = Ending::Exited(9));
    let words = ["./tricks.wasm", "work", "1"];
    let mut running =
        Process::start(&mut map(&folder, Some(&grid), "--range 1-30 --retries 0", &words));
    grid.server.wait_for_log("of host 1 are done again");
    let _honest = agent(&grid, "ann", &grid.link_for("ann"));
    assert!(running.wait().success(), "{}", running.log());
    assert_eq!(numbers(&running.stdout()), work_of(1, 30));
    let tasks = grid.status(JobId(1)).tasks.unwrap();
    assert_eq!((tasks.done, tasks.failed), (30, 0));
}

#[test]
fn credit_follows_the_instructions_and_not_the_time_that_a_host_states() {
    let folder = folder_with("tricks");
    let grid = Grid::start(Database::Sqlite);
    let record = Record {
        cheat: Some(Cheat::Tasks(|outcome, _| outcome.time.0 *= 1000)),
        ..Record::default()
    };
    let proxy = Proxy::start(&grid.link_for("ann"), record);
    let _boastful = agent(&grid, "ann", &proxy.link);
    // A job this short may end before the server has counted any of its tasks.
    let credits = [(1, "1000"), (2, "10000")].map(|(id, steps)| {
        let words = ["./tricks.wasm", "work", steps];
        run_map(&folder, Some(&grid), "--range 1-2 --verify none", &words, 0);
        grid.server.wait_for_log(&format!("job {id}: each task earns"));
        grid.contributions(JobId(id))[0].credit
    });
    assert!((grid.host(1).credit - credits.iter().sum::<f64>()).abs() < 1e-9);
    // A step has from 2 to 20 instructions, and a credit is 10^9 of them.
    assert!((0.004..0.04).contains(&credits[0]), "{credits:?}");
    assert!((9.0..10.1).contains(&(credits[1] / credits[0])), "{credits:?}");
}
