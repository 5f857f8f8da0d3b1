//! A job's timeline. Each device has a *lane*, which is a list of *stretches*: spans in which it computed a chunk,
//! or lost one.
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

/// About how many stretches a job keeps, shared among its lanes.
const JOB_STRETCHES: usize = 160_000;
/// The least and the most that a lane gets as its share.
const LANE_STRETCHES: (usize, usize) = (16, 240);

/// Times are seconds from the job's submission.
#[derive(Default)]
pub struct History {
    tracks: Vec<Track>,
    /// The index of each device's track.
    indexes: HashMap<DeviceId, usize>,
    /// Tracks that have changed since they were stored.
    unsaved: BTreeSet<usize>,
    total: Option<Stretch>,
    pub traffic: Traffic,
    pub joules: Joules,
    /// The scheduler's last count of migrations, which starts at 0 with the server.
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
    /// From the grant to the latest report.
    stretch: Stretch,
    /// The seconds of computing that have been reported.
    busy: f64,
    /// How many blocks are still to be reported.
    left: u64,
}

/// What a call shows to have become of a chunk.
#[derive(Clone, Copy)]
pub enum ChunkState {
    /// The device still holds it, and has this many blocks to report.
    Held(u64),
    /// It is finished, handed back, or no longer wanted.
    Ended,
    /// Its device has failed or vanished.
    Lost,
}

/// The device that a lane belongs to, and the name of its host.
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
            indexes: lanes.iter().map(id).zip(0..).collect(),
            total: (!lanes.is_empty()).then_some(summary.total),
            tracks: lanes.into_iter().map(Track::new).collect(),
            traffic: summary.traffic,
            joules: summary.joules,
            ..Self::default()
        }
    }

    /// Takes the scheduler's running count of migrations.
    pub fn on_migrations(&mut self, count: u64) {
        self.traffic.migrations +=
            count.saturating_sub(std::mem::replace(&mut self.migrations, count));
    }

    pub fn on_grant(&mut self, worker: Worker, lease: LeaseId, blocks: u64, now: f64) {
        let index = self.index_of(worker);
        self.chunk(index, lease, now).left = blocks;
    }

    /// Adds a stored result, whose blocks are counted in `blocks`. Returns the device's heat map, to which the
    /// caller may add their cost.
    pub fn on_result(
        &mut self,
        worker: Worker,
        lease: LeaseId,
        blocks: Stretch,
        busy: f64,
        now: f64,
    ) -> &mut Heat {
        // A lease that expired, or is from before a restart, has no chunk here yet.
        let index = self.index_of(worker);
        let began = (now - busy).max(0.0);
        let chunk = self.chunk(index, lease, began);
        let report = Stretch { start: now, end: now, ..blocks };
        chunk.stretch.absorb(&report);
        chunk.busy += busy;
        chunk.left = chunk.left.saturating_sub(blocks.computed());
        self.total.get_or_insert(report).absorb(&report);
        self.unsaved.insert(index);
        self.tracks[index].lane.busy_seconds += busy;
        &mut self.tracks[index].heat
    }

    /// Closes the device's chunks that have ended, and returns whether it still holds any.
    pub fn update_chunks(
        &mut self,
        device: DeviceId,
        state_of: impl Fn(LeaseId) -> ChunkState,
        now: f64,
    ) -> bool {
        let limit =
            (JOB_STRETCHES / self.tracks.len().max(1)).clamp(LANE_STRETCHES.0, LANE_STRETCHES.1);
        let Some(&index) = self.indexes.get(&device) else { return false };
        let track = &mut self.tracks[index];
        let mut lost = 0;
        let mut lost_from = now;
        let mut chunks = std::mem::take(&mut track.held).into_iter();
        while let Some(chunk) = chunks.next() {
            let later_busy: f64 = chunks.as_slice().iter().map(|later| later.busy).sum();
            let start = track.free_from(chunk.stretch.start);
            let end = match state_of(chunk.lease) {
                ChunkState::Held(left) => {
                    track.held.push(Chunk { left, ..chunk });
                    continue;
                }
                // One call has reported on this chunk and on later ones. The later ones' time says when it ended.
                _ if later_busy > 0.0 => now - later_busy,
                ChunkState::Lost => {
                    lost += chunk.left;
                    lost_from = lost_from.min(start);
                    chunk.stretch.end
                }
                ChunkState::Ended if chunk.busy == 0.0 && !track.held.is_empty() => continue,
                ChunkState::Ended => now,
            };
            if chunk.stretch.computed() > 0 || end > start {
                track.push(Stretch { start, end: end.max(start), ..chunk.stretch }, limit);
            }
            self.unsaved.insert(index);
        }
        if let Some(total) = self.total.as_mut().filter(|_| lost > 0) {
            let start = track.free_from(lost_from);
            track.push(Stretch { start, end: now.max(start), lost, ..Stretch::default() }, limit);
            total.lost += lost;
        }
        !track.held.is_empty()
    }

    /// Ends every chunk, because the job has ended.
    pub fn close(&mut self) {
        let end = self.total.map_or(0.0, |total| total.end);
        for device in self.indexes.keys().copied().collect::<Vec<_>>() {
            self.update_chunks(device, |_| ChunkState::Ended, end);
        }
    }

    /// The actual and the ideal duration of a job that is done. `is_free` says whether a device could have gone on
    /// to the end.
    pub fn finish(&self, blocks: u64, is_free: impl Fn(DeviceId) -> bool) -> Option<Finish> {
        let lanes =
            self.indexes.iter().map(|(&id, &index)| (&self.tracks[index].lane, is_free(id)));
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

    /// Takes up to `limit` changed lanes, to be stored. They go in order, so that the stored lanes have no gap.
    pub fn take_update(&mut self, job: JobId, limit: usize) -> Option<HistoryUpdate> {
        let indexes = std::iter::from_fn(|| self.unsaved.pop_first()).take(limit);
        let lanes: Vec<_> =
            indexes.map(|index| (index as u64, self.tracks[index].so_far())).collect();
        (!lanes.is_empty()).then(|| HistoryUpdate { job, summary: self.summary(), lanes })
    }

    /// Marks the lanes of an update as changed again, because it has not been stored.
    pub fn mark_unsaved(&mut self, update: &HistoryUpdate) {
        self.unsaved.extend(update.lanes.iter().map(|&(number, _)| number as usize));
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

    /// The index of a device's track, which is added if it has none.
    fn index_of(&mut self, Worker { id, name, device }: Worker) -> usize {
        *self.indexes.entry(id).or_insert_with(|| {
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

    /// A track's chunk for a lease. If it has none, one is added that begins at `start`.
    fn chunk(&mut self, index: usize, lease: LeaseId, start: f64) -> &mut Chunk {
        let held = &mut self.tracks[index].held;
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

    /// The lane, plus what has been reported of the chunks that are still held. A restart would otherwise lose that.
    fn so_far(&self) -> Lane {
        let mut copy = Self::new(self.lane.clone());
        for Chunk { stretch, .. } in self.held.iter().filter(|chunk| chunk.stretch.computed() > 0) {
            let start = copy.free_from(stretch.start);
            copy.push(Stretch { start, end: stretch.end.max(start), ..*stretch }, LANE_STRETCHES.1);
        }
        copy.lane
    }

    /// When a chunk began to run. It may have been granted while the one before it still ran.
    fn free_from(&self, granted: f64) -> f64 {
        self.lane.stretches.last().map_or(granted, |last| last.end.max(granted))
    }

    /// Appends a stretch. If the lane then has more than `limit`, short neighbours are joined.
    fn push(&mut self, stretch: Stretch, limit: usize) {
        let stretches = &mut self.lane.stretches;
        let [start, end] = [stretch.start, stretch.end].map(|time| (time * 1e4).round() / 1e4);
        stretches.push(Stretch { start, end, ..stretch });
        if stretches.len() > limit {
            // After joining, no two neighbours fit into one grain, so at most three quarters of `limit` are left.
            let grain = (end - stretches[0].start) * 8.0 / (3 * limit) as f64;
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
