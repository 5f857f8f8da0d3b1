//! What the scheduler says is in a job's way is what is in its way.

use std::collections::BTreeSet;
use std::time::Duration;

use idlegrid_api::Prospect;
use idlegrid_api::spec::{Priority, Rule};
use idlegrid_common::protocol::{Lease, SyncRequest};
use idlegrid_common::{Abilities, HostId, JobId, Lack, Needs, OwnerId, SiteId, SplitMix64};

use super::harness::{Harness, asking, even};
use crate::{CapScope, Caps, Due, Event, JobSetup, Obstacle, Share};

const SECOND: Duration = Duration::from_secs(1);
const RIVAL: JobId = JobId(1);
const JOB: JobId = JobId(2);

/// Devices that hold what they are given, and compute nothing.
struct Fleet {
    harness: Harness,
    devices: Vec<(Abilities, Vec<Lease>)>,
    caps: Caps,
    calls: u64,
}

impl Fleet {
    /// Lets every device call a few times, which is long enough for any plan to be made.
    fn settle(&mut self) {
        for _ in 0..6 {
            self.calls += 1;
            for ((abilities, held), host) in self.devices.iter_mut().zip(0..) {
                held.extend(self.harness.answer_to(host).into_iter().flat_map(|it| it.granted));
                let abilities = abilities.clone();
                let request = SyncRequest {
                    abilities,
                    wants_work: held.is_empty(),
                    ..asking(self.calls, held)
                };
                if let Some(answer) = self.harness.call(host, request) {
                    held.retain(|lease| answer.kept.iter().any(|kept| kept.lease == lease.id));
                    held.extend(answer.granted);
                }
            }
            self.harness.wait(SECOND);
        }
    }

    fn lift(&mut self, obstacle: Obstacle) {
        let mut on_all =
            |change: fn(&mut Abilities)| self.devices.iter_mut().for_each(|it| change(&mut it.0));
        match obstacle {
            Obstacle::Lacks(Lack::Doubles) => on_all(|it| it.doubles = true),
            Obstacle::Lacks(Lack::Memory(_)) => on_all(|it| it.memory = u64::MAX),
            Obstacle::Capped(CapScope::Grid) => self.caps.grid = None,
            Obstacle::Capped(CapScope::Site) => self.caps.sites.clear(),
            Obstacle::HigherPriority | Obstacle::OtherJob | Obstacle::EarlierDeadline => {
                self.harness.send(Event::Closed(RIVAL));
            }
            other => panic!("{other:?} cannot be what is in the way"),
        }
        self.harness.send(Event::CapsChanged(self.caps.clone()));
    }
}

fn due_in(hours: u32) -> Option<Due> {
    Some(Due { at: SECOND * 3600 * hours, span: SECOND * 3600 * hours })
}

fn random_fleet(seed: u64) -> Fleet {
    let mut random = SplitMix64::new(seed);
    let mut chance = |share: f64| random.fraction() < share;
    let mut harness = Harness::new();
    let mut devices = Vec::new();
    for host in 0..=seed % 5 {
        let memory = if chance(0.4) { 1 } else { u64::MAX };
        devices
            .push((Abilities { doubles: chance(0.6), memory, ..Abilities::default() }, Vec::new()));
        harness.send(Event::SiteChanged(HostId(host), chance(0.7).then_some(SiteId(1))));
    }
    let mut nothing = || chance(0.3).then(|| vec![(Duration::ZERO, 0.0)]);
    let caps = Caps {
        grid: nothing(),
        sites: nothing().map(|steps| (SiteId(1), steps)).into_iter().collect(),
    };
    harness.send(Event::CapsChanged(caps.clone()));
    let mut fleet = Fleet { harness, devices, caps, calls: 0 };

    let rival = match seed % 4 {
        0 => Some(Share { priority: Priority::HIGHEST, ..Share::default() }),
        1 => Some(Share { owner: OwnerId(7), ..Share::default() }),
        2 => Some(Share { due: due_in(8), ..Share::default() }),
        _ => None,
    };
    let own = Share { due: due_in(9).filter(|_| chance(0.5)), ..Share::default() };
    let needs = Needs { doubles: true, memory: 1000, ..Needs::default() };
    let jobs =
        rival.map(|share| (RIVAL, share, Needs::default())).into_iter().chain([(JOB, own, needs)]);
    for (job_id, share, needs) in jobs {
        let blocks = Box::new(JobSetup { needs, ..even(Rule::Adaptive, 1_000_000) });
        fleet.harness.send(Event::Opened { job_id, blocks, share, stored: Vec::new() });
        fleet.settle();
    }
    fleet
}

#[test]
fn lifting_a_stated_obstacle_lets_the_job_run_or_reveals_the_next() {
    let mut met = BTreeSet::new();
    for seed in 0..400 {
        let mut fleet = random_fleet(seed);
        let mut lifted = BTreeSet::new();
        while let Some(obstacles) = fleet.harness.obstacles(JOB.0) {
            assert_eq!(obstacles.values().sum::<u64>(), fleet.devices.len() as u64, "seed {seed}");
            assert_ne!(fleet.harness.scheduler.prospect(JOB), Prospect::Late, "seed {seed}");
            assert!(obstacles.keys().all(|it| !lifted.contains(it)), "seed {seed}: {obstacles:?}");
            let holds_it = |fleet: &Fleet| {
                fleet.devices.iter().flat_map(|it| &it.1).any(|it| it.job_id == JOB)
            };
            fleet.settle();
            assert!(!holds_it(&fleet), "seed {seed}: it runs, despite {obstacles:?}");
            let obstacle = *obstacles.keys().nth(seed as usize % obstacles.len()).unwrap();
            fleet.lift(obstacle);
            lifted.insert(obstacle);
            fleet.settle();
        }
        assert!(
            fleet.devices.iter().flat_map(|it| &it.1).any(|it| it.job_id == JOB),
            "seed {seed}"
        );
        met.extend(lifted);
    }
    assert_eq!(met.len(), 7, "{met:?}");
}

#[test]
fn a_job_that_is_on_time_has_no_more_time_left_than_its_deadline() {
    let mut harness = Harness::new();
    let blocks = Box::new(even(Rule::Adaptive, 100_000));
    let share =
        Share { due: Some(Due { at: 400 * SECOND, span: 400 * SECOND }), ..Share::default() };
    harness.send(Event::Opened { job_id: JOB, blocks, share, stored: Vec::new() });
    harness.call(1, asking(0, &[]));
    harness.wait(SECOND);
    let lease = harness.answer_to(1).unwrap().granted.remove(0);
    let done = harness.finishing(1, &lease, 100.0);
    harness.call(1, done);
    for host in 2..20 {
        harness.call(host, asking(0, &[]));
    }
    harness.wait(SECOND);
    assert_eq!(harness.scheduler.prospect(JOB), Prospect::OnTime);
    assert!(harness.progress(JOB.0).time_left.unwrap() < 400 * SECOND);
}
