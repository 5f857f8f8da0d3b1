//! SHAS, DLAPGF and the seed balancers, on their worked examples and on random loads; and what a device gets.

use std::collections::BTreeSet;
use std::time::Duration;

use idlegrid_api::spec::{Layout, Placement, Rule, Verify};
use idlegrid_common::protocol::{CacheInventory, SyncRequest, Usage};
use idlegrid_common::{AccountId, BlockRange, HostId, Packed, SplitMix64};

use super::bench::{Bench, asking, blocks, placed, round, sliced};
use crate::placement::seeds::Shift;
use crate::placement::shas::{Runner, Task};
use crate::placement::{dlapgf, seeds, shas};
use crate::telemetry::smoothed;
use crate::{Delivery, Event, Share, Standing};

const MIB: u64 = 1 << 20;

fn runner(speed: f64, queue: &[usize]) -> Runner {
    let bandwidth = 10.0 * MIB as f64;
    let cached = Packed::default();
    Runner { speed, latency: 0.0, bandwidth, busy: 0.0, cached, queue: queue.into() }
}

fn ends(tasks: &[Task], runner: &Runner) -> f64 {
    runner.finish(runner.queue.iter().map(|&at| &tasks[at])).0
}

/// Whole numbers, so that there are ties.
fn draw(seed: u64) -> (Vec<Task>, Vec<Runner>) {
    let random = &mut SplitMix64::new(seed);
    let mut pick = |count| random.pick(count) as u64;
    let tasks = pick(40);
    let runners = 1 + pick(7);
    let task = |_| Task {
        work: 1.0 + pick(8) as f64,
        files: vec![(pick(6), 10 * MIB), (6 + pick(6), 20 * MIB)],
    };
    let tasks = (0..tasks).map(task).collect();
    let host = |_| Runner {
        busy: pick(4) as f64,
        latency: pick(2) as f64,
        cached: [pick(12), pick(12)].into_iter().collect(),
        ..runner((1 << pick(3)) as f64, &[])
    };
    (tasks, (0..runners).map(host).collect())
}

#[test]
fn shas_gives_its_worked_example() {
    assert_eq!(smoothed(Some(smoothed(None, 100.0)), 60.0), 88.0);
    let task =
        |work, has_x: bool| Task { work, files: Vec::from_iter(has_x.then_some((0, 40 * MIB))) };
    let tasks = [task(4.0, true), task(6.0, false), task(8.0, true)];
    let mut runners = [
        Runner { busy: 1.0, ..runner(2.0, &[]) },
        Runner { cached: [0].into_iter().collect(), ..runner(1.0, &[]) },
    ];
    shas::assign(&tasks, &[0, 1, 2], &mut runners);
    assert_eq!(
        runners.map(|own| (ends(&tasks, &own), own.queue)),
        [(12.0, vec![1, 2]), (4.0, vec![0])]
    );
}

#[test]
fn each_choice_of_shas_is_the_least_of_all_pairs() {
    for seed in 0..200 {
        let (tasks, mut runners) = draw(seed);
        let mut open = Vec::from_iter(0..tasks.len());
        let mut plain = runners.clone();
        shas::assign(&tasks, &open, &mut runners);
        while !open.is_empty() {
            let pairs =
                open.iter().flat_map(|&task| (0..plain.len()).map(move |host| (task, host)));
            let with = |&(task, host): &(usize, usize)| {
                plain[host].finish(plain[host].queue.iter().chain([&task]).map(|&at| &tasks[at])).0
            };
            let (task, host) = pairs.min_by(|a, b| with(a).total_cmp(&with(b))).unwrap();
            plain[host].queue.push(task);
            open.retain(|&other| other != task);
        }
        assert!(runners.iter().zip(plain).all(|(a, b)| a.queue == b.queue), "seed {seed}");
    }
}

#[test]
fn dlapgf_gives_its_worked_example() {
    let tasks = [8.0, 6.0, 5.0, 3.0].map(|work| Task { work, files: Vec::new() });
    let mut runners = [runner(1.0, &[0, 1]), runner(1.0, &[2, 3])];
    assert_eq!(dlapgf::adjust(&tasks, &mut runners), [3.0 / 14.0]);
    assert_eq!(runners.map(|own| own.queue), [[2, 1], [0, 3]]);

    let mut fleet = vec![Runner { latency: 0.01, ..runner(1.0, &[]) }; 7];
    assert!((dlapgf::distance(&fleet[0], &fleet[1]) - 0.12).abs() < 1e-12);
    fleet[6].bandwidth /= 2.0;
    assert_eq!(dlapgf::partners(&fleet, 4), [5, 0, 1, 2]);
}

#[test]
fn dlapgf_keeps_every_task_never_ends_later_and_comes_to_rest() {
    let mut moves = 0;
    for seed in 0..60 {
        let (tasks, mut runners) = draw(seed);
        (0..tasks.len()).for_each(|task| runners[0].queue.push(task));
        let latest =
            |runners: &[Runner]| runners.iter().map(|own| ends(&tasks, own)).fold(0.0, f64::max);
        let comes_to_rest = (0..200).any(|_| {
            let before = latest(&runners);
            let gains = dlapgf::adjust(&tasks, &mut runners);
            let mut all: Vec<_> = runners.iter().flat_map(|own| own.queue.clone()).collect();
            all.sort_unstable();
            assert!(
                all.into_iter().eq(0..tasks.len()) && latest(&runners) <= before,
                "seed {seed}"
            );
            moves += gains.len();
            gains.is_empty()
        });
        assert!(comes_to_rest, "seed {seed}");
    }
    assert!(moves > 100);
}

#[test]
fn the_seed_balancers_give_their_worked_examples() {
    let mut loads = [12, 0, 3];
    assert_eq!(seeds::level(Layout::Ring, &mut loads), [Shift { from: 0, to: 1, tasks: 6 }]);
    assert_eq!(loads, [6, 6, 3]);
    let mut loads = [50, 10, 0, 0];
    let random = &mut SplitMix64::new(0);
    let shifts = seeds::spray(&mut loads, random);
    assert!(shifts.iter().all(|shift| shift.from == 0 && shift.to != 0));
    assert_eq!((loads[0], loads.iter().sum::<u64>()), (15, 60));
    assert_eq!(seeds::spray(&mut [29, 21, 10, 0], random), []);
}

#[test]
fn every_layout_is_symmetric_and_connected_and_tasks_move_only_along_it() {
    let near = |layout, rank, hosts| Vec::from_iter(seeds::neighbours(layout, rank, hosts));
    assert_eq!(near(Layout::Mesh2d, 4, 8), [1, 3, 5, 7]);
    assert_eq!(near(Layout::Mesh3d, 0, 9), [1, 3]);
    assert_eq!(near(Layout::Dense, 0, 16), [1, 2, 14, 15]);
    for layout in [Layout::Ring, Layout::Mesh2d, Layout::Mesh3d, Layout::Dense] {
        for hosts in 1..70 {
            let mut reached = BTreeSet::new();
            let mut next = vec![0];
            while let Some(rank) = next.pop() {
                let others = near(layout, rank, hosts);
                assert!(others.iter().all(|&other| near(layout, other, hosts).contains(&rank)));
                next.extend(others.into_iter().filter(|&other| reached.insert(other)));
            }
            assert_eq!(reached.len().max(1), hosts);
            let random = &mut SplitMix64::new(hosts as u64);
            let mut loads: Vec<_> = (0..hosts).map(|_| random.pick(50) as u64).collect();
            let (all, shifts): (u64, _) = (loads.iter().sum(), seeds::level(layout, &mut loads));
            assert!(shifts.iter().all(|shift| near(layout, shift.from, hosts).contains(&shift.to)));
            assert_eq!(loads.iter().sum::<u64>(), all);
        }
    }
}

#[test]
fn a_device_gets_what_it_has_then_what_nobody_has_then_the_last_of_anothers() {
    let mut bench = Bench::new();
    let work = sliced(Rule::Pss, 6, 1);
    let having = |slices: &[u64]| {
        let hashes = work.sliced[0].hashes;
        let slices = slices.iter().copied().collect();
        SyncRequest {
            cache_inventories: vec![CacheInventory { hashes, slices }],
            wants_work: false,
            ..asking(0, &[])
        }
    };
    bench.call(1, having(&[3]));
    bench.call(2, having(&[0, 1, 4, 5]));
    bench.open_loop(1, placed(&work, Rule::Pss, Placement::Cached, "none"));
    bench.solve();
    let mut request = asking(1, &[]);
    for (call, block) in (2..).zip([3, 2, 5, 4]) {
        let answer = bench.call(1, request).unwrap();
        assert_eq!(answer.granted[0].ranges, blocks(block, block + 1));
        // It is asked what it has once that is over two heartbeats old.
        assert_eq!(answer.wants_inventory, call == 4);
        bench.wait(Duration::from_secs(4) + Duration::from_secs(u64::from(call == 3) * 3));
        let usage = vec![Usage::none(round(1))];
        request = SyncRequest { usage, ..bench.finishing(call, &answer.granted[0], 1.0) };
    }
    assert_eq!(bench.progress(1).migrations, 2);
}

#[test]
fn a_round_that_resumes_with_only_checks_left_needs_no_plan() {
    let mut bench = Bench::new();
    let work = sliced(Rule::Adaptive, 6, 1);
    let mut job = placed(&work, Rule::Adaptive, Placement::Auto, "auto");
    job.checks.verify = Verify::Quorum;
    bench.send(Event::Met(
        HostId(2),
        Standing { volunteer: Some(AccountId(1)), ..Standing::default() },
    ));
    let stored = vec![Delivery { host: HostId(2), ..bench.delivery(BlockRange::new(0, 6)) }];
    bench.send(Event::Opened {
        job_id: round(1),
        blocks: Box::new(job),
        share: Share::default(),
        stored,
    });
    assert_eq!(bench.lease(1, asking(0, &[])).job_id, round(1));
}

#[test]
fn an_agent_of_an_earlier_release_has_its_chunks_grow_as_if_nothing_were_placed() {
    let mut bench = Bench::new();
    let mut work = sliced(Rule::Adaptive, 4000, 1);
    work.sliced[0].slice_bytes = 4 << 20;
    bench.open_loop(1, placed(&work, Rule::Adaptive, Placement::Auto, "auto"));
    bench.solve();
    let probe = bench.lease(1, asking(0, &[]));
    let request = bench.finishing(1, &probe, 100.0);
    assert_eq!(bench.lease(1, request).ranges.len(), 200);
}

#[test]
fn slices_that_their_host_is_about_to_use_are_left_to_it_but_only_for_two_seconds() {
    let mut bench = Bench::new();
    let work = sliced(Rule::Adaptive, 400, 1);
    for (host, slices) in [(1, 0..200), (2, 200..400)] {
        let cache_inventories =
            vec![CacheInventory { hashes: work.sliced[0].hashes, slices: slices.collect() }];
        bench.call(host, SyncRequest { cache_inventories, wants_work: false, ..asking(0, &[]) });
    }
    bench.open_loop(1, placed(&work, Rule::Adaptive, Placement::Auto, "auto"));
    bench.solve();
    let mut granted = Some(bench.lease(1, asking(1, &[])));
    let mut call = 2;
    while let Some(lease) = granted {
        let request = SyncRequest {
            usage: vec![Usage::none(round(1))],
            ..bench.finishing(call, &lease, 1000.0)
        };
        (granted, call) = (bench.call(1, request).unwrap().granted.pop(), call + 1);
    }
    assert_eq!(bench.call(1, asking(call, &[])), None);
    assert_eq!(bench.progress(1).stored, 200);
    bench.wait(Duration::from_secs(2));
    assert_eq!(bench.answer_to(1).unwrap().granted.len(), 1);
}
