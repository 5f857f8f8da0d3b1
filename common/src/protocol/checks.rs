//! The checks that a [`SyncRequest`] must pass before the scheduler sees it.
//!
//! An agent's word is not trusted, and the scheduler assumes that these checks have been made. The server and
//! the fuzzer both use them.

use super::{Claim, MAX_ENTRIES, MAX_RANGES, Report, SyncRequest};
use crate::{JobId, Work};

/// Why a whole request is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRequest {
    /// A list has too many entries, or the claims have too many ranges in all.
    #[error(
        "a list in a call has at most {} entries, and its claims {} ranges",
        MAX_ENTRIES,
        MAX_RANGES
    )]
    TooLong,
    /// The payload is longer or shorter than the reports say.
    #[error("the payload is not the size that the reports add up to")]
    PayloadSize,
    /// A claim on a job that is not stepped has too many ranges.
    #[error("a claim to a chunk has at most {} ranges", MAX_ENTRIES)]
    FragmentedClaim,
}

/// Checks the lengths of a request's lists.
pub fn check_limits(request: &SyncRequest) -> Result<(), InvalidRequest> {
    let SyncRequest { claims, reports, failures, loaded, usage, cache_inventories, .. } = request;
    let lists = [
        claims.len(),
        reports.len(),
        failures.len(),
        loaded.len(),
        usage.len(),
        cache_inventories.len(),
    ];
    let sets = claims.iter().flat_map(|claim| [&claim.open, &claim.lease.ranges]);
    if lists.into_iter().any(|length| length > MAX_ENTRIES)
        || sets.map(|set| set.iter().count()).sum::<usize>() > MAX_RANGES
    {
        return Err(InvalidRequest::TooLong);
    }
    Ok(())
}

/// Checks that the payload is as long as the reports say.
pub fn check_payload(request: &SyncRequest, payload_bytes: usize) -> Result<(), InvalidRequest> {
    let reported: u64 = request.reports.iter().map(|report| u64::from(report.bytes)).sum();
    if reported == payload_bytes as u64 { Ok(()) } else { Err(InvalidRequest::PayloadSize) }
}

/// Refuses a claim with many ranges, which would fragment the scheduler's sets of blocks. A stepped job is
/// exempt, because its leases are scattered tiles. `work_of` looks up an open job.
pub fn check_claims<'a>(
    request: &SyncRequest,
    work_of: impl Fn(JobId) -> Option<&'a Work>,
) -> Result<(), InvalidRequest> {
    let is_fragmented = |claim: &Claim| {
        claim.open.iter().count() > MAX_ENTRIES
            && work_of(claim.lease.job_id).is_some_and(|work| work.tiling().is_none())
    };
    if request.claims.iter().any(is_fragmented) {
        return Err(InvalidRequest::FragmentedClaim);
    }
    Ok(())
}

/// Drops the cache inventories of inputs on which the device claims no lease, and cuts the rest to their inputs'
/// sizes. The scheduler keeps inventories for a long time, so a host must not be able to make them up.
pub fn trim_inventories<'a>(
    request: &mut SyncRequest,
    work_of: impl Fn(JobId) -> Option<&'a Work>,
) {
    let SyncRequest { cache_inventories, claims, .. } = request;
    cache_inventories.retain_mut(|inventory| {
        let works = claims.iter().filter_map(|claim| work_of(claim.lease.job_id));
        let mut inputs = works.flat_map(|work| &work.sliced);
        let Some(input) = inputs.find(|input| input.hashes == inventory.hashes) else {
            return false;
        };
        inventory.slices.0.truncate(input.count().div_ceil(8) as usize);
        true
    });
}

/// Whether a report names at least one block, and only blocks of the claimed lease.
pub fn is_within_lease(report: &Report, claim: &Claim) -> bool {
    !report.range.is_empty() && claim.lease.ranges.covers(report.range)
}

/// Whether a report has as many bytes as the results of its blocks take. Its blocks must be within its lease.
/// The results of tasks have any size, and are checked by [`outcomes`](crate::task::outcomes).
pub fn has_expected_size(report: &Report, work: &Work) -> bool {
    work.command().is_some()
        || report.range.len() * work.result_bytes() as u64 == u64::from(report.bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_refused_just_beyond_each_limit() {
        let loaded = |jobs| SyncRequest { loaded: vec![JobId(1); jobs], ..SyncRequest::default() };
        assert_eq!(check_limits(&loaded(MAX_ENTRIES)), Ok(()));
        assert_eq!(check_limits(&loaded(MAX_ENTRIES + 1)), Err(InvalidRequest::TooLong));
        let request = SyncRequest::default();
        assert_eq!(check_payload(&request, 0), Ok(()));
        assert_eq!(check_payload(&request, 1), Err(InvalidRequest::PayloadSize));
    }
}
