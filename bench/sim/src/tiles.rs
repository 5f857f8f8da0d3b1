//! A host's part in a stepped job: the agent's own `Wavefront`, on tiles that have no cells.

use std::collections::VecDeque;
use std::time::Duration;

use idlegrid_common::protocol::Lease;
use idlegrid_common::stencil::{Halo, Tiling};
use idlegrid_common::{BlockId, BlockRange, LeaseId};
use idlegrid_leases::{LaunchSize, LeaseTable, Wavefront};

use crate::host::{RESULTS, Truth};
use crate::link::Channel;
use crate::scenario::HostSpec;
use crate::trace::{Fate, Piece};

#[derive(Default)]
pub(crate) struct Tiles {
    epoch: Option<Epoch>,
    /// An epoch, and the tiles for which the host has the state at the start of that epoch.
    kept: (u32, Vec<u32>),
    /// Halos that have arrived, possibly before their lease.
    pub received: Vec<(LeaseId, Halo)>,
    /// Halos that are to be sent.
    pub to_send: Vec<Halo>,
}

struct Epoch {
    lease: Lease,
    number: u32,
    front: Wavefront,
    size: LaunchSize,
    /// The tiles that are being downloaded, and when each arrives.
    coming: VecDeque<(u32, Duration)>,
    /// The running launch: its tiles, its start and its end.
    running: Option<(Vec<u32>, Duration, Duration)>,
}

/// The parts of a host's session that its tiles need.
pub(crate) struct HostParts<'a> {
    pub host: u32,
    pub spec: &'a HostSpec,
    pub truth: &'a Truth<'a>,
    pub lease_table: &'a mut LeaseTable,
    pub down: &'a mut Channel,
}

impl Tiles {
    /// Computes up to `now`, and returns when it next has something to do.
    pub fn advance(
        &mut self,
        now: Duration,
        mut parts: HostParts,
        trace: &mut Vec<Piece>,
    ) -> Option<Duration> {
        let tiling = parts.truth.work.tiling()?;
        let lease = parts.lease_table.epochs().next().map(|grant| grant.lease.clone());
        if lease.as_ref() != self.epoch.as_ref().map(|epoch| &epoch.lease) {
            self.epoch = lease.and_then(|lease| self.begin(tiling, lease, now, &mut parts));
        }
        let Epoch { lease, number, front, size, coming, running } = self.epoch.as_mut()?;
        self.received
            .extract_if(.., |it| it.0 == lease.id)
            .for_each(|(_, halo)| front.receive_halo(halo));
        let mut resting = Vec::new();
        while let Some((tile, _)) = coming.pop_front_if(|(_, time)| *time <= now) {
            resting.push(tile);
        }
        if let Some((tiles, start, end)) = running.take_if(|launch| launch.2 <= now) {
            let range = BlockRange::new(0, 0);
            let fate = Fate::Sent(end);
            trace.push(Piece { host: parts.host, lease: lease.id, start, end, range, fate });
            parts.lease_table.on_launch(lease.job_id, end - start, end);
            parts.lease_table.telemetry.on_computed(lease.job_id, tiles.len() as u64, end - start);
            size.measure(tiles.len() as u64, end - start);
            for (tile, busy) in front.finish(&tiles, end - start) {
                let position = tiling.positions(*number).start + u64::from(tile);
                parts.lease_table.finish_tile(
                    lease.id,
                    position,
                    busy,
                    &RESULTS[..tiling.tile_bytes()],
                );
                self.kept.1.push(tile);
            }
            resting.extend(tiles);
        }
        for tile in resting {
            let halos = front.tile_ready(tile);
            self.to_send.extend(halos.into_iter().filter(|&halo| !front.wants(halo)));
        }
        let rest = parts.lease_table.duty_cycle.sleeping_until(now);
        if running.is_none()
            && rest.is_none()
            && !parts.lease_table.duty_cycle.is_stopped(now)
            && let Some((superstep, tiles)) = front.start(size.parts())
        {
            let step: f64 =
                tiles.iter().map(|&at| parts.truth.profile.cost(BlockId(at.into()))).sum();
            let work = step * tiling.steps_of(superstep).len() as f64;
            *running = Some((tiles, now, now + parts.truth.time_for(parts.spec, now, work)));
        }
        running
            .iter()
            .map(|launch| launch.2)
            .chain(coming.front().map(|next| next.1))
            .chain(rest)
            .min()
    }

    fn begin(
        &mut self,
        tiling: Tiling,
        lease: Lease,
        now: Duration,
        parts: &mut HostParts,
    ) -> Option<Epoch> {
        let (number, tiles) = tiling.leased(&lease.ranges)?;
        let (kept_for, mut kept) = std::mem::replace(&mut self.kept, (number + 1, Vec::new()));
        kept.sort_unstable();
        let (here, missing): (Vec<u32>, Vec<u32>) =
            tiles.iter().partition(|tile| kept_for == number && kept.binary_search(tile).is_ok());
        let bytes = tiling.tile_bytes() as u64;
        let mut traffic = parts.truth.traffic.borrow_mut();
        traffic.cache_hits += bytes * here.len() as u64;
        traffic.downloaded += bytes * missing.len() as u64;
        let mut coming: VecDeque<_> = here.into_iter().map(|tile| (tile, now)).collect();
        let asked = now + Duration::from_secs_f64(parts.spec.rtt);
        let all = missing.len() as u64;
        coming.extend(
            missing.into_iter().map(|tile| (tile, parts.down.carry(parts.spec, asked, bytes))),
        );
        let took = coming.back().map(|last| last.1 - now);
        parts.lease_table.telemetry.on_download(lease.job_id, all * bytes, took);
        let work = &parts.truth.work;
        let front = Wavefront::new(tiling, number, &tiles);
        let size = LaunchSize::new(work.kernel().shape, 1).within_input_limit(work);
        Some(Epoch { lease, number, front, size, coming, running: None })
    }

    /// The lease that it works on.
    pub fn lease(&self) -> Option<LeaseId> {
        self.epoch.as_ref().map(|epoch| epoch.lease.id)
    }
}
