//! How one job is going, for its page: a lane of stretches for each device.
//!
//! A lane that grows long is thinned by joining its shortest neighbours, so a history stays small
//! however many chunks its job has.

mod heat;
mod ideal;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use idlegrid_api::{Finish, HeatMap, Lane, Stretch, Timeline, Traffic};
use idlegrid_common::protocol::DeviceInfo;
use idlegrid_common::{DeviceId, JobId, LeaseId};

pub use self::heat::Heat;
use crate::store::{HistorySummary, HistoryUpdate, Joules};

/// A job keeps about so many stretches in all, but a lane no fewer and no more than these.
const JOB_STRETCHES: usize = 160_000;
const LANE_STRETCHES: (usize, usize) = (16, 240);

/// Times are seconds from the job's submission.
#[derive(Default)]
pub struct History {
    tracks: Vec<Track>,
    places: HashMap<DeviceId, usize>,
    /// Tracks that have changed since they were stored.
    unsaved: BTreeSet<usize>,
    total: Option<Stretch>,
    pub traffic: Traffic,
    pub joules: Joules,
    /// Those that the scheduler has counted since the server started.
    migrations: u64,
}

struct Track {
    lane: Lane,
    /// The chunks that the device holds, oldest first.
    held: Vec<Chunk>,
    heat: Heat,
}

struct Chunk {
    lease: LeaseId,
    /// It starts at the grant, and ends at the latest report.
    stretch: Stretch,
    busy: f64,
    left: u64,
}

/// What a call shows to have become of a chunk.
#[derive(Clone, Copy)]
pub enum Fate {
    /// So many of its blocks are still to come.
    Held(u64),
    /// It is finished, handed back, or no longer wanted.
    Over,
    /// Its device has failed or vanished.
    Lost,
}

/// Whose lane.
#[derive(Clone, Copy)]
pub struct Worker<'a> {
    pub id: DeviceId,
    pub name: &'a str,
    pub device: &'a DeviceInfo,
}

impl History {
    pub fn resume(summary: HistorySummary, lanes: Vec<Lane>) -> Self {
        let id = |lane: &Lane| DeviceId { host: lane.host, index: lane.device.index };
        Self {
            places: lanes.iter().map(id).zip(0..).collect(),
            total: (!lanes.is_empty()).then_some(summary.total),
            tracks: lanes.into_iter().map(Track::new).collect(),
            traffic: summary.traffic,
            joules: summary.joules,
            ..Self::default()
        }
    }

    /// The scheduler has now counted so many.
    pub fn on_migrations(&mut self, count: u64) {
        self.traffic.migrations +=
            count.saturating_sub(std::mem::replace(&mut self.migrations, count));
    }

    pub fn on_grant(&mut self, worker: Worker, lease: LeaseId, blocks: u64, now: f64) {
        let place = self.place(worker);
        self.chunk(place, lease, now).left = blocks;
    }

    /// `blocks` counts what was stored. Returns where to note what they cost.
    pub fn on_result(
        &mut self,
        worker: Worker,
        lease: LeaseId,
        blocks: Stretch,
        busy: f64,
        now: f64,
    ) -> &mut Heat {
        // A lease that expired, or is from before a restart, has no chunk here yet.
        let place = self.place(worker);
        let began = (now - busy).max(0.0);
        let chunk = self.chunk(place, lease, began);
        let report = Stretch { start: now, end: now, ..blocks };
        chunk.stretch.absorb(&report);
        chunk.busy += busy;
        chunk.left = chunk.left.saturating_sub(blocks.computed());
        self.total.get_or_insert(report).absorb(&report);
        self.unsaved.insert(place);
        self.tracks[place].lane.busy_seconds += busy;
        &mut self.tracks[place].heat
    }

    /// Closes the device's chunks that have ended, and returns whether it still holds any.
    pub fn settle(
        &mut self,
        device: DeviceId,
        fate_of: impl Fn(LeaseId) -> Fate,
        now: f64,
    ) -> bool {
        let most =
            (JOB_STRETCHES / self.tracks.len().max(1)).clamp(LANE_STRETCHES.0, LANE_STRETCHES.1);
        let Some(&place) = self.places.get(&device) else { return false };
        let track = &mut self.tracks[place];
        let mut lost = 0;
        let mut lost_from = now;
        let mut chunks = std::mem::take(&mut track.held).into_iter();
        while let Some(chunk) = chunks.next() {
            let later_busy: f64 = chunks.as_slice().iter().map(|later| later.busy).sum();
            let start = track.free_from(chunk.stretch.start);
            let end = match fate_of(chunk.lease) {
                Fate::Held(left) => {
                    track.held.push(Chunk { left, ..chunk });
                    continue;
                }
                // Only the device's own timing tells apart two chunks that one call reports on.
                _ if later_busy > 0.0 => now - later_busy,
                Fate::Lost => {
                    (lost, lost_from) = (lost + chunk.left, lost_from.min(start));
                    chunk.stretch.end
                }
                Fate::Over if chunk.busy == 0.0 && !track.held.is_empty() => continue,
                Fate::Over => now,
            };
            if chunk.stretch.computed() > 0 || end > start {
                track.push(Stretch { start, end: end.max(start), ..chunk.stretch }, most);
            }
            self.unsaved.insert(place);
        }
        if let Some(total) = self.total.as_mut().filter(|_| lost > 0) {
            let start = track.free_from(lost_from);
            track.push(Stretch { start, end: now.max(start), lost, ..Stretch::default() }, most);
            total.lost += lost;
        }
        !track.held.is_empty()
    }

    /// For when the job ends.
    pub fn close(&mut self) {
        let end = self.total.map_or(0.0, |total| total.end);
        for device in self.places.keys().copied().collect::<Vec<_>>() {
            self.settle(device, |_| Fate::Over, end);
        }
    }

    /// For a job that is done. `is_free` says whether a device could have gone on to the end.
    pub fn finish(&self, blocks: u64, is_free: impl Fn(DeviceId) -> bool) -> Option<Finish> {
        let lanes = self.places.iter().map(|(&id, &place)| (&self.tracks[place].lane, is_free(id)));
        // A crash may have kept some blocks out of the lanes.
        self.total
            .map(|total| ideal::finish(total, total.accepted.min(blocks) + total.checks, lanes))
    }

    pub fn heat_map(&self) -> Option<HeatMap> {
        heat::map(self.tracks.iter().map(|track| &track.heat))
    }

    pub fn timeline(&self, first: u64, limit: u32, now: f64) -> Timeline {
        let show = |track: &Track| {
            let mut lane = track.lane.clone();
            lane.stretches.extend(track.held.first().map(|chunk| {
                let start = track.free_from(chunk.stretch.start);
                Stretch { start, end: now.max(start), open: true, ..chunk.stretch }
            }));
            lane
        };
        let lanes = self.tracks.iter().skip(first.try_into().unwrap_or(usize::MAX));
        timeline(&self.summary(), first, lanes.take(limit as usize).map(show).collect())
    }

    /// What has changed, up to so many lanes. New lanes go in order, so that the stored ones have no gap.
    pub fn take_note(&mut self, job: JobId, most: usize) -> Option<HistoryUpdate> {
        let places = std::iter::from_fn(|| self.unsaved.pop_first()).take(most);
        let lanes: Vec<_> =
            places.map(|place| (place as u64, self.tracks[place].so_far())).collect();
        (!lanes.is_empty()).then(|| HistoryUpdate { job, summary: self.summary(), lanes })
    }

    /// For a note that could not be stored.
    pub fn take_back(&mut self, note: &HistoryUpdate) {
        self.unsaved.extend(note.lanes.iter().map(|&(number, _)| number as usize));
    }

    pub fn summary(&self) -> HistorySummary {
        HistorySummary {
            lanes: self.tracks.len() as u64,
            total: self.total.unwrap_or_default(),
            heat: None,
            traffic: self.traffic,
            joules: self.joules,
        }
    }

    fn place(&mut self, Worker { id, name, device }: Worker) -> usize {
        *self.places.entry(id).or_insert_with(|| {
            let name = name.to_owned();
            let device = device.clone();
            self.unsaved.insert(self.tracks.len());
            self.tracks.push(Track::new(Lane {
                host: id.host,
                name,
                device,
                busy_seconds: 0.0,
                stretches: Vec::new(),
            }));
            self.tracks.len() - 1
        })
    }

    fn chunk(&mut self, place: usize, lease: LeaseId, start: f64) -> &mut Chunk {
        let held = &mut self.tracks[place].held;
        let at = held.iter().position(|chunk| chunk.lease == lease).unwrap_or_else(|| {
            let stretch = Stretch { start, end: start, chunks: 1, ..Stretch::default() };
            self.total.get_or_insert(Stretch { chunks: 0, ..stretch }).absorb(&stretch);
            held.push(Chunk { lease, stretch, busy: 0.0, left: 0 });
            held.len() - 1
        });
        &mut held[at]
    }
}

/// A page of lanes that starts at the number `first`.
pub fn timeline(summary: &HistorySummary, first: u64, items: Vec<Lane>) -> Timeline {
    let next = Some(first.saturating_add(items.len() as u64))
        .filter(|&next| next > first && next < summary.lanes);
    Timeline { items, next, lanes: summary.lanes, total: summary.total, traffic: summary.traffic }
}

impl Track {
    fn new(lane: Lane) -> Self {
        Self { lane, held: Vec::new(), heat: Heat::default() }
    }

    /// With what has been reported of the chunks that it holds, which a restart would otherwise forget.
    fn so_far(&self) -> Lane {
        let mut copy = Self::new(self.lane.clone());
        for Chunk { stretch, .. } in self.held.iter().filter(|chunk| chunk.stretch.computed() > 0) {
            let start = copy.free_from(stretch.start);
            copy.push(Stretch { start, end: stretch.end.max(start), ..*stretch }, LANE_STRETCHES.1);
        }
        copy.lane
    }

    /// A chunk is granted while the one before still runs.
    fn free_from(&self, granted: f64) -> f64 {
        self.lane.stretches.last().map_or(granted, |last| last.end.max(granted))
    }

    fn push(&mut self, stretch: Stretch, most: usize) {
        let stretches = &mut self.lane.stretches;
        let [start, end] = [stretch.start, stretch.end].map(|time| (time * 1e4).round() / 1e4);
        stretches.push(Stretch { start, end, ..stretch });
        if stretches.len() > most {
            // No two neighbours will then fit into this, so at most three quarters of `most` are left.
            let grain = (end - stretches[0].start) * 8.0 / (3 * most) as f64;
            stretches.dedup_by(|later, earlier| {
                let fits = later.end - earlier.start <= grain;
                if fits {
                    earlier.absorb(later);
                }
                fits
            });
        }
    }
}
