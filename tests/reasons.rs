//! The reason that a job gives for not running is true, and its hosts and their agents give the same.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use idlegrid_api::{Cause, HostState, Prospect};
use idlegrid_common::protocol::{Claim, SyncReply, SyncRequest, VERSION};
use idlegrid_common::{Abilities, JobId, SplitMix64, frame};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use crate::support::grid::{Grid, endless_job, small_job, with};
use crate::support::postgres::Database;
use crate::support::process::{Process, idlegrid};
use crate::support::scripted::Scripted;
use crate::support::{env_number, until};

/// What can keep one PC from a job, as far as its agent knows.
#[derive(Clone, Copy)]
struct Condition {
    is_resting: bool,
    has_memory: bool,
    has_disk: bool,
}

/// A PC that takes leases and holds them, and computes nothing.
struct Pc {
    host: Scripted,
    /// Its condition, and the number of the run that began with that.
    state: Mutex<(Condition, u64)>,
}

impl Pc {
    fn call(&self, grid: &Grid, request: SyncRequest) -> Option<SyncReply> {
        let body = frame::encode(&SyncRequest { version: VERSION, ..request }, &[]).unwrap();
        self.host.send(grid, body).error_for_status().ok()?.json().ok()
    }

    fn work(&self, grid: &Grid, is_over: &AtomicBool) {
        let mut claims: Vec<Claim> = Vec::new();
        let mut last_run = 0;
        for call in 0.. {
            let (condition, run) = *self.state.lock().unwrap();
            if is_over.load(Ordering::Relaxed) {
                return;
            } else if std::mem::replace(&mut last_run, run) != run {
                claims.clear();
            }
            if condition.is_resting {
                let rest =
                    grid.request(Method::POST, "/api/v1/agent/rest").bearer_auth(&self.host.secret);
                rest.json(&json!({"why": "in_use"})).send().unwrap();
            } else {
                let amount = |has| if has { u64::MAX } else { 1 };
                let abilities = Abilities {
                    features: idlegrid_kernels::features(),
                    memory: amount(condition.has_memory),
                    disk: amount(condition.has_disk),
                    ..Abilities::default()
                };
                let wants_work = claims.is_empty();
                let request = SyncRequest {
                    run,
                    call,
                    abilities,
                    wants_work,
                    claims: claims.clone(),
                    ..Default::default()
                };
                let reply = self.call(grid, request).unwrap_or_default();
                claims.retain(|claim| reply.kept.iter().any(|kept| kept.lease == claim.lease.id));
                claims.extend(reply.grants.into_iter().map(|grant| Claim {
                    open: grant.lease.ranges.clone(),
                    lease: grant.lease,
                    mac: grant.mac,
                }));
            }
            // This is the pace of its heartbeat, not a wait for a condition.
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Changes its condition, and ends any call that waits for work.
    fn change(&self, grid: &Grid, change: impl FnOnce(&mut Condition)) {
        let (condition, run) = &mut *self.state.lock().unwrap();
        change(condition);
        self.call(
            grid,
            SyncRequest { run: *run, call: u64::MAX, leaving: true, ..Default::default() },
        );
        *run += 1;
    }
}

/// Ends the PCs' threads, even if the test fails.
struct EndOfTest<'a>(&'a Grid, &'a AtomicBool);

impl Drop for EndOfTest<'_> {
    fn drop(&mut self) {
        self.1.store(true, Ordering::Relaxed);
        // A server that stops answers the calls that wait for work.
        self.0.server.signal(Signal::TERM);
    }
}

/// Makes a random fleet, and removes what its job says is in the way until the job runs. Returns those causes.
fn lift_reasons_until_it_runs(seed: u64) -> BTreeSet<Cause> {
    let mut random = SplitMix64::new(seed);
    let mut chance = |share: f64| random.fraction() < share;
    let grid = &Grid::with_heartbeat(Database::Sqlite, 1.0);
    let admin = grid.admin();
    // Everything that has been set up to be in the way. The job may give no other reason.
    let mut planted = BTreeSet::new();
    let mut plant = |cause, is_planted: bool| {
        planted.extend(is_planted.then_some(cause));
        is_planted
    };

    let volunteers =
        admin.make(grid, "links", json!({"name": "l", "volunteer": "vera", "site": "lab"}));
    let mut pcs = Vec::new();
    for number in 1..=1 + seed % 3 {
        let is_volunteers = plant(Cause::Permission, chance(0.3));
        let link = if is_volunteers { volunteers.parse().unwrap() } else { grid.link.clone() };
        let host = Scripted::join_with(grid, &format!("pc{number}"), &link);
        let disabled = plant(Cause::Disabled, chance(0.3));
        admin.ask(
            grid,
            &format!("PATCH hosts/{number}"),
            json!({"disabled": disabled, "site": "lab"}),
        );
        let condition = Condition {
            is_resting: plant(Cause::Resting, chance(0.3)),
            has_memory: !plant(Cause::Memory, chance(0.3)),
            has_disk: !plant(Cause::Disk, chance(0.3)),
        };
        pcs.push(Pc { host, state: Mutex::new((condition, 1)) });
    }
    if plant(Cause::GridCap, chance(0.3)) {
        admin.ask(grid, "PATCH power/settings", json!({"cap": {"watts": 0}}));
    }
    if plant(Cause::SiteCap, chance(0.3)) {
        admin.ask(grid, "PATCH power/settings", json!({"sites": {"lab": {"watts": 0}}}));
    }
    let open = with(endless_job(), json!({"hosts": "any", "size": "640x640"}));
    let (rival, own) = match seed % 4 {
        0 if plant(Cause::HigherPriority, true) => (Some(json!({"priority": 5})), json!({})),
        1 if plant(Cause::EarlierDeadline, true) => {
            (Some(json!({"deadline": "8h"})), json!({"deadline": "9h"}))
        }
        _ => (None, json!({})),
    };
    let rival = rival.map(|keys| grid.submit(&with(open, keys)));
    let job = grid.submit(&with(small_job(), own));

    let is_over = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _end = EndOfTest(grid, is_over);
        for pc in &pcs {
            scope.spawn(move || {
                // The last call fails when the server stops.
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| pc.work(grid, is_over)))
                    .ok()
            });
        }
        let mut lifted = BTreeSet::new();
        while let Some(cause) = settled_cause(grid, job, &planted, &lifted) {
            lift(grid, &pcs, job, rival, cause);
            lifted.insert(cause);
        }
        lifted
    })
}

/// Waits until the job runs, or gives only reasons that are planted, not yet lifted, and given by a host too.
/// Returns the first of those. A reason that is false never passes, and fails the test.
fn settled_cause(
    grid: &Grid,
    job: JobId,
    planted: &BTreeSet<Cause>,
    lifted: &BTreeSet<Cause>,
) -> Option<Cause> {
    let what = format!("job {job} runs, or blames only {:?}", planted - lifted);
    until(&what, || {
        let status = grid.status(job);
        let hosts = grid.hosts();
        if status.reasons.is_empty() {
            let holds_it =
                hosts.iter().flat_map(|host| &host.devices).any(|device| device.job == Some(job));
            return holds_it.then_some(None);
        }
        assert!(status.due.is_none_or(|due| due.prospect != Prospect::Late));
        let is_true = |reason: &idlegrid_api::Reason| {
            // A host names the job that it is nearest to running, which may be the other. And one that is away
            // says that, whether or not the job would be given to it.
            let is_shared = hosts.iter().any(|host| match &host.reason {
                Some(own) => own.cause == reason.cause && own.advice == reason.advice,
                None => host.state == HostState::Working,
            });
            let may_differ = reason.cause == Cause::Permission;
            planted.contains(&reason.cause)
                && !lifted.contains(&reason.cause)
                && (is_shared || may_differ)
        };
        status.reasons.iter().all(is_true).then(|| Some(status.reasons[0].cause))
    })
}

fn lift(grid: &Grid, pcs: &[Pc], job: JobId, rival: Option<JobId>, cause: Cause) {
    let ask = |call: &str, body| drop(grid.admin().ask(grid, call, body));
    let on_every_pc =
        |change: fn(&mut Condition)| pcs.iter().for_each(|pc| pc.change(grid, change));
    match cause {
        Cause::Permission => ask(&format!("PATCH jobs/{job}"), json!({"hosts": "any"})),
        Cause::Disabled => {
            (1..=pcs.len())
                .for_each(|host| ask(&format!("PATCH hosts/{host}"), json!({"disabled": false})));
        }
        Cause::Resting => on_every_pc(|it| it.is_resting = false),
        Cause::Memory => on_every_pc(|it| it.has_memory = true),
        Cause::Disk => on_every_pc(|it| it.has_disk = true),
        Cause::GridCap => ask("PATCH power/settings", json!({"cap": {}})),
        Cause::SiteCap => ask("PATCH power/settings", json!({"sites": {"lab": {}}})),
        Cause::HigherPriority | Cause::EarlierDeadline => drop(grid.cancel(rival.unwrap())),
        other => panic!("{other:?} was not planted"),
    }
}

#[test]
fn lifting_the_stated_reason_lets_a_job_run_or_reveals_the_next() {
    let met: BTreeSet<_> =
        (0..env_number("SEEDS", 16)).flat_map(lift_reasons_until_it_runs).collect();
    assert_eq!(met.len(), 9, "every cause is met: {met:?}");
}

#[test]
fn the_commands_and_the_agent_give_the_servers_reason() {
    let grid = Grid::start(Database::Sqlite);
    let admin = grid.admin();
    let link = admin.make(&grid, "links", json!({"name": "PCs", "volunteer": "vera"}));
    let _agent = grid.agent_via("pc", &link.parse().unwrap());
    grid.submit(&small_job());
    let printed = |mut command| Process::ends_with(&mut command, 0).stdout();
    let agent = || {
        let mut command = idlegrid(["agent", "status", "--data"]);
        command.arg(grid.path("pc"));
        printed(command)
    };
    let all_say = |words: &str, advice: &str| {
        until(words, || {
            let texts =
                [printed(grid.client(&["jobs"])), printed(grid.client(&["hosts"])), agent()];
            let are_same = texts.iter().all(|text| text.contains(words) && text.contains(advice));
            (are_same && texts[2].starts_with("Getting no work")).then_some(())
        });
    };
    all_say("lacks the owner's permission", "only with `hosts = \"any\"`");
    admin.ask(&grid, "PATCH hosts/1", json!({"disabled": true}));
    admin.ask(&grid, "PATCH jobs/1", json!({"hosts": "any"}));
    all_say("is disabled by an admin", "idlegrid hosts enable");

    admin.ask(&grid, "PATCH accounts/2", json!({"disabled": true}));
    assert_eq!(grid.host(1).reason.unwrap().cause, Cause::AccountDisabled);
    admin.ask(&grid, "PATCH hosts/1", json!({"disabled": false}));
    let status = until("the agent hears", || {
        Some(agent()).filter(|it| it.contains("disabled the account vera"))
    });
    assert!(status.starts_with("Getting no work"), "{status}");
}

#[test]
fn after_a_restart_a_resting_pc_is_not_called_switched_off_and_no_deadline_is_called_missed() {
    let mut grid = Grid::start(Database::Sqlite);
    let job = grid.submit(&with(endless_job(), json!({"deadline": "300d"})));
    let agent = grid.agent("pc");
    grid.wait_for_progress(job, 0.0);
    let mut pause = idlegrid(["agent", "pause", "--data"]);
    Process::ends_with(pause.arg(grid.path("pc")), 0);
    let status = until("the job waits for the PC", || {
        Some(grid.status(job))
            .filter(|it| it.waiting.as_deref() == Some("1 PC is paused by the volunteer"))
    });
    assert_eq!((status.devices, status.seconds_left), (0, None));
    assert_eq!(status.due.unwrap().prospect, Prospect::Unknown);

    grid.server.end(Signal::TERM);
    grid.restart();
    assert_eq!(grid.host(1).state, HostState::Unknown);
    assert_eq!(grid.status(job).reasons[0].cause, Cause::Unheard);
    drop(agent);
}
