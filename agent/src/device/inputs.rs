//! Gets inputs onto the disk while the device computes: a round's whole ones before it is loaded, and
//! the slices of the blocks that come next.

use std::collections::{HashMap, HashSet, VecDeque};
use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use idlegrid_common::holdings::{Holdings, Stage};
use idlegrid_common::{Digest, JobId, RoundId, SliceId, Work};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::pipeline::Pipeline;
use crate::cache::Wanted;
use crate::child::Attachment;
use crate::host::Host;

/// How many jobs the server is told that the device has the inputs of.
const RECENT_JOBS: usize = 8;
/// How far ahead slices are fetched. What the end game then takes away was fetched for nothing.
const AHEAD_SLICES: usize = 16;
const AHEAD_BYTES: u64 = 64 << 20;
const AHEAD_BLOCKS: usize = 2048;
/// Downloads overlap up to this, which hides round trips and does not hold up the first for long.
const IN_FLIGHT_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Item {
    Whole,
    /// The hashes of its slices.
    Hashes,
    Slice(SliceId),
}

type Key = (RoundId, Item);

enum State {
    Fetching { task: AbortHandle, since: Instant },
    Files(Vec<Attachment>),
    Hashes(Vec<Vec<u8>>),
}

pub struct Fetched(Key, Result<State>);

pub struct Inputs {
    host: Arc<Host>,
    tasks: JoinSet<Fetched>,
    states: HashMap<Key, State>,
    recent: VecDeque<JobId>,
    /// Recent slices and the time that the line gave them, with fading weights, and when one last came.
    line: (f64, f64, Instant),
}

impl Inputs {
    pub fn new(host: Arc<Host>) -> Self {
        let (tasks, states, recent) = Default::default();
        Self { host, tasks, states, recent, line: (0.0, 0.0, Instant::now()) }
    }

    pub fn recent_jobs(&self) -> Vec<JobId> {
        self.recent.iter().copied().collect()
    }

    /// How long this many bytes of slices take to fetch.
    pub fn fetch_time(&self, bytes: f64) -> Duration {
        Duration::try_from_secs_f64(bytes * self.line.1 / self.line.0).unwrap_or_default()
    }

    /// Starts fetching what will be needed soon, and lets go of the rest.
    pub fn fetch_missing(&mut self, holdings: &Holdings, pipeline: &Pipeline) {
        let mut needed = HashSet::new();
        for (of, work) in holdings.rounds() {
            if !pipeline.has(of) {
                needed.insert((of, Item::Whole));
                self.begin((of, Item::Whole), |_| whole(work.inputs.iter().copied()));
            }
            if !work.sliced.is_empty() {
                needed.insert((of, Item::Hashes));
                self.begin((of, Item::Hashes), |_| {
                    whole(work.sliced.iter().map(|slices| slices.hashes))
                });
            }
        }
        self.fetch_slices(holdings, pipeline, &mut needed);
        for (_, state) in self.states.extract_if(|key, _| !needed.contains(key)) {
            if let State::Fetching { task, .. } = state {
                task.abort();
            }
        }
    }

    fn fetch_slices(
        &mut self,
        holdings: &Holdings,
        pipeline: &Pipeline,
        needed: &mut HashSet<Key>,
    ) {
        let most_bytes = AHEAD_BYTES.min(self.host.cache.limit() / 4);
        let blocks = (holdings.upcoming().filter(|(_, work, _)| !work.sliced.is_empty())).flat_map(
            |(of, work, range)| {
                let starts = successors(Some(range.start), |&at| Some(work.next_slicing(at)));
                starts.take_while(move |&at| at < range.end).map(move |at| (of, work, at))
            },
        );
        let (mut slices, mut bytes, mut in_flight) = (0, 0, 0);
        for (index, (of, work, position)) in blocks.take(AHEAD_BLOCKS).enumerate() {
            for slice in work.slices_at(position).filter(|&slice| !pipeline.holds(of, slice)) {
                let (key, size) = ((of, Item::Slice(slice)), work.sliced[slice.input].slice_bytes);
                if needed.contains(&key) {
                    continue;
                }
                (slices, bytes) = (slices + 1, bytes + size);
                if index > 0 && (slices > AHEAD_SLICES || bytes > most_bytes) {
                    return;
                }
                needed.insert(key);
                if in_flight < IN_FLIGHT_BYTES.max(2 * size) {
                    self.begin(key, |inputs| {
                        inputs.describe(of, work, slice).map(|slice| vec![slice])
                    });
                }
                if let Some(State::Fetching { .. }) = self.states.get(&key) {
                    in_flight += size;
                }
            }
        }
    }

    /// `None` until the hashes have come.
    fn describe(&self, of: RoundId, work: &Work, slice: SliceId) -> Option<Result<Wanted>> {
        let State::Hashes(hashes) = self.states.get(&(of, Item::Hashes))? else { return None };
        let slices = &work.sliced[slice.input];
        let hash =
            hashes.get(slice.input).and_then(|all| all.as_chunks().0.get(slice.number as usize));
        let part_of = Some((slices.file, slices.bytes_of(slice.number)));
        Some(
            hash.context("a slice has no hash")
                .map(|&hash| Wanted { digest: Digest(hash.into()), part_of }),
        )
    }

    /// Starts fetching an item, unless that has been done or `files` cannot yet say what it is.
    fn begin(&mut self, key: Key, files: impl FnOnce(&Self) -> Option<Vec<Result<Wanted>>>) {
        let Some(files) = (!self.states.contains_key(&key)).then(|| files(self)).flatten() else {
            return;
        };
        let host = Arc::clone(&self.host);
        let task = self.tasks.spawn(async move { Fetched(key, fetch(&host, key.1, files).await) });
        self.states.insert(key, State::Fetching { task, since: Instant::now() });
    }

    /// The next fetch to end; `None` at once if none is under way.
    pub async fn next_fetched(&mut self) -> Option<Fetched> {
        loop {
            if let Ok(fetched) = self.tasks.join_next().await? {
                return Some(fetched);
            }
        }
    }

    pub fn take(&mut self, Fetched(key @ (of, item), outcome): Fetched, holdings: &mut Holdings) {
        let Some(&State::Fetching { since, .. }) = self.states.get(&key) else { return };
        let state = match outcome {
            Ok(state) => state,
            Err(error) => {
                self.states.remove(&key);
                return self.host.give_up(holdings, of, Stage::Preparing, &error);
            }
        };
        if let (Item::Slice(_), State::Files(files)) = (item, &state) {
            let (bytes, seconds, last) = self.line;
            let length = files.iter().map(|file| file.length as f64).sum::<f64>();
            let took = since.max(last).elapsed().as_secs_f64();
            self.line = (0.8 * bytes + length, 0.8 * seconds + took, Instant::now());
            holdings.set_fetch_time(self.fetch_time(length));
        }
        self.states.insert(key, state);
        self.recent.retain(|&job| job != of.job);
        self.recent.push_front(of.job);
        self.recent.truncate(RECENT_JOBS);
    }

    /// Whether a round's whole inputs are on the disk, or else this slice of it.
    pub fn has(&self, of: RoundId, slice: Option<SliceId>) -> bool {
        matches!(
            self.states.get(&(of, slice.map_or(Item::Whole, Item::Slice))),
            Some(State::Files(_))
        )
    }

    /// Hands over what it [`has`](Self::has). To be needed again, it is checked again.
    pub fn hand_over(&mut self, of: RoundId, slice: Option<SliceId>) -> Vec<Attachment> {
        match self.states.remove(&(of, slice.map_or(Item::Whole, Item::Slice))) {
            Some(State::Files(files)) => files,
            _ => Vec::new(),
        }
    }
}

fn whole(digests: impl Iterator<Item = Digest>) -> Option<Vec<Result<Wanted>>> {
    Some(digests.map(|digest| Ok(Wanted { digest, part_of: None })).collect())
}

async fn fetch(host: &Host, item: Item, wanted: Vec<Result<Wanted>>) -> Result<State> {
    let mut files = Vec::new();
    for wanted in wanted {
        files.push(host.cache.get(&host.uplink, &wanted?).await?);
    }
    if item != Item::Hashes {
        return Ok(State::Files(files));
    }
    let mut hashes = Vec::new();
    for file in files {
        ensure!(file.length <= 32 * idlegrid_common::MAX_SLICES, "the job has too many slices");
        hashes.push(tokio::fs::read(&file.path).await?);
    }
    Ok(State::Hashes(hashes))
}
