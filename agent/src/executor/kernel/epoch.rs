//! A device's lease of a stepped job: the cells of its tiles, and the halos that they exchange with
//! other leases.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use idlegrid_common::protocol::{ExchangeRequest, Grant};
use idlegrid_common::stencil::{Halo, Tiling};
use idlegrid_common::{JobId, LeaseId};
use idlegrid_kernels::Superstep;
use idlegrid_leases::{LeaseTable, Stage, Wavefront};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::exchange::{Exchanges, FinishedExchange};
use crate::context::AgentContext;

/// Finished tiles are kept this long, in case the next epoch's lease has them too.
const KEPT_FOR: Duration = Duration::from_secs(120);

type Cells = HashMap<u32, Vec<u8>>;

/// The epoch that a device is on, if any, and the tiles that it has kept from the one before.
pub struct Epochs {
    context: Arc<AgentContext>,
    sender: mpsc::UnboundedSender<FinishedExchange>,
    pub current: Option<Epoch>,
    /// The tiles of the last epoch: the job and the epoch that would start from them, their cells,
    /// and when they were kept.
    kept: Option<((JobId, u32), Cells, Instant)>,
}

/// One lease's tiles, from one checkpoint to the next.
pub struct Epoch {
    pub job_id: JobId,
    pub lease: LeaseId,
    pub tiling: Tiling,
    pub number: u32,
    pub wavefront: Wavefront,
    /// The cells of the tiles as they are now. Between checkpoints, only the kernel process may have them.
    tiles: Cells,
    /// The tiles that the kernel process has been given.
    in_child: HashSet<u32>,
    /// The halos that this lease's tiles have yet to use.
    halos: HashMap<Halo, Bytes>,
    /// The halos for other leases that have yet to be sent.
    to_send: VecDeque<(Halo, Vec<u8>)>,
    is_sending: bool,
    /// How many halos have come from other leases.
    heard: u64,
    /// The tiles whose cells have yet to be requested from the server.
    missing: Vec<u32>,
    /// The tiles that have done their last superstep, with their compute times. They are reported
    /// only when no halo is left to send, so that no other lease waits for a device whose tiles are
    /// all stored.
    ended: VecDeque<(u32, Duration)>,
    /// The tiles that have been reported.
    finished: Cells,
    exchanges: Exchanges,
}

impl Epochs {
    /// Each item from the returned receiver must be passed to [`Self::on_exchange`].
    pub fn new(context: Arc<AgentContext>) -> (Self, mpsc::UnboundedReceiver<FinishedExchange>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { context, sender, current: None, kept: None }, receiver)
    }

    /// Sends halos and reports finished tiles. Then ends the current epoch or begins another, to
    /// match the device's leases.
    pub fn sync_with_leases(&mut self, lease_table: &mut LeaseTable) {
        if let Some(epoch) = &mut self.current {
            epoch.deliver(lease_table);
        }
        let grant = lease_table.epochs().last().cloned();
        let lease = grant.as_ref().map(|grant| grant.lease.id);
        if let Some(epoch) = self.current.take_if(|epoch| Some(epoch.lease) != lease) {
            self.kept = Some(((epoch.job_id, epoch.number + 1), epoch.finished, Instant::now()));
        }
        self.kept.take_if(|(.., since)| since.elapsed() > KEPT_FOR);
        if let Some(grant) = grant.filter(|_| self.current.is_none()) {
            self.current = self.begin(&grant, lease_table);
        }
    }

    fn begin(
        &mut self,
        Grant { lease, work, .. }: &Grant,
        lease_table: &mut LeaseTable,
    ) -> Option<Epoch> {
        let tiling = work.tiling()?;
        let (number, tiles) = tiling.leased(&lease.ranges)?;
        let kept = self.kept.take().filter(|kept| kept.0 == (lease.job_id, number));
        let mut kept = kept.map(|kept| kept.1).unwrap_or_default();
        let mut epoch = Epoch {
            job_id: lease.job_id,
            lease: lease.id,
            tiling,
            number,
            wavefront: Wavefront::new(tiling, number, &tiles),
            tiles: Cells::new(),
            in_child: HashSet::new(),
            halos: HashMap::new(),
            to_send: VecDeque::new(),
            is_sending: false,
            heard: 0,
            missing: Vec::new(),
            ended: VecDeque::new(),
            finished: Cells::new(),
            exchanges: Exchanges::new(Arc::clone(&self.context), self.sender.clone()),
        };
        for tile in tiles {
            match kept.remove(&tile).filter(|cells| cells.len() == tiling.tile_bytes()) {
                Some(cells) => {
                    lease_table.telemetry.on_hit(lease.job_id, cells.len() as u64);
                    epoch.store_tile(tile, cells);
                }
                None => epoch.missing.push(tile),
            }
        }
        epoch.poll_halos();
        epoch.fetch();
        epoch.deliver(lease_table);
        Some(epoch)
    }

    pub fn on_exchange(
        &mut self,
        FinishedExchange { request, outcome, took }: FinishedExchange,
        lease_table: &mut LeaseTable,
    ) {
        let Some(epoch) = self.current.as_mut().filter(|epoch| epoch.lease == request.lease) else {
            return;
        };
        let taken = outcome.and_then(|reply| {
            let Some((halos, cells)) = reply else {
                lease_table.abandon(epoch.lease);
                return Ok(());
            };
            lease_table.telemetry.on_download(
                epoch.job_id,
                cells.len() as u64,
                request.heard.is_none().then_some(took),
            );
            epoch.on_reply(&request, halos, cells)
        });
        if let Err(error) = taken {
            self.context.give_up(lease_table, epoch.job_id, Stage::Preparing, &error);
        }
    }
}

impl Epoch {
    fn request(&self) -> ExchangeRequest {
        ExchangeRequest {
            job_id: self.job_id,
            lease: self.lease,
            sent: Vec::new(),
            heard: None,
            tiles: Vec::new(),
        }
    }

    /// Starts a long poll for other leases' halos. A lease with no neighbours polls too, to learn
    /// at once if the epoch is cancelled.
    fn poll_halos(&mut self) {
        self.exchanges
            .start(ExchangeRequest { heard: Some(self.heard), ..self.request() }, Vec::new());
    }

    /// Requests the next batch of missing tiles.
    fn fetch(&mut self) {
        let count = self.missing.len().min(self.tiling.tiles_at_once());
        if count > 0 {
            let tiles = self.missing.drain(..count).collect();
            self.exchanges.start(ExchangeRequest { tiles, ..self.request() }, Vec::new());
        }
    }

    /// Sends the next batch of halos, or reports finished tiles if there is none.
    fn deliver(&mut self, lease_table: &mut LeaseTable) {
        if self.is_sending {
            return;
        }
        let count = self.tiling.halos_at_once(self.to_send.iter().map(|(halo, _)| *halo));
        if count > 0 {
            let (sent, cells): (_, Vec<_>) = self.to_send.drain(..count).unzip();
            self.exchanges.start(ExchangeRequest { sent, ..self.request() }, cells.concat());
            self.is_sending = true;
            return;
        }
        while let Some((tile, busy)) = self.ended.pop_front_if(|_| lease_table.can_queue_results())
        {
            let Some(cells) = self.tiles.remove(&tile) else { continue };
            let position = self.tiling.positions(self.number).start + u64::from(tile);
            lease_table.finish_tile(self.lease, position, busy, &cells);
            self.finished.insert(tile, cells);
        }
    }

    fn on_reply(
        &mut self,
        request: &ExchangeRequest,
        halos: Vec<Halo>,
        mut cells: Bytes,
    ) -> Result<()> {
        let tile_bytes = self.tiling.tile_bytes();
        ensure!(
            halos.iter().all(|&halo| self.wavefront.wants(halo))
                && cells.len() == self.tiling.bytes_of(&halos) + request.tiles.len() * tile_bytes,
            "the server sends cells that were not asked for"
        );
        self.heard += halos.len() as u64;
        for halo in halos {
            self.halos.insert(halo, cells.split_to(self.tiling.halo_bytes(halo.side)));
            self.wavefront.receive_halo(halo);
        }
        for (&tile, cells) in request.tiles.iter().zip(cells.chunks(tile_bytes)) {
            self.store_tile(tile, cells.to_vec());
        }
        match request {
            ExchangeRequest { heard: Some(_), .. } => self.poll_halos(),
            ExchangeRequest { sent, .. } if sent.is_empty() => self.fetch(),
            _ => self.is_sending = false,
        }
        Ok(())
    }

    /// Stores a tile's cells at the start of the epoch.
    fn store_tile(&mut self, tile: u32, cells: Vec<u8>) {
        let ring: Vec<u8> = (0..8).flat_map(|side| self.tiling.halo_of(&cells, side)).collect();
        self.give_halos(tile, &ring);
        self.tiles.insert(tile, cells);
    }

    /// Notes that a tile is ready for its next superstep, and queues the halos of its ring for its neighbours.
    fn give_halos(&mut self, tile: u32, ring: &[u8]) {
        for halo in self.wavefront.tile_ready(tile) {
            let start: usize = (0..halo.side).map(|side| self.tiling.halo_bytes(side)).sum();
            let given = ring[start..][..self.tiling.halo_bytes(halo.side)].to_vec();
            match self.wavefront.wants(halo) {
                true => _ = self.halos.insert(halo, given.into()),
                false => self.to_send.push_back((halo, given)),
            }
        }
    }

    /// The halo that a tile takes from one side for a superstep; `None` at the edge of the plate.
    fn halo_from(&self, tile: u32, side: u8, superstep: u32) -> Option<Halo> {
        Some(Halo { tile: self.tiling.neighbour(tile, side)?, side: 7 - side, superstep })
    }

    /// The request for a superstep of some tiles, and its input. The halos are kept until it ends, in case it must be
    /// repeated. The cells come back at the end of the epoch, or with `returns_cells` at once.
    pub fn begin_superstep(
        &mut self,
        number: u32,
        tiles: Vec<u32>,
        returns_cells: bool,
    ) -> (Superstep, Vec<u8>) {
        let mut input = Vec::with_capacity(tiles.len() * self.tiling.ring_bytes());
        for (tile, side) in tiles.iter().flat_map(|&tile| (0..8).map(move |side| (tile, side))) {
            match self.halo_from(tile, side, number) {
                Some(halo) => input.extend_from_slice(&self.halos[&halo]),
                None => input.resize(input.len() + self.tiling.halo_bytes(side), 0),
            }
        }
        let new: Vec<u32> =
            tiles.iter().copied().filter(|&tile| self.in_child.insert(tile)).collect();
        for tile in &new {
            input.extend_from_slice(&self.tiles[tile]);
        }
        let is_last = number + 1 == self.tiling.supersteps_of(self.number).end;
        let steps = self.tiling.steps_of(number);
        (
            Superstep {
                lease: self.lease,
                tiles,
                new,
                steps,
                returns_cells: returns_cells || is_last,
            },
            input,
        )
    }

    /// Takes the output of a superstep.
    pub fn finish_superstep(&mut self, superstep: &Superstep, busy: Duration, output: &[u8]) {
        let Superstep { tiles, steps, .. } = superstep;
        let ended = self.wavefront.finish(tiles, busy);
        self.ended.extend(ended);
        let (rings, cells) = output.split_at(tiles.len() * self.tiling.ring_bytes());
        let mut cells = cells.chunks(self.tiling.tile_bytes());
        for (&tile, ring) in tiles.iter().zip(rings.chunks(self.tiling.ring_bytes())) {
            for side in 0..8 {
                if let Some(halo) = self.halo_from(tile, side, steps.start / self.tiling.depth) {
                    self.halos.remove(&halo);
                }
            }
            self.give_halos(tile, ring);
            match cells.next() {
                Some(cells) => self.tiles.insert(tile, cells.to_vec()),
                None => self.tiles.remove(&tile),
            };
        }
    }

    /// The kernel process has ended. The epoch goes on if every tile's cells are at hand, and is otherwise given up.
    pub fn on_tiles_lost(&mut self, lease_table: &mut LeaseTable) {
        let is_lost =
            |tile: &u32| !self.tiles.contains_key(tile) && !self.finished.contains_key(tile);
        if self.in_child.iter().any(is_lost) {
            self.wavefront = Wavefront::new(self.tiling, self.number, &[]);
            lease_table.abandon(self.lease);
        }
        self.in_child.clear();
        self.wavefront.restart();
    }
}
