//! Writes a resumable download to a file, and hashes it on the way.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use idlegrid_common::{Digest, HashingWriter};
use reqwest::Response;
use tokio::task::spawn_blocking;

use crate::http::{self, CallError};
use crate::throttle::Throttle;

/// How much is buffered before it is written to the file.
const BATCH_BYTES: usize = 1 << 20;

/// A partly downloaded file, and the hash of what it holds so far.
pub struct Download {
    file: Arc<File>,
    hasher: blake3::Hasher,
    /// Limits the download's rate.
    pub throttle: Option<Throttle>,
}

impl Download {
    /// Creates the file, or hashes the existing one so that the download can be resumed.
    pub async fn open(path: &Path) -> io::Result<Self> {
        let file =
            File::options().create(true).truncate(false).read(true).write(true).open(path)?;
        let read = move || {
            let (file, hasher) = HashingWriter::resume(file)?.into_parts();
            Ok(Self { file: Arc::new(file), hasher, throttle: None })
        };
        spawn_blocking(read).await?
    }

    /// How many bytes the file holds.
    pub fn length(&self) -> u64 {
        self.hasher.count()
    }

    /// The file's length, if its hash is `digest`.
    pub fn verified_length(&self, digest: Digest) -> Option<u64> {
        (self.hasher.finalize() == digest.0).then(|| self.length())
    }

    /// Empties the file.
    pub fn clear(&mut self) -> io::Result<()> {
        self.hasher.reset();
        self.file.set_len(0)?;
        io::Seek::rewind(&mut self.file)
    }

    /// Appends as much of a response's body as arrives. Before each write, `before_write` is called with
    /// the length that the file will have. The outer error is the disk's, and the inner the network's.
    pub async fn append<F: Future<Output = io::Result<()>>>(
        &mut self,
        mut response: Response,
        before_write: impl Fn(u64) -> F,
    ) -> io::Result<Result<(), CallError>> {
        loop {
            let mut batch = Vec::new();
            let mut bytes = 0;
            let mut end = None;
            while bytes < BATCH_BYTES && end.is_none() {
                match http::next_piece(&mut response).await {
                    Ok(Some(piece)) => {
                        if let Some(throttle) = &self.throttle {
                            throttle.acquire(piece.as_ref().len()).await;
                        }
                        bytes += piece.as_ref().len();
                        batch.push(piece);
                    }
                    ended => end = Some(ended.map(drop)),
                }
            }
            before_write(self.length() + bytes as u64).await?;
            let mut writer = HashingWriter::from_parts(Arc::clone(&self.file), self.hasher.clone());
            let write = move || {
                for piece in batch {
                    writer.write_all(piece.as_ref())?;
                }
                io::Result::Ok(writer.into_parts().1)
            };
            self.hasher = spawn_blocking(write).await??;
            if let Some(end) = end {
                return Ok(end);
            }
        }
    }
}
