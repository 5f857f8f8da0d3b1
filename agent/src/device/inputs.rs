//! Gets a round's inputs onto the disk, while the device computes something else.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use idlegrid_common::holdings::Holdings;
use idlegrid_common::{JobId, RoundId};
use tokio::task::{AbortHandle, JoinSet};

use crate::Host;

/// How many jobs the server is told that the device has the inputs of.
const RECENT_JOBS: usize = 8;

pub struct Fetched(RoundId, Result<Vec<PathBuf>>);

enum State {
    Fetching(AbortHandle),
    Ready(Vec<PathBuf>),
}

pub struct Inputs {
    host: Arc<Host>,
    tasks: JoinSet<Fetched>,
    states: HashMap<RoundId, State>,
    recent: VecDeque<JobId>,
}

impl Inputs {
    pub fn new(host: Arc<Host>) -> Self {
        Self { host, tasks: JoinSet::new(), states: HashMap::new(), recent: VecDeque::new() }
    }

    pub fn recent_jobs(&self) -> Vec<JobId> {
        self.recent.iter().copied().collect()
    }

    /// Starts fetching for held rounds that the device has not loaded, and stops for cancelled ones.
    pub fn fetch_missing(&mut self, holdings: &Holdings, is_loaded: impl Fn(RoundId) -> bool) {
        for (_, state) in
            self.states.extract_if(|&of, _| holdings.rounds().all(|(held, _)| held != of))
        {
            if let State::Fetching(task) = state {
                task.abort();
            }
        }
        for (of, work) in holdings.rounds().filter(|&(of, _)| !is_loaded(of)) {
            self.states.entry(of).or_insert_with(|| {
                let (host, digests) = (Arc::clone(&self.host), work.inputs.clone());
                let fetch = async move {
                    let mut paths = Vec::new();
                    for digest in digests {
                        paths.push(host.cache.get(&host.uplink, digest).await?);
                    }
                    Ok(paths)
                };
                State::Fetching(self.tasks.spawn(async move { Fetched(of, fetch.await) }))
            });
        }
    }

    /// The next fetch to end; `None` at once if none is under way.
    pub async fn next_fetched(&mut self) -> Option<Fetched> {
        loop {
            if let Ok(fetched) = self.tasks.join_next().await? {
                return Some(fetched);
            }
        }
    }

    pub fn take(&mut self, Fetched(of, outcome): Fetched, holdings: &mut Holdings) {
        match outcome {
            Ok(paths) => {
                self.states.insert(of, State::Ready(paths));
                self.recent.retain(|&job| job != of.job);
                self.recent.push_front(of.job);
                self.recent.truncate(RECENT_JOBS);
            }
            Err(error) => {
                self.states.remove(&of);
                super::give_up(holdings, of, None, &error);
            }
        }
    }

    /// Hands over a round's files, if they are ready. Loading the round again checks them again.
    pub fn take_ready(&mut self, of: RoundId) -> Option<Vec<PathBuf>> {
        match self.states.remove(&of)? {
            State::Ready(paths) => Some(paths),
            fetching => {
                self.states.insert(of, fetching);
                None
            }
        }
    }
}
