//! Files on their way in. One that is sent under its hash can be broken off, and taken up again.

use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use anyhow::Result;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use idlegrid_api::FileStatus;
use idlegrid_common::{AccountId, Digest, HashingWriter};
use idlegrid_files::Content;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::Blobs;
use crate::api_error::ApiError;
use crate::store::{PARTIAL_LIFE, ROOT};

/// Pieces that may wait for the disk.
const QUEUED_PIECES: usize = 8;
const SWEEPS_IN_A_LIFE: u32 = 28;

/// Writes a body out while more of it arrives. What came before an error is written too.
pub async fn write_stream<W: Write + Send + 'static, E: From<anyhow::Error>>(
    body: impl Stream<Item = Result<Bytes, E>>,
    mut writer: W,
) -> Result<W, E> {
    let (pieces, mut queue) = mpsc::channel::<Bytes>(QUEUED_PIECES);
    let writing = spawn_blocking(move || {
        while let Some(piece) = queue.blocking_recv() {
            writer.write_all(&piece)?;
        }
        anyhow::Ok(writer)
    });
    let reading = async move {
        let mut body = std::pin::pin!(body);
        while let Some(piece) = body.next().await
            && pieces.send(piece?).await.is_ok()
        {}
        Ok::<_, E>(())
    };
    let read = reading.await;
    let writer = writing.await.map_err(anyhow::Error::from)??;
    read.map(|()| writer)
}

/// Opens and locks a partial upload, to append to it. Returns `None` if another request has it locked.
fn open_partial(path: &Path, hashers: &Hashers) -> Result<Option<HashingWriter<File>>> {
    let file = File::options().create(true).read(true).append(true).open(path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        locked => locked?,
    }
    let length = file.metadata()?.len();
    Ok(Some(match hashers.take(path).filter(|hasher| hasher.count() == length) {
        Some(hasher) => HashingWriter::from_parts(file, hasher),
        None => HashingWriter::resume(file)?,
    }))
}

/// The hashes so far of the files that have lately had a piece, so that the next piece does not read them again.
#[derive(Default)]
pub(super) struct Hashers(Mutex<Vec<(PathBuf, blake3::Hasher)>>);

impl Hashers {
    const KEPT: usize = 64;

    fn take(&self, path: &Path) -> Option<blake3::Hasher> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.iter().position(|(own, _)| own == path).map(|at| all.remove(at).1)
    }

    fn put(&self, path: PathBuf, hasher: blake3::Hasher) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.truncate(Self::KEPT - 1);
        all.insert(0, (path, hasher));
    }
}

impl Blobs {
    /// Each account has its own, so that none can finish or spoil another's.
    fn partial(&self, sender: AccountId, digest: Digest) -> PathBuf {
        let name = if sender == ROOT { digest.to_string() } else { format!("{digest}-{sender}") };
        self.folder.join(super::PARTIAL).join(name)
    }

    /// How much has come of a file that an account has yet to finish.
    pub async fn received(&self, sender: AccountId, digest: Digest) -> Result<u64> {
        match tokio::fs::metadata(self.partial(sender, digest)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            metadata => Ok(metadata?.len()),
        }
    }

    pub fn drop_partial(&self, sender: AccountId, digest: Digest) {
        fs::remove_file(self.partial(sender, digest)).ok();
    }

    /// Deletes the beginnings that have lapsed, for as long as it runs.
    pub async fn sweep(self) {
        loop {
            tokio::time::sleep(PARTIAL_LIFE / SWEEPS_IN_A_LIFE).await;
            let folder = self.folder.join(super::PARTIAL);
            if let Ok(Err(error)) = spawn_blocking(move || drop_stale(&folder)).await {
                tracing::warn!("cannot delete broken uploads: {error}");
            }
        }
    }

    /// Adds to the first `offset` bytes of a file of `size`, and stores it once it is whole. It is
    /// durable only when a job names it.
    pub async fn receive(
        &self,
        sender: AccountId,
        digest: Digest,
        (offset, size): (u64, u64),
        body: impl Stream<Item = Result<Bytes, ApiError>>,
    ) -> Result<FileStatus, ApiError> {
        let path = self.partial(sender, digest);
        let opening = spawn_blocking({
            let path = path.clone();
            let hashers = Arc::clone(&self.hashers);
            move || open_partial(&path, &hashers)
        });
        let partial = opening.await.map_err(anyhow::Error::from)??;
        let partial = partial.ok_or(ApiError::Unavailable("another call is sending this file"))?;
        let mut length = partial.length();
        if length != offset {
            return Err(ApiError::Conflict(format!("the server has {length} bytes, not {offset}")));
        }
        let body = body.map(|piece| {
            length += piece.as_ref().map_or(0, |piece| piece.len() as u64);
            let excess = || ApiError::Malformed(format!("the body goes past the size, {size}"));
            piece.and_then(|piece| (length <= size).then_some(piece).ok_or_else(excess))
        });
        let (_lock, hasher) = write_stream(body, partial).await?.into_parts();
        if hasher.count() < size {
            let bytes = hasher.count();
            self.hashers.put(path, hasher);
            return Ok(FileStatus { bytes, stored: false });
        }
        if hasher.finalize() != digest.0 {
            fs::remove_file(&path).map_err(anyhow::Error::from)?;
            let mismatch =
                "the file does not have the hash under which it was sent, and is dropped";
            return Err(ApiError::BadJob(mismatch.into()));
        }
        if let Some(bucket) = self.bucket_for(digest).await {
            // If this fails the file is still whole here, and an empty piece has it sent on again.
            let file = Content::of_file(path.clone(), Some(digest)).map_err(anyhow::Error::from)?;
            bucket.upload(digest, file).await?;
        }
        self.move_in(&path, digest).map_err(anyhow::Error::from)?;
        // The disk gets on with it while the rest of the job arrives. An error would go unheard by a
        // later sync, so it costs the file.
        let flushing = self.flush(self.path(digest));
        let path = self.path(digest);
        tokio::spawn(async move {
            if let Ok(Err(error)) = flushing.await {
                tracing::error!("cannot store the file {digest}: {error}");
                fs::remove_file(path).ok();
            }
        });
        Ok(FileStatus { bytes: hasher.count(), stored: true })
    }
}

pub(super) fn drop_stale(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > PARTIAL_LIFE) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
