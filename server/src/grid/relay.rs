//! Holds the halos that the leases of one epoch send each other, until they have been fetched.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use idlegrid_common::protocol::Lease;
use idlegrid_common::stencil::{Halo, Tiling};
use idlegrid_common::{DeviceId, HostId, LeaseId};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::api_error::ApiError;

/// The halos that may wait for each of a lease's tiles: those of four supersteps. Two are usual.
const WAITING_HALOS: usize = 4 * 8;

pub struct Relay {
    pub tiling: Tiling,
    pub epoch: u32,
    /// Cancelled once the epoch has ended.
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
    /// For each tile and side, the superstep whose halo is to come next.
    supersteps: Vec<[u32; 8]>,
    /// For each member, how many halos it has had, and those that follow.
    inboxes: Vec<(u64, VecDeque<(Halo, Bytes)>)>,
}

impl Relay {
    /// The leases have every tile of one epoch between them.
    pub fn new(tiling: Tiling, leases: &[(DeviceId, Lease)]) -> Self {
        let mut epoch = 0;
        let mut owners = vec![0; tiling.tiles() as usize];
        let mut members = Vec::new();
        for (&(DeviceId { host, .. }, ref lease), place) in leases.iter().zip(0..) {
            for position in lease.ranges.positions() {
                let tile;
                (epoch, tile) = tiling.at(position);
                owners[tile as usize] = place;
            }
            let tiles = lease.ranges.len() as usize;
            members.push(Member { host, lease: lease.id, tiles, news: Notify::new() });
        }
        let supersteps = vec![[tiling.supersteps_of(epoch).start; 8]; owners.len()];
        let post = Mailbox { supersteps, inboxes: vec![Default::default(); members.len()] }.into();
        Self { tiling, epoch, over: CancellationToken::new(), members, owners, post }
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

    /// Takes a member's halos and their cells. One that it has had already is passed over.
    pub fn send(&self, member: usize, halos: &[Halo], mut cells: &[u8]) -> Result<(), ApiError> {
        let mut post = self.post();
        let end = self.tiling.supersteps_of(self.epoch).end;
        let wrong = |what: &str| ApiError::Malformed(what.into());
        for &halo @ Halo { tile, side, superstep } in halos {
            let taker = self.tiling.neighbour(tile, side).filter(|&taker| {
                self.owner(tile) == Some(member) && self.owner(taker) != Some(member)
            });
            let taker =
                taker.ok_or_else(|| wrong("an edge is not on the lease's border"))? as usize;
            let given = cells.split_off(..self.tiling.halo_bytes(side));
            let given = given.ok_or_else(|| wrong("the payload is shorter than the edges"))?;
            let next = post.supersteps[tile as usize][usize::from(side)];
            let owner = self.owners[taker];
            if superstep < next {
                continue;
            } else if superstep > next.min(post.supersteps[taker][usize::from(7 - side)])
                || superstep >= end
            {
                return Err(wrong("an edge is of a round that its tile cannot have reached"));
            } else if post.inboxes[owner].1.len() >= WAITING_HALOS * self.members[owner].tiles {
                return Err(ApiError::Unavailable("a neighbour has yet to fetch its edges"));
            }
            post.supersteps[tile as usize][usize::from(side)] += 1;
            post.inboxes[owner].1.push_back((halo, Bytes::copy_from_slice(given)));
            self.members[owner].news.notify_waiters();
        }
        if cells.is_empty() { Ok(()) } else { Err(wrong("the payload is longer than the edges")) }
    }

    /// The halos that follow those that a member has `heard`, once there are any.
    pub async fn listen(&self, member: usize, heard: u64) -> Vec<(Halo, Bytes)> {
        loop {
            let news = self.members[member].news.notified();
            {
                let (had, waiting) = &mut self.post().inboxes[member];
                let known = heard.saturating_sub(*had).min(waiting.len() as u64);
                waiting.drain(..known as usize);
                *had += known;
                let count = self.tiling.halos_at_once(waiting.iter().map(|(halo, _)| *halo));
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
    use idlegrid_common::{BlockRange, DeviceIndex, JobId};

    use super::*;

    #[test]
    fn an_halo_arrives_once_and_none_that_a_lease_could_not_have_is_taken() {
        let tiling = Tiling {
            across: 3,
            down: 1,
            tile: 2,
            cell_bytes: 1,
            steps: 5,
            depth: 1,
            epoch_supersteps: 4,
        };
        let lease = |number, start, end| {
            let job_id = JobId(1);
            let ranges = BlockRange::new(start, end).into();
            (
                DeviceId { host: HostId(number), index: DeviceIndex(0) },
                Lease { id: LeaseId(number), job_id, ranges },
            )
        };
        let relay = Relay::new(tiling, &[lease(1, 3, 5), lease(2, 5, 6)]);
        assert_eq!([1, 2].map(|host| relay.member(HostId(host), LeaseId(2))), [None, Some(1)]);
        let halo = Halo { tile: 1, side: 4, superstep: 1 };
        assert!(relay.listen(1, 0).now_or_never().is_none());
        for _ in 0..2 {
            relay.send(0, &[halo], &[7, 8]).unwrap();
            assert_eq!(relay.listen(1, 0).now_or_never().unwrap(), [(halo, vec![7, 8].into())]);
        }
        assert!(relay.listen(1, 1).now_or_never().is_none());
        for (member, wrong, cells) in [
            (1, halo, 2),
            (0, Halo { side: 3, ..halo }, 2),
            (0, Halo { side: 200, ..halo }, 2),
            (0, Halo { tile: u32::MAX, ..halo }, 2),
            (0, Halo { superstep: 2, ..halo }, 2),
            (0, halo, 1),
            (0, halo, 3),
        ] {
            assert!(relay.send(member, &[wrong], &vec![0; cells]).is_err(), "{wrong:?}");
        }
    }
}
