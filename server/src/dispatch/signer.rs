//! Signs leases, so that the server can believe a claim without remembering the lease.

use idlegrid_common::protocol::Lease;
use idlegrid_common::{Digest, HostId};

/// Part of what is signed, so that a later layout cannot be mistaken for this one.
const SIGNATURE_VERSION: u64 = 0;

pub struct Signer(pub Digest);

impl Signer {
    /// Leases outlive a restart, so what is signed must stay the same from release to release.
    pub fn sign(&self, host: HostId, lease: &Lease) -> Digest {
        let ranges = lease.ranges.iter().flat_map(|range| [range.start, range.end]);
        let head = [host.0, lease.id.0, lease.job_id.0, SIGNATURE_VERSION];
        self.0.keyed(head.into_iter().chain(ranges))
    }

    /// The key that picks the blocks to check. It is derived from a shorter input than any lease's signature, so no
    /// host has seen it.
    pub fn checking_key(&self) -> Digest {
        self.0.keyed([0])
    }
}
