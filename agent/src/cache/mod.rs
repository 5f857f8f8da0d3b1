//! A content-addressed disk cache of inputs and slices. A file's hash is checked each time that it
//! is used.

mod budget;

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use idlegrid_client::download::Download;
use idlegrid_client::http::CallError;
use idlegrid_common::{Backoff, Digest};
use reqwest::StatusCode;
use tokio::sync::Mutex;

use self::budget::{DiskBudget, Reservation};
use crate::connection::ServerConnection;
use crate::executor::task::TaskAddress;
use crate::input_file::InputFile;

/// How many attempts at a download may fail before the lease is handed back. What they fetched is
/// kept.
const TRIES: u32 = 6;
/// The extension of a file whose download is incomplete.
const PARTIAL: &str = "part";

/// Something to fetch.
#[derive(Clone)]
pub struct Wanted {
    /// Its hash.
    pub digest: Digest,
    /// For a slice: the hash of the file that it is part of, and its byte range there.
    pub part_of: Option<(Digest, Range<u64>)>,
    /// The task whose file it is, unless it is one of a job's own inputs.
    pub task: Option<TaskAddress>,
}

pub struct Cache {
    budget: Arc<DiskBudget>,
    /// A lock for each input that is being fetched, so that two devices fetch it once.
    fetching: Mutex<HashMap<Digest, Weak<Mutex<()>>>>,
}

impl Cache {
    pub fn open(folder: &Path, limit: u64) -> Result<Self> {
        let budget = DiskBudget::open(folder, limit)
            .with_context(|| format!("cannot use {}", folder.display()))?;
        Ok(Self { budget, fetching: Mutex::default() })
    }

    pub fn limit(&self) -> u64 {
        self.budget.limit()
    }

    pub fn set_limit(&self, limit: u64) {
        self.budget.set_limit(limit);
    }

    pub fn is_disk_full(&self) -> bool {
        !self.budget.has_space(0)
    }

    /// Whether the cache has a file, or part of it. Its hash is not checked, so this is only a
    /// hint.
    pub fn has(&self, digest: Digest) -> bool {
        self.budget.has(digest)
    }

    /// Returns a file whose hash is right, downloading it if need be, and whether it was already
    /// cached. The file is not evicted while the `InputFile` lives.
    pub async fn get(
        &self,
        connection: &ServerConnection,
        wanted: &Wanted,
    ) -> Result<(InputFile, bool)> {
        let lock = self.lock_for(wanted.digest).await;
        let _mine = lock.lock().await;
        let reservation = self.budget.reserve(wanted.digest);
        let path = reservation.path();
        let partial = reservation.path().with_extension(PARTIAL);
        // A file that cannot be read is treated as damaged.
        let length = match path.exists() {
            true => Download::open(&path)
                .await
                .ok()
                .and_then(|file| file.verified_length(wanted.digest)),
            false => None,
        };
        let was_there = length.is_some();
        let length = match length {
            Some(length) => length,
            None => {
                if fs::remove_file(&path).is_ok() {
                    tracing::warn!(
                        "input {} does not match its hash, and is fetched again",
                        wanted.digest
                    );
                }
                // The volunteer may have deleted the whole cache folder.
                partial.parent().map(fs::create_dir_all);
                let length = fetch(connection, wanted, &partial, &reservation).await?;
                fs::rename(&partial, &path)?;
                length
            }
        };
        Ok((InputFile { path, length, _guard: Box::new(reservation) }, was_there))
    }

    async fn lock_for(&self, digest: Digest) -> Arc<Mutex<()>> {
        let mut fetching = self.fetching.lock().await;
        fetching.retain(|_, lock| lock.strong_count() > 0);
        let lock = fetching.get(&digest).and_then(Weak::upgrade).unwrap_or_default();
        fetching.insert(digest, Arc::downgrade(&lock));
        lock
    }
}

/// Resumes the download into `partial` until its hash is right, and returns its length.
async fn fetch(
    connection: &ServerConnection,
    wanted: &Wanted,
    partial: &Path,
    reservation: &Reservation,
) -> Result<u64> {
    let mut backoff = Backoff::new(getrandom::u64()?);
    let mut cause = String::new();
    let mut failures = 0;
    while failures < TRIES {
        let mut download = Download::open(partial).await.context("cannot store an input")?;
        let replies = connection.reply_count();
        download.throttle = Some(connection.download.clone());
        let mut is_outage = false;
        let fetched = match download.verified_length(wanted.digest) {
            Some(length) => return Ok(length),
            None => fetch_rest(connection, wanted, &mut download, reservation).await,
        };
        match (fetched.context("cannot store an input")?, download.verified_length(wanted.digest)) {
            (_, Some(length)) => return Ok(length),
            (Ok(()), None) => {
                tracing::warn!(
                    "input {} does not match its hash, and is fetched again",
                    wanted.digest
                );
                download.clear()?;
                cause = "it arrives with the wrong contents".into();
            }
            (Err(CallError::Transient(why) | CallError::Unavailable(why)), None) => {
                (cause, is_outage) = (why, true)
            }
            (Err(CallError::Refused(_, detail)), None) => bail!("cannot fetch an input: {detail}"),
        }
        tokio::time::sleep(backoff.next_delay()).await;
        // A failure does not count while the server answers no syncs either, since that is an
        // outage.
        failures += u32::from(!is_outage || connection.reply_count() > replies);
    }
    bail!("cannot fetch an input: {cause}")
}

/// Appends the missing bytes to `download`. The outer error is the disk's, and the inner one the
/// network's.
async fn fetch_rest(
    connection: &ServerConnection,
    wanted: &Wanted,
    download: &mut Download,
    reservation: &Reservation,
) -> io::Result<Result<(), CallError>> {
    let (file, start, end) = match &wanted.part_of {
        Some((file, range)) => (*file, range.start + download.length(), Some(range.end)),
        None => (wanted.digest, download.length(), None),
    };
    if end.is_some_and(|end| start >= end) {
        return Ok(Ok(()));
    }
    let path = format!("{}/inputs/{file}", wanted.task.map_or("agent".into(), TaskAddress::path));
    let response = match connection.input(&path, start, end).await {
        Ok(response) if response.status() == StatusCode::PARTIAL_CONTENT => response,
        Ok(response) if end.is_none() => download.clear().map(|()| response)?,
        Ok(_) => return Ok(Err(CallError::Transient("a proxy on the way ignores `Range`".into()))),
        Err(error) => return Ok(Err(error)),
    };
    download.append(response, |length| reservation.resize(length)).await
}
