//! A device's lease of a stepped job: its tiles' cells, and the edges that they trade with other leases.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use idlegrid_common::lease_table::{LeaseTable, Stage};
use idlegrid_common::protocol::{ExchangeRequest, Grant};
use idlegrid_common::stepping::{Edge, Mesh, Wavefront};
use idlegrid_common::{LeaseId, RoundId};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::exchange::{Exchanged, Exchanges};
use crate::host::Host;

/// Tiles are kept this long for a next leg.
const KEPT_FOR: Duration = Duration::from_secs(120);

type Cells = HashMap<u32, Vec<u8>>;

/// The leg that a device is on, if any, and the tiles that it has kept from the one before.
pub struct Legs {
    host: Arc<Host>,
    news: mpsc::UnboundedSender<Exchanged>,
    pub current: Option<Leg>,
    /// As they are at the start of a leg of a round, and since when.
    kept: Option<((RoundId, u32), Cells, Instant)>,
}

pub struct Leg {
    pub of: RoundId,
    pub lease: LeaseId,
    pub mesh: Mesh,
    pub number: u32,
    pub front: Wavefront,
    tiles: Cells,
    /// Those that its own tiles are yet to use, and those to be sent.
    edges: HashMap<Edge, Bytes>,
    to_send: VecDeque<(Edge, Vec<u8>)>,
    is_sending: bool,
    heard: u64,
    /// Tiles that are yet to be asked for.
    missing: Vec<u32>,
    /// Those that have ended, with their times. They are reported once no edge is left to send, so that
    /// a device whose tiles are all stored is of no more concern to the others.
    ended: VecDeque<(u32, Duration)>,
    finished: Cells,
    exchanges: Exchanges,
}

impl Legs {
    /// What comes from the receiver is to be given to [`Self::take`].
    pub fn new(host: Arc<Host>) -> (Self, mpsc::UnboundedReceiver<Exchanged>) {
        let (news, receiver) = mpsc::unbounded_channel();
        (Self { host, news, current: None, kept: None }, receiver)
    }

    /// Reports the tiles that have ended, sends edges, and follows the device's leases.
    pub fn tend(&mut self, lease_table: &mut LeaseTable) {
        self.current.iter_mut().for_each(|leg| leg.deliver(lease_table));
        let grant = lease_table.legs().last().cloned();
        let lease = grant.as_ref().map(|grant| grant.lease.id);
        if let Some(leg) = self.current.take_if(|leg| Some(leg.lease) != lease) {
            self.kept = Some(((leg.of, leg.number + 1), leg.finished, Instant::now()));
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
    ) -> Option<Leg> {
        let mesh = work.mesh()?;
        let (number, tiles) = mesh.leased(&lease.ranges)?;
        let kept = self.kept.take().filter(|kept| kept.0 == (lease.of, number));
        let mut kept = kept.map(|kept| kept.1).unwrap_or_default();
        let (edges, to_send, missing, ended, finished) = Default::default();
        let mut leg = Leg {
            of: lease.of,
            lease: lease.id,
            mesh,
            number,
            front: Wavefront::new(mesh, number, &tiles),
            tiles: Cells::new(),
            edges,
            to_send,
            is_sending: false,
            heard: 0,
            missing,
            ended,
            finished,
            exchanges: Exchanges::new(Arc::clone(&self.host), self.news.clone()),
        };
        for tile in tiles {
            match kept.remove(&tile).filter(|cells| cells.len() == mesh.tile_bytes()) {
                Some(cells) => {
                    lease_table.telemetry.on_hit(lease.of, cells.len() as u64);
                    leg.rest(tile, cells);
                }
                None => leg.missing.push(tile),
            }
        }
        leg.listen();
        leg.fetch();
        leg.deliver(lease_table);
        Some(leg)
    }

    pub fn take(
        &mut self,
        Exchanged { request, outcome, took }: Exchanged,
        lease_table: &mut LeaseTable,
    ) {
        let Some(leg) = self.current.as_mut().filter(|leg| leg.lease == request.lease) else {
            return;
        };
        let taken = outcome.and_then(|reply| {
            let Some((edges, cells)) = reply else {
                lease_table.abandon(leg.lease);
                return Ok(());
            };
            lease_table.telemetry.on_download(
                leg.of,
                cells.len() as u64,
                request.heard.is_none().then_some(took),
            );
            leg.take(&request, edges, cells)
        });
        if let Err(error) = taken {
            self.host.give_up(lease_table, leg.of, Stage::Preparing, &error);
        }
    }
}

impl Leg {
    fn request(&self) -> ExchangeRequest {
        ExchangeRequest {
            of: self.of,
            lease: self.lease,
            sent: Vec::new(),
            heard: None,
            tiles: Vec::new(),
        }
    }

    /// It listens even if it has no neighbours, to hear at once if the leg is called off.
    fn listen(&mut self) {
        self.exchanges
            .start(ExchangeRequest { heard: Some(self.heard), ..self.request() }, Vec::new());
    }

    fn fetch(&mut self) {
        let count = self.missing.len().min(self.mesh.tiles_at_once());
        if count > 0 {
            let tiles = self.missing.drain(..count).collect();
            self.exchanges.start(ExchangeRequest { tiles, ..self.request() }, Vec::new());
        }
    }

    fn deliver(&mut self, lease_table: &mut LeaseTable) {
        if self.is_sending {
            return;
        }
        let count = self.mesh.edges_at_once(self.to_send.iter().map(|(edge, _)| *edge));
        if count > 0 {
            let (sent, cells): (_, Vec<_>) = self.to_send.drain(..count).unzip();
            self.exchanges.start(ExchangeRequest { sent, ..self.request() }, cells.concat());
            return self.is_sending = true;
        }
        while let Some((tile, busy)) = self.ended.pop_front_if(|_| lease_table.has_room()) {
            let Some(cells) = self.tiles.remove(&tile) else { continue };
            let position = self.mesh.positions(self.number).start + u64::from(tile);
            lease_table.finish_tile(self.lease, position, busy, &cells);
            self.finished.insert(tile, cells);
        }
    }

    fn take(
        &mut self,
        request: &ExchangeRequest,
        edges: Vec<Edge>,
        mut cells: Bytes,
    ) -> Result<()> {
        let tile_bytes = self.mesh.tile_bytes();
        ensure!(
            edges.iter().all(|&edge| self.front.wants(edge))
                && cells.len() == self.mesh.bytes_of(&edges) + request.tiles.len() * tile_bytes,
            "the server sends cells that were not asked for"
        );
        self.heard += edges.len() as u64;
        for edge in edges {
            self.edges.insert(edge, cells.split_to(self.mesh.edge_bytes(edge.side)));
            self.front.hear(edge);
        }
        for (&tile, cells) in request.tiles.iter().zip(cells.chunks(tile_bytes)) {
            self.rest(tile, cells.to_vec());
        }
        match request {
            ExchangeRequest { heard: Some(_), .. } => self.listen(),
            ExchangeRequest { sent, .. } if sent.is_empty() => self.fetch(),
            _ => self.is_sending = false,
        }
        Ok(())
    }

    fn rest(&mut self, tile: u32, cells: Vec<u8>) {
        for edge in self.front.rest(tile) {
            let given = self.mesh.edge_of(&cells, edge.side);
            match self.front.wants(edge) {
                true => _ = self.edges.insert(edge, given.into()),
                false => self.to_send.push_back((edge, given)),
            }
        }
        self.tiles.insert(tile, cells);
    }

    /// The edges that a tile needs for a round.
    fn around(&self, tile: u32, round: u32) -> impl Iterator<Item = Edge> + use<> {
        self.mesh.neighbours(tile).map(move |(side, tile)| Edge { tile, side: 7 - side, round })
    }

    /// What a launch of some tiles is fed. They and their edges are kept until it ends, in case it does not.
    pub fn padded(&self, round: u32, tiles: &[u32]) -> Vec<u8> {
        let mut padded = Vec::with_capacity(tiles.len() * self.mesh.padded_bytes());
        for &tile in tiles {
            let edges = self.around(tile, round).map(|edge| (edge.side, &self.edges[&edge][..]));
            self.mesh.pad(&self.tiles[&tile], edges, &mut padded);
        }
        padded
    }

    /// Takes what that launch wrote.
    pub fn finish(&mut self, round: u32, tiles: &[u32], busy: Duration, padded: &[u8]) {
        let ended = self.front.finish(tiles, busy);
        self.ended.extend(ended);
        for (&tile, padded) in tiles.iter().zip(padded.chunks(self.mesh.padded_bytes())) {
            self.around(tile, round).for_each(|edge| _ = self.edges.remove(&edge));
            self.rest(tile, self.mesh.crop(padded));
        }
    }
}
