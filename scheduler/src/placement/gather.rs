//! Picks a device's next bundles when bundles share slices, as the tiles of a matrix product do.
//!
//! The device downloads the slices that make the most bundles computable. Its part of a product
//! then grows as a square, whose area is its work and whose sides are its traffic.

use std::collections::HashMap;

use idlegrid_common::{BlockRange, RangeSet, SliceId, SplitMix64};

use super::{Bundles, Recipient};

/// The unqueued blocks that the device can compute after downloading the best next bundle's slices.
pub(super) fn next(
    bundles: &Bundles,
    unqueued: &RangeSet,
    mut recipient: Recipient,
) -> Vec<BlockRange> {
    let mut open: Vec<_> = bundles
        .covering(unqueued)
        .map(|bundle| (bundle, recipient.lacks(bundles, bundle).count()))
        .collect();
    open.dedup();
    let fewest = open.iter().map(|&(_, lacking)| lacking).min();
    open.retain(|&(_, lacking)| Some(lacking) == fewest);

    let mut opens_up = HashMap::<SliceId, u64>::new();
    for slice in open.iter().flat_map(|&(bundle, _)| recipient.lacks(bundles, bundle)) {
        *opens_up.entry(slice).or_default() += 1;
    }
    // Ties are broken differently for each device, so that devices start far apart.
    let lot = |bundle: usize| SplitMix64::new(recipient.id.host.0 << 32 ^ bundle as u64).next_u64();
    let worth = |&bundle: &usize| {
        (recipient.lacks(bundles, bundle).map(|it| opens_up[&it]).sum::<u64>(), lot(bundle))
    };
    if let Some(best) = open.iter().map(|&(bundle, _)| bundle).max_by_key(worth) {
        recipient.fetch(bundles, best);
    }
    open.retain(|&(bundle, _)| recipient.lacks(bundles, bundle).next().is_none());
    open.into_iter().flat_map(|(bundle, _)| unqueued.within(bundles.ranges[bundle])).collect()
}
