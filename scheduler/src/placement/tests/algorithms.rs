//! SHAS, DLAPGF and the seed balancers, on their worked examples and on random loads.

use std::collections::BTreeSet;

use idlegrid_api::spec::Layout;
use idlegrid_common::{Packed, SplitMix64};

use crate::placement::seeds::Shift;
use crate::placement::shas::{Bundle, Runner};
use crate::placement::{dlapgf, seeds, shas};
use crate::stats::smoothed;

const MIB: u64 = 1 << 20;

fn runner(speed: f64, queue: &[usize]) -> Runner {
    let bandwidth = 10.0 * MIB as f64;
    let cached = Packed::default();
    Runner { speed, latency: 0.0, bandwidth, busy: 0.0, cached, queue: queue.into() }
}

fn ends(bundles: &[Bundle], runner: &Runner) -> f64 {
    runner.finish(runner.queue.iter().map(|&at| &bundles[at])).0
}

/// Random bundles and runners. Their figures are whole numbers, so that there are ties.
fn draw(seed: u64) -> (Vec<Bundle>, Vec<Runner>) {
    let random = &mut SplitMix64::new(seed);
    let mut pick = |count| random.pick(count) as u64;
    let bundles = pick(40);
    let runners = 1 + pick(7);
    let bundle = |_| Bundle {
        work: 1.0 + pick(8) as f64,
        files: vec![(pick(6), 10 * MIB), (6 + pick(6), 20 * MIB)],
    };
    let bundles = (0..bundles).map(bundle).collect();
    let host = |_| Runner {
        busy: pick(4) as f64,
        latency: pick(2) as f64,
        cached: [pick(12), pick(12)].into_iter().collect(),
        ..runner((1 << pick(3)) as f64, &[])
    };
    (bundles, (0..runners).map(host).collect())
}

#[test]
fn shas_gives_its_worked_example() {
    assert_eq!(smoothed(Some(smoothed(None, 100.0)), 60.0), 88.0);
    let bundle =
        |work, has_x: bool| Bundle { work, files: Vec::from_iter(has_x.then_some((0, 40 * MIB))) };
    let bundles = [bundle(4.0, true), bundle(6.0, false), bundle(8.0, true)];
    let mut runners = [
        Runner { busy: 1.0, ..runner(2.0, &[]) },
        Runner { cached: [0].into_iter().collect(), ..runner(1.0, &[]) },
    ];
    shas::assign(&bundles, &[0, 1, 2], &mut runners);
    assert_eq!(
        runners.map(|own| (ends(&bundles, &own), own.queue)),
        [(12.0, vec![1, 2]), (4.0, vec![0])]
    );
}

#[test]
fn each_choice_of_shas_is_the_least_of_all_pairs() {
    for seed in 0..200 {
        let (bundles, mut runners) = draw(seed);
        let mut open = Vec::from_iter(0..bundles.len());
        let mut plain = runners.clone();
        shas::assign(&bundles, &open, &mut runners);
        while !open.is_empty() {
            let pairs =
                open.iter().flat_map(|&bundle| (0..plain.len()).map(move |host| (bundle, host)));
            let with = |&(bundle, host): &(usize, usize)| {
                plain[host]
                    .finish(plain[host].queue.iter().chain([&bundle]).map(|&at| &bundles[at]))
                    .0
            };
            let (bundle, host) = pairs.min_by(|a, b| with(a).total_cmp(&with(b))).unwrap();
            plain[host].queue.push(bundle);
            open.retain(|&other| other != bundle);
        }
        assert!(runners.iter().zip(plain).all(|(a, b)| a.queue == b.queue), "seed {seed}");
    }
}

#[test]
fn dlapgf_gives_its_worked_example() {
    let bundles = [8.0, 6.0, 5.0, 3.0].map(|work| Bundle { work, files: Vec::new() });
    let mut runners = [runner(1.0, &[0, 1]), runner(1.0, &[2, 3])];
    assert_eq!(dlapgf::adjust(&bundles, &mut runners), [3.0 / 14.0]);
    assert_eq!(runners.map(|own| own.queue), [[2, 1], [0, 3]]);

    let mut fleet = vec![Runner { latency: 0.01, ..runner(1.0, &[]) }; 7];
    assert!((dlapgf::distance(&fleet[0], &fleet[1]) - 0.12).abs() < 1e-12);
    fleet[6].bandwidth /= 2.0;
    assert_eq!(dlapgf::partners(&fleet, 4), [5, 0, 1, 2]);
}

#[test]
fn dlapgf_keeps_every_bundle_never_ends_later_and_comes_to_rest() {
    let mut moves = 0;
    for seed in 0..60 {
        let (bundles, mut runners) = draw(seed);
        (0..bundles.len()).for_each(|bundle| runners[0].queue.push(bundle));
        let latest =
            |runners: &[Runner]| runners.iter().map(|own| ends(&bundles, own)).fold(0.0, f64::max);
        let comes_to_rest = (0..200).any(|_| {
            let before = latest(&runners);
            let gains = dlapgf::adjust(&bundles, &mut runners);
            let mut all: Vec<_> = runners.iter().flat_map(|own| own.queue.clone()).collect();
            all.sort_unstable();
            assert!(
                all.into_iter().eq(0..bundles.len()) && latest(&runners) <= before,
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
    assert_eq!(seeds::level(Layout::Ring, &mut loads), [Shift { from: 0, to: 1, items: 6 }]);
    assert_eq!(loads, [6, 6, 3]);
    let mut loads = [50, 10, 0, 0];
    let random = &mut SplitMix64::new(0);
    let shifts = seeds::spray(&mut loads, random);
    assert!(shifts.iter().all(|shift| shift.from == 0 && shift.to != 0));
    assert_eq!((loads[0], loads.iter().sum::<u64>()), (15, 60));
    assert_eq!(seeds::spray(&mut [29, 21, 10, 0], random), []);
}

#[test]
fn every_layout_is_symmetric_and_connected_and_items_move_only_along_it() {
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
            let all: u64 = loads.iter().sum();
            let shifts = seeds::level(layout, &mut loads);
            assert!(shifts.iter().all(|shift| near(layout, shift.from, hosts).contains(&shift.to)));
            assert_eq!(loads.iter().sum::<u64>(), all);
        }
    }
}
