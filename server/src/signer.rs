//! Signs leases, so that the server can believe a claim without remembering the lease.

use idlegrid_common::protocol::Lease;
use idlegrid_common::{Digest, HostId};

pub struct Signer(pub Digest);

impl Signer {
    /// Leases outlive a restart, so what is signed must stay the same from release to release.
    pub fn sign(&self, host: HostId, lease: &Lease) -> Digest {
        let mut mac = blake3::Hasher::new_keyed(self.0.0.as_bytes());
        let ranges = lease.ranges.iter().flat_map(|range| [range.start, range.end]);
        for word in
            [host.0, lease.id.0, lease.of.job.0, lease.of.round.0.into()].into_iter().chain(ranges)
        {
            mac.update(&word.to_le_bytes());
        }
        Digest(mac.finalize())
    }
}
