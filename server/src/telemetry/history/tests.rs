use idlegrid_common::{BlockRange, DeviceIndex, HostId, Order, SplitMix64};

use super::*;

fn id(host: u64) -> DeviceId {
    DeviceId { host: HostId(host), index: DeviceIndex(0) }
}

fn grant(history: &mut History, host: u64, lease: u64, blocks: u64, now: f64) {
    let worker = Worker { id: id(host), name: "pc", device: &DeviceInfo::default() };
    history.on_grant(worker, LeaseId(lease), blocks, now);
}

fn report(
    history: &mut History,
    host: u64,
    lease: u64,
    accepted: u64,
    busy: f64,
    now: f64,
) -> &mut Heat {
    let worker = Worker { id: id(host), name: "pc", device: &DeviceInfo::default() };
    history.on_result(worker, LeaseId(lease), Stretch { accepted, ..Stretch::default() }, busy, now)
}

fn lane(history: &History, now: f64) -> Vec<(f64, f64, u64, u64, bool)> {
    let stretches = &history.timeline(0, 1, now).items[0].stretches;
    stretches.iter().map(|s| (s.start, s.end, s.accepted, s.lost, s.open)).collect()
}

#[test]
fn a_chunk_starts_when_the_one_before_ends_and_a_loss_runs_from_the_last_report() {
    let history = &mut History::default();
    grant(history, 1, 1, 10, 1.0);
    grant(history, 1, 2, 20, 1.5);
    report(history, 1, 1, 10, 1.0, 2.0);
    assert!(history.update_chunks(
        id(1),
        |lease| if lease.0 == 1 { ChunkState::Ended } else { ChunkState::Held(20) },
        2.0
    ));
    report(history, 1, 2, 5, 0.5, 2.5);
    assert_eq!(lane(history, 3.0), [(1.0, 2.0, 10, 0, false), (2.0, 3.0, 5, 0, true)]);
    assert!(!history.update_chunks(id(1), |_| ChunkState::Lost, 9.0));
    assert_eq!(lane(history, 20.0)[1..], [(2.0, 2.5, 5, 0, false), (2.5, 9.0, 0, 15, false)]);
}

#[test]
fn a_lane_stays_short_and_loses_no_count() {
    let history = &mut History::default();
    let mut random = SplitMix64::new(1);
    let mut now = 0.0;
    for lease in 0..50_000 {
        let busy = (random.next_u64() % 1000).pow(3) as f64 / 1e9;
        grant(history, 1, lease, 2, now);
        now += busy;
        report(history, 1, lease, 2, busy, now);
        history.update_chunks(id(1), |_| ChunkState::Ended, now);
        assert!(history.tracks[0].lane.stretches.len() <= LANE_STRETCHES.1);
    }
    let stretches = &history.tracks[0].lane.stretches;
    assert!(stretches.len() > 60 && stretches.is_sorted_by(|a, b| a.end <= b.start));
    assert_eq!(
        stretches.iter().fold((0, 0), |sum, s| (sum.0 + s.chunks, sum.1 + s.accepted)),
        (50_000, 100_000)
    );
}

#[test]
fn the_ideal_has_a_fast_device_go_on_only_if_it_was_still_there() {
    let history = &mut History::default();
    for (host, seconds) in [(1, 10.0), (2, 30.0)] {
        grant(history, host, host, 60, 5.0);
        report(history, host, host, 60, seconds, 5.0 + seconds);
        history.update_chunks(id(host), |_| ChunkState::Ended, 5.0 + seconds);
    }
    for (stays, ideal) in [(true, 15.0), (false, 30.0)] {
        let finish = history.finish(120, |_| stays).unwrap();
        assert!(
            finish.seconds == 30.0 && (finish.ideal_seconds - ideal).abs() < 1e-3,
            "{finish:?}"
        );
    }
}

#[test]
fn a_costly_part_of_a_loop_shows_and_a_slow_device_does_not() {
    let history = &mut History::default();
    let order = Order::scattered(640, 1);
    for position in 0..640 {
        let host = position % 3;
        let cost = if order.block_at(position).0 < 320 { 1.0 } else { 3.0 };
        let busy = cost * (1 + 10 * host) as f64;
        report(history, host, 0, 1, busy, 1.0).add(
            order,
            BlockRange::new(position, position + 1),
            busy,
        );
    }
    let cells = history.heat_map().unwrap().cells;
    assert!(
        (0..64).all(|at| (cells[at] - if at < 32 { 0.5 } else { 1.5 }).abs() < 0.05),
        "{cells:?}"
    );
}

#[test]
fn what_was_reported_of_an_open_chunk_outlasts_a_restart() {
    let history = &mut History::default();
    grant(history, 1, 1, 100, 1.0);
    history.take_update(JobId(1), 9);
    report(history, 1, 1, 60, 3.0, 4.0);
    let HistoryUpdate { summary, lanes, .. } = history.take_update(JobId(1), 9).unwrap();
    let history = &mut History::resume(summary, lanes.into_iter().map(|(_, lane)| lane).collect());
    report(history, 1, 1, 40, 2.0, 9.0);
    history.close();
    assert_eq!(lane(history, 9.0), [(1.0, 4.0, 60, 0, false), (7.0, 9.0, 40, 0, false)]);
}
