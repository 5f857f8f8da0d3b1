//! Whole simulated jobs on fleets of volunteers, some of whom cheat.

use idlegrid_api::spec::Verify;
use idlegrid_sim::{Crowd, Policy, Score, simulate};

fn crowd(cheats: u64, seed: u64, verify: Verify) -> Score {
    let is_proven = cheats == 0 || seed.is_multiple_of(2);
    let is_built_in = seed % 4 < 2;
    let crowd = Crowd {
        blocks: 500_000,
        volunteers: 100,
        cheats,
        spoils: 0.1,
        is_proven,
        is_trusted: false,
        is_built_in,
    };
    let scenario = crowd.draw(seed);
    simulate(&scenario, &Policy { verify, seed, ..Policy::default() }).unwrap().score(&scenario)
}

#[test]
fn ten_cheats_in_a_hundred_leave_no_wrong_block_in_a_large_job() {
    assert!(crowd(10, 0, Verify::None).checking.wrong_blocks > 1000);
    assert_cheats_leave_no_wrong_block(0..3);
}

#[test]
#[ignore = "slow"]
fn nor_do_they_with_other_seeds() {
    assert_cheats_leave_no_wrong_block(3..12);
}

fn assert_cheats_leave_no_wrong_block(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let found = crowd(10, seed, Verify::Spot).checking;
        assert_eq!((found.wrong_blocks, found.honest_quarantined), (0, 0), "seed {seed}");
        assert!(found.checking.odds > 0.999 && found.cheats_quarantined >= 8, "{found:?}");
    }
}

#[test]
fn checking_a_proven_fleet_costs_a_few_percent() {
    for seed in 0..4 {
        let [plain, spot] = [Verify::None, Verify::Spot].map(|verify| crowd(0, seed, verify));
        assert!(
            spot.wasted - plain.wasted < 0.06 && spot.makespan < 1.06 * plain.makespan,
            "{spot:?}"
        );
    }
}

#[test]
fn ten_cheats_in_a_hundred_leave_no_wrong_block_in_a_small_job() {
    for (seed, blocks) in (0..8).zip([500, 5000].into_iter().cycle()) {
        let crowd = Crowd {
            blocks,
            volunteers: 100,
            cheats: 10,
            spoils: 0.1,
            is_proven: false,
            is_trusted: false,
            is_built_in: seed < 4,
        };
        let scenario = crowd.draw(seed);
        let policy = Policy { verify: Verify::Spot, seed, ..Policy::default() };
        let found = simulate(&scenario, &policy).unwrap().score(&scenario).checking;
        assert_eq!((found.wrong_blocks, found.honest_quarantined), (0, 0), "seed {seed}");
    }
}
