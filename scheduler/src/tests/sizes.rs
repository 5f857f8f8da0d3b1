use std::time::Duration;

use idlegrid_common::protocol::{Lease, SyncRequest};
use idlegrid_common::spec::Rule;

use super::bench::{Bench, asking, round};

/// Devices of these rates ask in turn, each after finishing its last chunk.
fn chunks(rule: Rule, blocks: u64, rates: &[f64], round_trip: Duration) -> Vec<Vec<u64>> {
    let mut bench = Bench::new();
    let hosts = 0..rates.len() as u64;
    hosts.clone().for_each(|host| assert_eq!(bench.call(host, asking(0, &[])), None));
    bench.open(1, rule, blocks);
    let mut held: Vec<Option<Lease>> =
        hosts.map(|host| bench.answer_to(host).unwrap().granted.pop()).collect();
    let mut sizes = vec![Vec::new(); rates.len()];
    for call in 1.. {
        if held.iter().all(Option::is_none) {
            break;
        }
        for (host, slot) in held.iter_mut().enumerate() {
            let Some(lease) = slot.take() else { continue };
            sizes[host].push(lease.ranges.len());
            let request = SyncRequest {
                round_trip: round_trip.into(),
                ..bench.finishing(call, &lease, rates[host])
            };
            *slot = bench.call(host as u64, request).unwrap().granted.pop();
        }
    }
    assert_eq!(bench.effects, [crate::Effect::Finished(round(1))]);
    sizes
}

#[test]
fn fac2_gives_the_textbook_sizes() {
    let sizes = chunks(Rule::Fac2, 1000, &[1.0, 2.0, 3.0, 4.0], Duration::ZERO);
    assert_eq!(sizes, [[125, 63, 31, 16, 8, 4, 2, 1]; 4]);
}

#[test]
fn adaptive_probes_grows_fourfold_and_stops_at_thirty_seconds() {
    let sizes = chunks(Rule::Adaptive, 100_000, &[100.0], Duration::ZERO);
    assert_eq!(sizes[0][..7], [4, 16, 64, 256, 1024, 3000, 3000]);
}

#[test]
fn adaptive_shares_half_of_the_rest_by_rate() {
    let sizes = chunks(Rule::Adaptive, 20_000, &[900.0, 100.0], Duration::ZERO);
    // By the seventh turn the growth guard no longer binds.
    let left = 20_000 - sizes.iter().flat_map(|sizes| &sizes[..6]).sum::<u64>();
    assert_eq!(sizes[0][6], (left as f64 * 0.9 / 2.0).round() as u64);
    assert_eq!(sizes[1][6], ((left - sizes[0][6]) as f64 * 0.1 / 2.0).round() as u64);
}

#[test]
fn adaptive_chunks_last_four_round_trips_to_the_end() {
    let sizes = chunks(Rule::Adaptive, 10_000, &[1000.0], Duration::from_millis(100)).remove(0);
    assert!(sizes[4..sizes.len() - 1].iter().all(|&size| size >= 400), "{sizes:?}");
    assert!(sizes.contains(&400), "{sizes:?}");
}

#[test]
fn jobs_share_a_device_equally_and_it_does_not_flit_between_them() {
    let mut bench = Bench::with_job(Rule::Adaptive, 1 << 20);
    let (mut lease, mut jobs, mut done) = (bench.lease(1, asking(0, &[])), Vec::new(), [0u64; 2]);
    for call in 1..200 {
        if call == 50 {
            bench.open(2, Rule::Adaptive, 1 << 20);
        }
        let request = bench.finishing(call, &lease, 10.0);
        lease = bench.lease(1, request);
        if call >= 50 {
            jobs.push(lease.of.job.0);
            done[lease.of.job.0 as usize - 1] += lease.ranges.len();
        }
    }
    assert!(done[0].abs_diff(done[1]) <= 350, "{done:?}");
    assert_eq!(
        jobs[..4],
        [2, 2, 2, 2],
        "the newcomer starts at once, and its small chunks run back to back"
    );
}

#[test]
fn an_old_jobs_last_blocks_do_not_wait_for_a_new_job_to_catch_up() {
    let mut bench = Bench::with_job(Rule::Adaptive, 50_000);
    bench.lease(2, asking(0, &[]));
    let (mut lease, mut call) = (bench.lease(1, asking(0, &[])), 0);
    let mut next = |bench: &mut Bench, lease: &Lease| {
        call += 1;
        let request = bench.finishing(call, lease, 10.0);
        bench.lease(1, request)
    };
    while !bench.scheduler.rounds[&round(1)].free.is_empty() {
        lease = next(&mut bench, &lease);
    }
    bench.open(2, Rule::Adaptive, 50_000);
    lease = next(&mut bench, &lease);
    bench.call(2, SyncRequest { leaving: true, ..asking(1, &[]) });
    let jobs = [(); 6].map(|()| {
        lease = next(&mut bench, &lease);
        lease.of
    });
    assert!(jobs.contains(&round(1)), "{jobs:?}");
}
