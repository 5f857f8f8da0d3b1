//! Feeds arbitrary server replies to a device's lease table.

use std::time::Duration;

use idlegrid_common::Work;
use idlegrid_common::protocol::{DeviceInfo, ExchangeReply, Grant, SyncReply};
use idlegrid_common::stencil::Halo;
use idlegrid_leases::{LaunchSize, LeaseTable, Stage, Wavefront};

use crate::messages::{decode, framed, sent};

const BUSY: Duration = Duration::from_millis(50);

/// Plays replies to a sync or to an exchange. A part that is neither counts as a lost reply and a failed job.
pub fn play(replies: &[&[u8]]) {
    let mut lease_table = LeaseTable::new(DeviceInfo::default(), 1);
    let mut now = Duration::ZERO;
    for json in replies {
        let frame = framed(json, &[]);
        sent(&lease_table.begin_call(now, Vec::new()).0);
        now += BUSY;
        if let Some(reply) = decode::<SyncReply>(&frame) {
            lease_table.on_reply(now, reply);
        } else if let Some(ExchangeReply { halos }) = decode(&frame) {
            lease_table.epochs().for_each(|grant| step(grant, &halos));
        } else if let Some(job_id) = lease_table.current().map(|grant| grant.lease.job_id) {
            lease_table.on_no_reply(now);
            lease_table.fail(job_id, Stage::Preparing, "");
        }
        lease_table.jobs().for_each(|(_, work)| lay_out(work));
        lease_table.telemetry.on_supplied(1 << 20, BUSY);
        compute(&mut lease_table, 2, BUSY, now);
        now = lease_table.duty_cycle.sleeping_until(now).unwrap_or(now);
        lease_table.call_due();
    }
    lease_table.into_last_calls().iter().for_each(|(request, _)| _ = sent(request));
}

/// Finishes up to `blocks` blocks of a chunk, and up to as many tiles.
pub fn compute(lease_table: &mut LeaseTable, blocks: u64, busy: Duration, now: Duration) {
    let work = lease_table.upcoming().map(|(_, work, _)| work).find(|work| work.tiling().is_none());
    if let Some(work) = work.cloned()
        && let Some(run) = lease_table.start(|_, _| blocks)
    {
        assert_eq!(lease_table.items_of(&run).is_some(), work.block_input().is_some());
        let busy = lease_table.on_launch(run.job_id, busy, now);
        lease_table.finish(&run, busy, &vec![0; run.range.len() as usize * work.result_bytes()]);
    }
    let Some(Grant { lease, work, .. }) = lease_table.epochs().next().cloned() else { return };
    let own = lease_table.upcoming().filter(|(job_id, ..)| *job_id == lease.job_id);
    let left =
        own.flat_map(|(.., range)| lease.ranges.within(range)).flat_map(|it| it.start..it.end);
    for position in left.take(blocks as usize).collect::<Vec<_>>() {
        lease_table.telemetry.on_computed(lease.job_id, 1, busy);
        lease_table.finish_tile(lease.id, position, busy, &vec![0; work.result_bytes()]);
    }
}

/// Does the arithmetic that an agent does on work that has passed its check. None of it may panic.
fn lay_out(work: &Work) {
    let blocks = work.order.blocks;
    for position in [0, blocks / 2, blocks - 1] {
        assert!(work.order.block_at(position).0 < blocks && work.next_slicing(position) > position);
        for slice in work.slices_at(position) {
            let input = &work.sliced[slice.input];
            assert!(!input.bytes_of(slice.number).is_empty() && input.resident_bytes() > 0);
        }
    }
    assert!(work.stored_bytes() > 0);
    for size in [
        LaunchSize::new(work.kernel().shape, 1 << 16),
        LaunchSize::in_waves(work.kernel().shape, 8),
    ] {
        let mut size = size.within_input_limit(work);
        size.measure(size.parts(), BUSY);
        assert!(size.parts() > 0);
    }
}

/// Advances a few of a lease's tiles as far as these halos let them go.
fn step(Grant { lease, work, .. }: &Grant, halos: &[Halo]) {
    let tiling = work.tiling().unwrap();
    let (epoch, mut tiles) = tiling.leased(&lease.ranges).unwrap();
    tiles.truncate(8);
    let mut wavefront = Wavefront::new(tiling, epoch, &tiles);
    halos.iter().for_each(|&halo| wavefront.receive_halo(halo));
    assert!(tiling.tiles_at_once() > 0);
    for _ in 0..16 {
        let given: Vec<Halo> = tiles.iter().flat_map(|&tile| wavefront.tile_ready(tile)).collect();
        assert!(given.is_empty() || tiling.halos_at_once(given.into_iter()) > 0);
        let Some((superstep, started)) = wavefront.start(4) else { return };
        assert!(!tiling.steps_of(superstep).is_empty());
        wavefront.finish(&started, BUSY);
        tiles = started;
    }
}
