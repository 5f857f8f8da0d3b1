//! Downloads inputs while the device computes: a job's whole inputs before it is loaded, and the
//! slices of the blocks that come next.

use std::collections::{HashMap, HashSet, VecDeque};
use std::iter::successors;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use idlegrid_common::{Digest, JobId, SliceId, Work};
use idlegrid_leases::{AHEAD_SLICES, LeaseTable, Stage};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use crate::cache::Wanted;
use crate::context::AgentContext;
use crate::input_file::InputFile;

/// How many jobs the server is told that the device has the inputs of.
const RECENT_JOBS: usize = 8;
/// Slices are prefetched for at most this many bytes and blocks ahead, and at most `AHEAD_SLICES`
/// slices.
const AHEAD_BYTES: u64 = 64 << 20;
const AHEAD_BLOCKS: usize = 2048;
/// Downloads run in parallel up to this size in all, which hides round trips and does not slow the
/// first by much.
const IN_FLIGHT_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Item {
    /// All of the job's inputs that are not sliced.
    Whole,
    /// The lists of the hashes of the job's slices.
    Hashes,
    Slice(SliceId),
}

type Key = (JobId, Item);

enum State {
    Fetching { download: AbortHandle, since: Instant },
    Files(Vec<InputFile>),
    Hashes(Vec<Vec<u8>>),
}

/// A finished fetch: its key, the new state, and the bytes that were downloaded and that came from
/// the cache.
pub struct Fetched(Key, Result<(State, [u64; 2])>);

/// The inputs that are being fetched for one device, or that wait for its executors.
pub struct Inputs {
    context: Arc<AgentContext>,
    downloads: JoinSet<Fetched>,
    states: HashMap<Key, State>,
    recent: VecDeque<JobId>,
    /// When a slice was last ready, and when anything was last downloaded. The next is timed from
    /// then at the earliest, so that parallel fetches are not counted twice.
    supplied_at: Instant,
    downloaded_at: Instant,
}

impl Inputs {
    pub fn new(context: Arc<AgentContext>) -> Self {
        Self {
            context,
            downloads: JoinSet::new(),
            states: HashMap::new(),
            recent: VecDeque::new(),
            supplied_at: Instant::now(),
            downloaded_at: Instant::now(),
        }
    }

    pub fn recent_jobs(&self) -> Vec<JobId> {
        self.recent.iter().copied().collect()
    }

    /// If the server is to be told, lists which slices of the leased jobs are in the cache.
    pub fn take_cache_inventory(&self, lease_table: &mut LeaseTable) {
        if !std::mem::take(&mut lease_table.telemetry.is_cache_inventory_wanted) {
            return;
        }
        let jobs: HashMap<_, _> =
            lease_table.jobs().map(|(job_id, work)| (job_id, Arc::clone(work))).collect();
        for (job_id, work) in jobs {
            let Some(State::Hashes(all)) = self.states.get(&(job_id, Item::Hashes)) else {
                continue;
            };
            for (slices, hashes) in work.sliced.iter().zip(all) {
                let hashes = (0..).zip(hashes.as_chunks().0);
                let kept = hashes.filter(|&(_, &hash)| self.context.cache.has(Digest(hash.into())));
                lease_table
                    .telemetry
                    .set_cache_inventory(slices.hashes, kept.map(|(number, _)| number));
            }
        }
    }

    /// Starts fetching what will be needed soon, and cancels or releases the rest. `is_loaded` says
    /// whether an executor already has a job's whole inputs, or a slice.
    pub fn fetch_missing(
        &mut self,
        lease_table: &LeaseTable,
        is_loaded: impl Fn(JobId, &Work, Option<SliceId>) -> bool,
    ) {
        let mut needed = HashSet::new();
        for (job_id, work) in lease_table.jobs() {
            if !is_loaded(job_id, work, None) {
                needed.insert((job_id, Item::Whole));
                self.begin((job_id, Item::Whole), |_| whole(work.inputs.iter().copied()));
            }
            if !work.sliced.is_empty() {
                needed.insert((job_id, Item::Hashes));
                self.begin((job_id, Item::Hashes), |_| {
                    whole(work.sliced.iter().map(|slices| slices.hashes))
                });
            }
        }
        self.fetch_slices(lease_table, is_loaded, &mut needed);
        for (_, state) in self.states.extract_if(|key, _| !needed.contains(key)) {
            if let State::Fetching { download, .. } = state {
                download.abort();
            }
        }
    }

    fn fetch_slices(
        &mut self,
        lease_table: &LeaseTable,
        is_loaded: impl Fn(JobId, &Work, Option<SliceId>) -> bool,
        needed: &mut HashSet<Key>,
    ) {
        let most_bytes = AHEAD_BYTES.min(self.context.cache.limit() / 4);
        let blocks = (lease_table.upcoming().filter(|(_, work, _)| !work.sliced.is_empty()))
            .flat_map(|(job_id, work, range)| {
                let starts = successors(Some(range.start), |&at| Some(work.next_slicing(at)));
                starts.take_while(move |&at| at < range.end).map(move |at| (job_id, work, at))
            });
        let mut slices = 0;
        let mut bytes = 0;
        let mut in_flight = 0;
        for (index, (job_id, work, position)) in blocks.take(AHEAD_BLOCKS).enumerate() {
            for slice in
                work.slices_at(position).filter(|&slice| !is_loaded(job_id, work, Some(slice)))
            {
                let key = (job_id, Item::Slice(slice));
                let size = work.sliced[slice.input].slice_bytes;
                if needed.contains(&key) {
                    continue;
                }
                slices += 1;
                bytes += size;
                if index > 0 && (slices > AHEAD_SLICES || bytes > most_bytes) {
                    return;
                }
                needed.insert(key);
                if in_flight < IN_FLIGHT_BYTES.max(2 * size) {
                    self.begin(key, |inputs| {
                        inputs.describe(job_id, work, slice).map(|slice| vec![slice])
                    });
                }
                if let Some(State::Fetching { .. }) = self.states.get(&key) {
                    in_flight += size;
                }
            }
        }
    }

    /// The hash and the position of a slice. `None` until the job's hashes have been fetched.
    fn describe(&self, job_id: JobId, work: &Work, slice: SliceId) -> Option<Result<Wanted>> {
        let State::Hashes(hashes) = self.states.get(&(job_id, Item::Hashes))? else { return None };
        let slices = &work.sliced[slice.input];
        let hash =
            hashes.get(slice.input).and_then(|all| all.as_chunks().0.get(slice.number as usize));
        let part_of = Some((slices.file, slices.bytes_of(slice.number)));
        Some(hash.context("a slice has no hash").map(|&hash| Wanted {
            digest: Digest(hash.into()),
            part_of,
            task: None,
        }))
    }

    /// Starts fetching an item, unless that has already been started or `files` returns `None`.
    fn begin(&mut self, key: Key, files: impl FnOnce(&Self) -> Option<Vec<Result<Wanted>>>) {
        let Some(files) = (!self.states.contains_key(&key)).then(|| files(self)).flatten() else {
            return;
        };
        let context = Arc::clone(&self.context);
        let download =
            self.downloads.spawn(async move { Fetched(key, fetch(&context, key.1, files).await) });
        self.states.insert(key, State::Fetching { download, since: Instant::now() });
    }

    /// The next fetch to end; `None` at once if none is under way.
    pub async fn next_fetched(&mut self) -> Option<Fetched> {
        loop {
            if let Ok(fetched) = self.downloads.join_next().await? {
                return Some(fetched);
            }
        }
    }

    pub fn on_fetched(
        &mut self,
        Fetched(key @ (job_id, item), outcome): Fetched,
        lease_table: &mut LeaseTable,
    ) {
        let Some(&State::Fetching { since, .. }) = self.states.get(&key) else { return };
        let (state, [downloaded, cached]) = match outcome {
            Ok(fetched) => fetched,
            Err(error) => {
                self.states.remove(&key);
                return self.context.give_up(lease_table, job_id, Stage::Preparing, &error);
            }
        };
        let took =
            |last: &mut Instant| since.max(std::mem::replace(last, Instant::now())).elapsed();
        let work =
            lease_table.jobs().find(|&(held, _)| held == job_id).map(|(_, work)| Arc::clone(work));
        let telemetry = &mut lease_table.telemetry;
        telemetry.on_hit(job_id, cached);
        if downloaded > 0 {
            telemetry.on_download(job_id, downloaded, Some(took(&mut self.downloaded_at)));
        }
        if let (Item::Slice(slice), Some(work)) = (item, work) {
            telemetry.on_supplied(downloaded + cached, took(&mut self.supplied_at));
            telemetry.on_slice(work.sliced[slice.input].hashes, slice.number);
        }
        telemetry.is_cache_inventory_wanted |= item == Item::Hashes;
        self.states.insert(key, state);
        self.recent.retain(|&job| job != job_id);
        self.recent.push_front(job_id);
        self.recent.truncate(RECENT_JOBS);
    }

    /// Whether a job's whole inputs, or the given slice, are on the disk and ready to be taken.
    pub fn has(&self, job_id: JobId, slice: Option<SliceId>) -> bool {
        matches!(
            self.states.get(&(job_id, slice.map_or(Item::Whole, Item::Slice))),
            Some(State::Files(_))
        )
    }

    /// Hands over files for which [`has`](Self::has) is true. If they are needed again, their
    /// hashes are checked again.
    pub fn take_files(&mut self, job_id: JobId, slice: Option<SliceId>) -> Vec<InputFile> {
        match self.states.remove(&(job_id, slice.map_or(Item::Whole, Item::Slice))) {
            Some(State::Files(files)) => files,
            _ => Vec::new(),
        }
    }
}

fn whole(digests: impl Iterator<Item = Digest>) -> Option<Vec<Result<Wanted>>> {
    Some(digests.map(|digest| Ok(Wanted { digest, part_of: None, task: None })).collect())
}

async fn fetch(
    context: &AgentContext,
    item: Item,
    wanted: Vec<Result<Wanted>>,
) -> Result<(State, [u64; 2])> {
    let mut files = Vec::new();
    let mut bytes = [0; 2];
    for wanted in wanted {
        let (file, was_there) = context.cache.get(&context.connection, &wanted?).await?;
        bytes[usize::from(was_there)] += file.length;
        files.push(file);
    }
    if item != Item::Hashes {
        return Ok((State::Files(files), bytes));
    }
    let mut hashes = Vec::new();
    for file in files {
        ensure!(file.length <= 32 * idlegrid_common::MAX_SLICES, "the job has too many slices");
        hashes.push(tokio::fs::read(&file.path).await?);
    }
    Ok((State::Hashes(hashes), bytes))
}
