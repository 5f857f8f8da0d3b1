//! Which slices each host has in its cache. Like the caches, this outlasts calls and jobs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use idlegrid_common::protocol::{CacheInventory, MAX_CACHE_INVENTORY_SLICES, MAX_INVENTORIES};
use idlegrid_common::{Digest, HostId, Packed};

use super::Bundles;

/// A host is asked to list its cache once its last list is this many heartbeats old.
const HEARTBEATS_TO_REFRESH: u32 = 2;

/// For each sliced input of a job, the slices that one host has, if that is known.
pub(super) type CachedSlices = Vec<Option<Arc<Packed>>>;

pub(crate) struct CacheInventories {
    caches: BTreeMap<HostId, Cache>,
    max_age: Duration,
}

#[derive(Default)]
struct Cache {
    /// When the host last listed its cache. Between lists, it reports only the slices that it gains.
    listed_at: Duration,
    /// The slices of each input, keyed by the digest of the input's hashes. The latest is last.
    inputs: Vec<(Digest, Arc<Packed>)>,
}

impl CacheInventories {
    pub fn new(heartbeat: Duration) -> Self {
        Self { caches: BTreeMap::new(), max_age: HEARTBEATS_TO_REFRESH * heartbeat }
    }

    pub(super) fn of(&self, host: HostId, bundles: &Bundles) -> CachedSlices {
        let known = self.caches.get(&host).map_or(&[][..], |cache| &cache.inputs);
        let find = |hashes| known.iter().find(|(key, _)| *key == hashes);
        bundles.inputs.iter().map(|input| Some(Arc::clone(&find(input.hashes)?.1))).collect()
    }

    /// Takes in what a host reports. Returns whether any of it is about an input that is new for it.
    pub fn update(&mut self, host: HostId, reported: &[CacheInventory], now: Duration) -> bool {
        let mut has_new_input = false;
        for CacheInventory { hashes, slices } in reported.iter().take(MAX_INVENTORIES) {
            let Cache { listed_at, inputs } = self.caches.entry(host).or_default();
            let replaced = inputs.extract_if(.., |(key, _)| key == hashes).count();
            let kept = slices.0.iter().copied().take(MAX_CACHE_INVENTORY_SLICES as usize / 8);
            inputs.push((*hashes, Arc::new(Packed(kept.collect()))));
            inputs.drain(..inputs.len().saturating_sub(MAX_INVENTORIES));
            if replaced == 0 {
                *listed_at = now;
                has_new_input = true;
            }
        }
        has_new_input
    }

    /// Returns whether a host should be asked to list its cache. If so, it counts as asked.
    pub fn refresh_if_old(&mut self, host: HostId, now: Duration) -> bool {
        let cache = self.caches.entry(host).or_default();
        let is_old = now > cache.listed_at + self.max_age;
        if is_old {
            cache.listed_at = now;
        }
        is_old
    }
}
