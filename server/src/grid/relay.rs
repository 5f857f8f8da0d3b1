//! Holds the edges that the leases of one leg send each other, until they have been fetched.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use idlegrid_common::protocol::Lease;
use idlegrid_common::stepping::{Edge, Mesh};
use idlegrid_common::{DeviceId, HostId, LeaseId};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::api_error::ApiError;

/// The edges that may wait for each of a lease's tiles: those of four rounds. Two are usual.
const WAITING_EDGES: usize = 4 * 8;

pub struct Relay {
    pub mesh: Mesh,
    pub leg: u32,
    /// Cancelled once the leg has ended.
    pub over: CancellationToken,
    members: Vec<Member>,
    /// Each tile's place among those.
    owners: Vec<usize>,
    post: Mutex<Mailbox>,
}

struct Member {
    host: HostId,
    lease: LeaseId,
    tiles: usize,
    news: Notify,
}

struct Mailbox {
    /// For each tile and side, the round whose edge is to come next.
    rounds: Vec<[u32; 8]>,
    /// For each member, how many edges it has had, and those that follow.
    inboxes: Vec<(u64, VecDeque<(Edge, Bytes)>)>,
}

impl Relay {
    /// The leases have every tile of one leg between them.
    pub fn new(mesh: Mesh, leases: &[(DeviceId, Lease)]) -> Self {
        let (mut leg, mut owners, mut members) = (0, vec![0; mesh.tiles() as usize], Vec::new());
        for (&(DeviceId { host, .. }, ref lease), place) in leases.iter().zip(0..) {
            for position in lease.ranges.positions() {
                let tile;
                (leg, tile) = mesh.at(position);
                owners[tile as usize] = place;
            }
            let tiles = lease.ranges.len() as usize;
            members.push(Member { host, lease: lease.id, tiles, news: Notify::new() });
        }
        let rounds = vec![[mesh.rounds_of(leg).start; 8]; owners.len()];
        let post = Mailbox { rounds, inboxes: vec![Default::default(); members.len()] }.into();
        Self { mesh, leg, over: CancellationToken::new(), members, owners, post }
    }

    /// A host's place among the members, if this is its lease.
    pub fn member(&self, host: HostId, lease: LeaseId) -> Option<usize> {
        self.members.iter().position(|member| (member.host, member.lease) == (host, lease))
    }

    pub fn owner(&self, tile: u32) -> Option<usize> {
        self.owners.get(tile as usize).copied()
    }

    fn post(&self) -> MutexGuard<'_, Mailbox> {
        self.post.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a member's edges and their cells. One that it has had already is passed over.
    pub fn send(&self, member: usize, edges: &[Edge], mut cells: &[u8]) -> Result<(), ApiError> {
        let (mut post, end) = (self.post(), self.mesh.rounds_of(self.leg).end);
        let wrong = |what: &str| ApiError::Malformed(what.into());
        for &edge @ Edge { tile, side, round } in edges {
            let taker = self.mesh.neighbour(tile, side).filter(|&taker| {
                self.owner(tile) == Some(member) && self.owner(taker) != Some(member)
            });
            let taker =
                taker.ok_or_else(|| wrong("an edge is not on the lease's border"))? as usize;
            let given = cells.split_off(..self.mesh.edge_bytes(side));
            let given = given.ok_or_else(|| wrong("the payload is shorter than the edges"))?;
            let (next, owner) = (post.rounds[tile as usize][usize::from(side)], self.owners[taker]);
            if round < next {
                continue;
            } else if round > next.min(post.rounds[taker][usize::from(7 - side)]) || round >= end {
                return Err(wrong("an edge is of a round that its tile cannot have reached"));
            } else if post.inboxes[owner].1.len() >= WAITING_EDGES * self.members[owner].tiles {
                return Err(ApiError::Unavailable("a neighbour has yet to fetch its edges"));
            }
            post.rounds[tile as usize][usize::from(side)] += 1;
            post.inboxes[owner].1.push_back((edge, Bytes::copy_from_slice(given)));
            self.members[owner].news.notify_waiters();
        }
        if cells.is_empty() { Ok(()) } else { Err(wrong("the payload is longer than the edges")) }
    }

    /// The edges that follow those that a member has `heard`, once there are any.
    pub async fn listen(&self, member: usize, heard: u64) -> Vec<(Edge, Bytes)> {
        loop {
            let news = self.members[member].news.notified();
            {
                let (had, waiting) = &mut self.post().inboxes[member];
                let known = heard.saturating_sub(*had).min(waiting.len() as u64);
                waiting.drain(..known as usize);
                *had += known;
                let count = self.mesh.edges_at_once(waiting.iter().map(|(edge, _)| *edge));
                if count > 0 {
                    return waiting.iter().take(count).cloned().collect();
                }
            }
            news.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use idlegrid_common::{BlockRange, DeviceIndex, JobId, RoundId};

    use super::*;

    #[test]
    fn an_edge_arrives_once_and_none_that_a_lease_could_not_have_is_taken() {
        let mesh =
            Mesh { across: 3, down: 1, tile: 2, cell_bytes: 1, steps: 5, depth: 1, leg_rounds: 4 };
        let lease = |number, start, end| {
            let (of, ranges) = (RoundId::first(JobId(1)), BlockRange::new(start, end).into());
            (
                DeviceId { host: HostId(number), index: DeviceIndex(0) },
                Lease { id: LeaseId(number), of, ranges },
            )
        };
        let relay = Relay::new(mesh, &[lease(1, 3, 5), lease(2, 5, 6)]);
        assert_eq!([1, 2].map(|host| relay.member(HostId(host), LeaseId(2))), [None, Some(1)]);
        let edge = Edge { tile: 1, side: 4, round: 1 };
        assert!(relay.listen(1, 0).now_or_never().is_none());
        for _ in 0..2 {
            relay.send(0, &[edge], &[7, 8]).unwrap();
            assert_eq!(relay.listen(1, 0).now_or_never().unwrap(), [(edge, vec![7, 8].into())]);
        }
        assert!(relay.listen(1, 1).now_or_never().is_none());
        for (member, wrong, cells) in [
            (1, edge, 2),
            (0, Edge { side: 3, ..edge }, 2),
            (0, Edge { side: 200, ..edge }, 2),
            (0, Edge { tile: u32::MAX, ..edge }, 2),
            (0, Edge { round: 2, ..edge }, 2),
            (0, edge, 1),
            (0, edge, 3),
        ] {
            assert!(relay.send(member, &[wrong], &vec![0; cells]).is_err(), "{wrong:?}");
        }
    }
}
