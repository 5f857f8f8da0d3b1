//! Receives uploads. A file that is sent under its digest can be interrupted and resumed.

use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use anyhow::Result;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use idlegrid_api::FileStatus;
use idlegrid_common::{AccountId, Digest, HashingWriter, HostId};
use idlegrid_files::Content;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::Blobs;
use crate::api_error::ApiError;
use crate::store::{PARTIAL_LIFE, ROOT};

/// How many pieces of a body may wait in memory for the disk.
const QUEUED_PIECES: usize = 8;
/// How many times expired partial uploads are looked for in each [`PARTIAL_LIFE`].
const SWEEPS_IN_A_LIFE: u32 = 28;

/// Writes a stream to `writer` on a blocking thread, while more of it arrives. If the stream fails, all that
/// came before the error is still written.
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

/// The hash states of recent partial uploads, so that resuming one does not read its file again.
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

/// Who sends a file.
#[derive(Clone, Copy)]
pub enum Sender {
    Account(AccountId),
    Host(HostId),
}

impl Blobs {
    /// The path of a partial upload. Each sender has its own, so that none can finish or corrupt another's.
    fn partial(&self, sender: Sender, digest: Digest) -> PathBuf {
        let name = match sender {
            Sender::Account(ROOT) => digest.to_string(),
            Sender::Account(account) => format!("{digest}-{account}"),
            Sender::Host(host) => format!("{digest}-host-{host}"),
        };
        self.folder.join(super::PARTIAL).join(name)
    }

    /// How many bytes have arrived of a sender's partial upload.
    pub async fn received(&self, sender: Sender, digest: Digest) -> Result<u64> {
        match tokio::fs::metadata(self.partial(sender, digest)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            metadata => Ok(metadata?.len()),
        }
    }

    /// Deletes a sender's partial upload, if there is one.
    pub fn drop_partial(&self, sender: Sender, digest: Digest) {
        fs::remove_file(self.partial(sender, digest)).ok();
    }

    /// Deletes expired partial uploads at intervals. It never returns.
    pub async fn sweep(self) {
        loop {
            tokio::time::sleep(PARTIAL_LIFE / SWEEPS_IN_A_LIFE).await;
            let folder = self.folder.join(super::PARTIAL);
            if let Ok(Err(error)) = spawn_blocking(move || drop_stale(&folder)).await {
                tracing::warn!("cannot delete broken uploads: {error}");
            }
        }
    }

    /// Appends `body` to an upload that has `offset` of its `size` bytes, and stores the blob once it is
    /// whole. The blob is sure to be durable only after [`keep`](Self::keep), when a job that uses it is
    /// submitted.
    pub async fn receive(
        &self,
        sender: Sender,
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
            // If this fails, the whole file is still here, and a request with an empty body retries the
            // upload.
            let file = Content::of_file(path.clone(), Some(digest)).map_err(anyhow::Error::from)?;
            bucket.upload(digest, file).await?;
        }
        self.move_in(&path, digest).map_err(anyhow::Error::from)?;
        // Sync in the background while the job's other files arrive. A later sync would not report this
        // one's error, so delete the file if it fails.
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

/// Deletes the files in a folder that have not changed for [`PARTIAL_LIFE`].
pub(super) fn drop_stale(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > PARTIAL_LIFE) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
