//! A device that is about to be given blocks, and what those would make it download.

use idlegrid_common::{DeviceId, JobId, Packed, RangeSet, SliceId};

use super::Bundles;
use super::inventories::CachedSlices;
use crate::fleet::Device;

#[derive(Clone)]
pub(crate) struct Recipient {
    pub(super) id: DeviceId,
    /// Its blocks a second on the job.
    pub rate: Option<f64>,
    /// The bytes a second of its network link.
    pub bandwidth: Option<f64>,
    cached: CachedSlices,
    /// The slices that it is about to download, by [file number](Bundles::file).
    coming: Packed,
}

impl Recipient {
    pub(super) fn new(device: &Device, job_id: JobId, cached: CachedSlices) -> Self {
        Self {
            id: device.id,
            rate: device.rate(job_id),
            bandwidth: device.telemetry.bandwidth,
            cached,
            coming: Packed::default(),
        }
    }

    /// The slices of a bundle that are neither cached nor on their way.
    pub(super) fn lacks(&self, bundles: &Bundles, bundle: usize) -> impl Iterator<Item = SliceId> {
        let is_cached =
            |it: SliceId| self.cached[it.input].as_ref().is_some_and(|own| own.has(it.number));
        let needed = bundles.slices[bundle].iter().copied();
        needed.filter(move |&slice| !is_cached(slice) && !self.coming.has(bundles.file(slice)))
    }

    /// Counts a bundle's slices as on their way, and returns the bytes of those that were lacking.
    pub(super) fn fetch(&mut self, bundles: &Bundles, bundle: usize) -> u64 {
        let new: Vec<_> = self.lacks(bundles, bundle).collect();
        for &slice in &new {
            self.coming.add(bundles.file(slice));
        }
        new.iter().map(|slice| bundles.inputs[slice.input].slice_bytes).sum()
    }

    /// Calls [`fetch`](Self::fetch) for every bundle that has any of `blocks`.
    pub(super) fn fetch_all(&mut self, bundles: &Bundles, blocks: &RangeSet) -> u64 {
        bundles.covering(blocks).map(|bundle| self.fetch(bundles, bundle)).sum()
    }

    /// The bytes that it would have to download for some blocks.
    pub fn missing_bytes(&self, bundles: &Bundles, blocks: &RangeSet) -> u64 {
        self.clone().fetch_all(bundles, blocks)
    }

    /// The seconds that it would take to download what some blocks need.
    pub fn fetch_time(&self, bundles: &Bundles, blocks: &RangeSet) -> f64 {
        self.bandwidth.map_or(0.0, |rate| self.missing_bytes(bundles, blocks) as f64 / rate)
    }
}
