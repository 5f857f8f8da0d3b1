//! A device that is about to be given blocks, and what those would make it fetch.

use idlegrid_common::{DeviceId, JobId, Packed, RangeSet, SliceId};

use super::{Shelves, Tasks};
use crate::Scheduler;
use crate::device::Device;

#[derive(Clone)]
pub(crate) struct Taker {
    pub id: DeviceId,
    pub rate: Option<f64>,
    /// The bytes a second of its line.
    pub bandwidth: Option<f64>,
    /// The slices that its host has, and by their file numbers those that it is about to fetch.
    shelves: Shelves,
    coming: Packed,
}

impl Taker {
    pub fn lacks(&self, tasks: &Tasks, task: usize) -> impl Iterator<Item = SliceId> {
        let is_kept =
            |it: SliceId| self.shelves[it.input].as_ref().is_some_and(|own| own.has(it.number));
        let needed = tasks.slices[task].iter().copied();
        needed.filter(move |&slice| !is_kept(slice) && !self.coming.has(tasks.file(slice)))
    }

    /// Counts a task's slices as on their way, and returns the bytes of those that were not.
    pub fn fetch(&mut self, tasks: &Tasks, task: usize) -> u64 {
        let new: Vec<_> = self.lacks(tasks, task).collect();
        new.iter().for_each(|&slice| _ = self.coming.add(tasks.file(slice)));
        new.iter().map(|slice| tasks.inputs[slice.input].slice_bytes).sum()
    }

    /// The same for all the tasks of some blocks.
    pub fn fetch_all(&mut self, tasks: &Tasks, blocks: &RangeSet) -> u64 {
        let spans = blocks.iter().flat_map(|range| tasks.at(range.start)..=tasks.at(range.end - 1));
        spans.map(|task| self.fetch(tasks, task)).sum()
    }

    /// The seconds that its line would take for the slices of some blocks.
    pub fn fetch_time(&self, tasks: &Tasks, blocks: &RangeSet) -> f64 {
        self.bandwidth.map_or(0.0, |line| self.clone().fetch_all(tasks, blocks) as f64 / line)
    }
}

impl Scheduler {
    /// `None` unless the round is placed. An agent of an earlier release tells nothing of its cache or its line,
    /// and is better off with the next blocks in order.
    pub(crate) fn taker(&self, device: &Device, job_id: JobId) -> Option<Taker> {
        let is_mute =
            || device.record(job_id).is_some_and(|it| it.rate().is_some() && it.usage.is_none());
        let tasks = self.rounds.get(&job_id)?.placer.as_ref().filter(|_| !is_mute())?.tasks();
        let shelves =
            tasks.map(|tasks| self.cache_inventories.of(device.id.host, tasks)).unwrap_or_default();
        let id = device.id;
        let rate = device.rate(job_id);
        let bandwidth = device.telemetry.bandwidth;
        let mut taker = Taker { id, rate, bandwidth, shelves, coming: Packed::default() };
        for (tasks, held) in
            tasks.into_iter().cycle().zip(&device.leases).filter(|it| it.1.lease.job_id == job_id)
        {
            taker.fetch_all(tasks, &held.open);
        }
        Some(taker)
    }
}
