//! The balancers of stepped jobs, on their worked example and on random loads.

use idlegrid_api::spec::Mapper;
use idlegrid_api::spec::Mapper::*;
use idlegrid_common::SplitMix64;
use idlegrid_common::stencil::Tiling;

use super::{Halos, Loads, Worker, fill, straight};

const ALL: [Mapper; 7] = [Greedy, GreedyComm, Refine, RefineComm, RandCent, Metis, RecBisectBf];

/// Blocks in rows of `across`, with an edge of 1 s between those that share a side.
fn plate(across: u32, work: Vec<f64>, speeds: &[f64]) -> Loads {
    let down = work.len() as u32 / across;
    let tiling =
        Tiling { across, down, tile: 1, cell_bytes: 1, steps: 1, depth: 1, epoch_supersteps: 1 };
    let links = |block| {
        let beside = tiling.neighbours(block).filter(|(side, _)| [1, 3, 4, 6].contains(side));
        beside.map(|(_, other)| (other as usize, 1.0)).collect()
    };
    let hosts = speeds.iter().map(|&speed| Worker { speed, bandwidth: 1.0, background: 0.0 });
    Loads { work, links: (0..across * down).map(links).collect(), hosts: hosts.collect() }
}

fn longest(loads: &Loads, map: &[usize], halos: Halos) -> f64 {
    loads.times(map, halos).into_iter().fold(0.0, f64::max)
}

#[test]
fn each_balancer_gives_its_worked_example() {
    let loads = plate(6, vec![8.0, 6.0, 2.0, 4.0, 7.0, 5.0], &[2.0, 1.0, 1.0]);
    let balance =
        |pipeline| loads.balance(pipeline, vec![0, 0, 1, 1, 2, 2], &mut SplitMix64::new(0));
    let rows: [(&[Mapper], _, _, _); 8] = [
        (&[], "AABBCC", [7.0, 6.0, 12.0], [8.0, 8.0, 13.0]),
        (&[Greedy], "ACCABA", [8.5, 7.0, 8.0], [12.5, 9.0, 10.0]),
        (&[GreedyComm], "AACABC", [9.0, 7.0, 7.0], [12.0, 9.0, 10.0]),
        (&[Refine], "AABBCA", [9.5, 6.0, 7.0], [11.5, 8.0, 9.0]),
        (&[RefineComm], "AABBCA", [9.5, 6.0, 7.0], [11.5, 8.0, 9.0]),
        (&[RandCent], "BABBBA", [5.5, 21.0, 0.0], [8.5, 24.0, 0.0]),
        (&[RecBisectBf], "AAACBC", [8.0, 7.0, 9.0], [9.0, 9.0, 12.0]),
        (&[RecBisectBf, RefineComm], "AAAABC", [10.0, 7.0, 5.0], [11.0, 9.0, 6.0]),
    ];
    for (pipeline, letters, plain, with_halos) in rows {
        let map = balance(pipeline);
        assert_eq!(
            map.iter().map(|&host| (b'A' + host as u8) as char).collect::<String>(),
            letters
        );
        assert_eq!(loads.times(&map, Halos::Free), plain, "{pipeline:?}");
        assert_eq!(loads.times(&map, Halos::Counted), with_halos, "{pipeline:?}");
    }
    // Which end of the chain is whose varies with the version of METIS and the C library's random numbers.
    let map = balance(&[Metis]);
    assert_eq!(loads.times(&map, Halos::Free), [8.0; 3], "{map:?}");
    assert_eq!(loads.times(&map, Halos::Counted).iter().sum::<f64>(), 28.0, "{map:?}");
}

#[test]
fn metis_cuts_an_even_plate_in_four_across_few_edges() {
    let loads = plate(16, vec![1.0; 256], &[1.0; 4]);
    let map = loads.balance(&[Metis], vec![0; 256], &mut SplitMix64::new(0));
    let cut = |map| (loads.times(map, Halos::Counted).iter().sum::<f64>() - 256.0) / 2.0;
    assert!(longest(&loads, &map, Halos::Free) <= 1.1 * 64.0 && cut(&map) <= 48.0, "{}", cut(&map));
    assert_eq!(cut(&straight(&loads, 16)), 32.0);
}

#[test]
fn on_any_loads_each_keeps_its_promise() {
    for seed in 0..200 {
        let random = &mut SplitMix64::new(seed);
        let across = 1 + random.pick(9);
        let hosts = 1 + random.pick(12);
        let blocks = across * (1 + random.pick(9));
        let work: Vec<_> = (0..blocks).map(|_| 100f64.powf(random.fraction())).collect();
        let speeds: Vec<_> = (0..hosts).map(|_| 1000f64.powf(random.fraction())).collect();
        let loads = plate(across as u32, work.clone(), &speeds);
        let start = Vec::from_iter(work.iter().map(|_| random.pick(hosts)));
        let mut balance = |mapper, map: &Vec<usize>| loads.balance(&[mapper], map.clone(), random);
        for map in
            ALL.map(|mapper| balance(mapper, &start)).into_iter().chain([straight(&loads, across)])
        {
            assert!(map.len() == blocks && map.iter().all(|&host| host < hosts), "seed {seed}");
        }
        let heaviest = work.iter().copied().fold(0.0, f64::max);
        let bound =
            (work.iter().sum::<f64>() + (hosts - 1) as f64 * heaviest) / speeds.iter().sum::<f64>();
        assert!(longest(&loads, &balance(Greedy, &start), Halos::Free) <= bound * (1.0 + 1e-9));
        for (mapper, halos) in [(Refine, Halos::Free), (RefineComm, Halos::Counted)] {
            let before = longest(&loads, &start, halos);
            let after = longest(&loads, &balance(mapper, &start), halos);
            assert!(after <= before * (1.0 + 1e-9), "seed {seed}");
        }
        // Only the blocks of a host that has gone are placed anew.
        let held: Vec<_> = start.iter().map(|&host| Some(host).filter(|&host| host > 0)).collect();
        let filled = fill(&loads, held.clone(), Halos::Free);
        assert!(held.iter().zip(filled).all(|(held, host)| held.is_none_or(|held| held == host)));
    }
}

#[test]
fn a_map_that_is_within_its_tolerance_is_left_alone() {
    let mut work = vec![1.0; 200];
    work[0] = 5.0;
    let loads = plate(200, work, &[1.0; 2]);
    let map = Vec::from_iter((0..200).map(|block| block / 100));
    let balance = |mapper| loads.balance(&[mapper], map.clone(), &mut SplitMix64::new(0));
    assert!(balance(Refine) == map && balance(RefineComm) != map);
}
