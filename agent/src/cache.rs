//! Inputs on disk, by content. Nothing is used without its hash being checked.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, bail};
use idlegrid_common::{Backoff, Digest};
use reqwest::StatusCode;
use tokio::fs::{self, OpenOptions};
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;

use crate::http::{self, CallError};
use crate::uplink::Uplink;

/// Downloads that may fail before the lease is handed back. What they fetched is kept.
const TRIES: u32 = 6;
/// Larger than any input that a server prepares.
const MAX_INPUT_BYTES: u64 = 16 << 30;

pub struct Cache {
    folder: PathBuf,
    /// A lock for each input that is being fetched, so that two devices fetch it once.
    fetching: Mutex<HashMap<Digest, Weak<Mutex<()>>>>,
}

impl Cache {
    pub fn open(folder: &Path) -> Result<Self> {
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(Self { folder: folder.to_owned(), fetching: Mutex::default() })
    }

    /// The path of a sound copy of an input, which is fetched if there is none.
    pub async fn get(&self, uplink: &Uplink, digest: Digest) -> Result<PathBuf> {
        let lock = self.lock_for(digest).await;
        let _mine = lock.lock().await;
        let path = self.folder.join(digest.to_string());
        if is_sound(&path, digest).await? {
            return Ok(path);
        }
        let (partial, mut backoff) = (path.with_extension("part"), Backoff::new(getrandom::u64()?));
        let mut cause = String::new();
        for _ in 0..TRIES {
            match download(uplink, digest, &partial).await.context("cannot store an input")? {
                Ok(()) if is_sound(&partial, digest).await? => {
                    fs::rename(&partial, &path).await?;
                    return Ok(path);
                }
                Ok(()) => cause = "it arrives with the wrong contents".into(),
                Err(CallError::Passing(passing)) => cause = passing,
                Err(CallError::Refused(_, detail)) => bail!("cannot fetch an input: {detail}"),
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
        bail!("cannot fetch an input: {cause}")
    }

    async fn lock_for(&self, digest: Digest) -> Arc<Mutex<()>> {
        let mut fetching = self.fetching.lock().await;
        fetching.retain(|_, lock| lock.strong_count() > 0);
        let lock = fetching.get(&digest).and_then(Weak::upgrade).unwrap_or_default();
        fetching.insert(digest, Arc::downgrade(&lock));
        lock
    }
}

/// Whether a file is there with the right contents. A wrong one is deleted.
async fn is_sound(path: &Path, digest: Digest) -> Result<bool> {
    let file = match fs::File::open(path).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        file => file?.into_std().await,
    };
    let hash = tokio::task::spawn_blocking(|| {
        blake3::Hasher::new().update_reader(file).map(|hasher| hasher.finalize())
    })
    .await??;
    if hash != digest.0 {
        tracing::warn!("input {digest} does not match its hash, and is fetched again");
        fs::remove_file(path).await?;
    }
    Ok(hash == digest.0)
}

/// Appends what `partial` lacks. The outer error is the disk's, and the inner one the network's.
async fn download(
    uplink: &Uplink,
    digest: Digest,
    partial: &Path,
) -> io::Result<Result<(), CallError>> {
    let mut file = OpenOptions::new().create(true).append(true).open(partial).await?;
    let mut length = file.metadata().await?.len();
    let mut response = match uplink.input(digest, length).await {
        Ok(response) => response,
        Err(error) => return Ok(Err(error)),
    };
    if response.status() != StatusCode::PARTIAL_CONTENT {
        (file, length) = (fs::File::create(partial).await?, 0);
    }
    let ended = loop {
        match http::next_piece(&mut response).await {
            Ok(Some(piece)) if length <= MAX_INPUT_BYTES => {
                file.write_all(piece.as_ref()).await?;
                length += piece.as_ref().len() as u64;
            }
            end => break end.map(drop),
        }
    };
    file.flush().await?;
    Ok(ended)
}
