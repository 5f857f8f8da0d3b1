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

/// A mailbox for each member of the gang that computes an epoch. A member is one lease.
pub struct Mailboxes {
    pub tiling: Tiling,
    pub epoch: u32,
    /// Cancelled once the epoch has ended.
    pub ended: CancellationToken,
    members: Vec<GangMember>,
    /// For each tile, the index of the member that has it.
    owners: Vec<usize>,
    queues: Mutex<Queues>,
}

struct GangMember {
    host: HostId,
    lease: LeaseId,
    tiles: usize,
    /// Notified when a halo arrives for it.
    arrived: Notify,
}

struct Queues {
    /// For each tile and side, the superstep whose halo is to come next.
    supersteps: Vec<[u32; 8]>,
    /// For each member, how many halos it has acknowledged, and those that it has not.
    inboxes: Vec<(u64, VecDeque<(Halo, Bytes)>)>,
}

impl Mailboxes {
    /// `leases` must together cover every tile of one epoch.
    pub fn new(tiling: Tiling, leases: &[(DeviceId, Lease)]) -> Self {
        let mut epoch = 0;
        let mut owners = vec![0; tiling.tiles() as usize];
        let mut members = Vec::new();
        for (&(DeviceId { host, .. }, ref lease), member) in leases.iter().zip(0..) {
            for position in lease.ranges.positions() {
                let tile;
                (epoch, tile) = tiling.at(position);
                owners[tile as usize] = member;
            }
            let tiles = lease.ranges.len() as usize;
            members.push(GangMember { host, lease: lease.id, tiles, arrived: Notify::new() });
        }
        let supersteps = vec![[tiling.supersteps_of(epoch).start; 8]; owners.len()];
        let queues = Queues { supersteps, inboxes: vec![Default::default(); members.len()] }.into();
        Self { tiling, epoch, ended: CancellationToken::new(), members, owners, queues }
    }

    /// The index of the member with this lease, if the lease is this host's.
    pub fn member(&self, host: HostId, lease: LeaseId) -> Option<usize> {
        self.members.iter().position(|member| (member.host, member.lease) == (host, lease))
    }

    /// The index of the member that has a tile.
    pub fn owner(&self, tile: u32) -> Option<usize> {
        self.owners.get(tile as usize).copied()
    }

    fn queues(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Puts a member's halos, with their cells, in its neighbours' mailboxes. A halo that is repeated is skipped.
    pub fn send(&self, member: usize, halos: &[Halo], mut cells: &[u8]) -> Result<(), ApiError> {
        let mut queues = self.queues();
        let end = self.tiling.supersteps_of(self.epoch).end;
        let wrong = |what: &str| ApiError::Malformed(what.into());
        for &halo @ Halo { tile, side, superstep } in halos {
            let receiver = self.tiling.neighbour(tile, side).filter(|&receiver| {
                self.owner(tile) == Some(member) && self.owner(receiver) != Some(member)
            });
            let receiver =
                receiver.ok_or_else(|| wrong("a halo is not on the lease's border"))? as usize;
            let given = cells.split_off(..self.tiling.halo_bytes(side));
            let given = given.ok_or_else(|| wrong("the payload is shorter than the halos"))?;
            let next = queues.supersteps[tile as usize][usize::from(side)];
            let owner = self.owners[receiver];
            if superstep < next {
                continue;
            } else if superstep > next.min(queues.supersteps[receiver][usize::from(7 - side)])
                || superstep >= end
            {
                return Err(wrong("a halo is of a superstep that its tile cannot have reached"));
            } else if queues.inboxes[owner].1.len() >= WAITING_HALOS * self.members[owner].tiles {
                return Err(ApiError::Unavailable("a neighbour has yet to fetch its halos"));
            }
            queues.supersteps[tile as usize][usize::from(side)] += 1;
            queues.inboxes[owner].1.push_back((halo, Bytes::copy_from_slice(given)));
            self.members[owner].arrived.notify_waiters();
        }
        if cells.is_empty() { Ok(()) } else { Err(wrong("the payload is longer than the halos")) }
    }

    /// Drops the first `heard` halos that a member was ever sent, and returns the next ones, once there are any.
    pub async fn listen(&self, member: usize, heard: u64) -> Vec<(Halo, Bytes)> {
        loop {
            let arrived = self.members[member].arrived.notified();
            {
                let (acknowledged, waiting) = &mut self.queues().inboxes[member];
                let known = heard.saturating_sub(*acknowledged).min(waiting.len() as u64);
                waiting.drain(..known as usize);
                *acknowledged += known;
                let count = self.tiling.halos_at_once(waiting.iter().map(|(halo, _)| *halo));
                if count > 0 {
                    return waiting.iter().take(count).cloned().collect();
                }
            }
            arrived.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use idlegrid_common::{BlockRange, DeviceIndex, JobId};

    use super::*;

    #[test]
    fn a_halo_arrives_once_and_none_that_a_lease_could_not_have_is_taken() {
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
        let mailboxes = Mailboxes::new(tiling, &[lease(1, 3, 5), lease(2, 5, 6)]);
        assert_eq!([1, 2].map(|host| mailboxes.member(HostId(host), LeaseId(2))), [None, Some(1)]);
        let halo = Halo { tile: 1, side: 4, superstep: 1 };
        assert!(mailboxes.listen(1, 0).now_or_never().is_none());
        for _ in 0..2 {
            mailboxes.send(0, &[halo], &[7, 8]).unwrap();
            assert_eq!(mailboxes.listen(1, 0).now_or_never().unwrap(), [(halo, vec![7, 8].into())]);
        }
        assert!(mailboxes.listen(1, 1).now_or_never().is_none());
        for (member, wrong, cells) in [
            (1, halo, 2),
            (0, Halo { side: 3, ..halo }, 2),
            (0, Halo { side: 200, ..halo }, 2),
            (0, Halo { tile: u32::MAX, ..halo }, 2),
            (0, Halo { superstep: 2, ..halo }, 2),
            (0, halo, 1),
            (0, halo, 3),
        ] {
            assert!(mailboxes.send(member, &[wrong], &vec![0; cells]).is_err(), "{wrong:?}");
        }
    }
}
