//! A file that a download is added to, for the agent and for the command-line client.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use idlegrid_common::Digest;
use reqwest::Response;
use tokio::task::spawn_blocking;

use crate::http::{self, CallError};
use crate::throttle::Throttle;

/// How much is gathered before it is written.
const BATCH_BYTES: usize = 1 << 20;

/// What has come of a file so far, with its hash.
pub struct Download {
    file: Arc<File>,
    hasher: blake3::Hasher,
    /// The rate limit that it keeps to, if any.
    pub throttle: Option<Throttle>,
}

impl Download {
    /// Starts a file, or takes up the one that is there.
    pub async fn open(path: &Path) -> io::Result<Self> {
        let file =
            File::options().create(true).truncate(false).read(true).write(true).open(path)?;
        let read = move || {
            let mut hasher = blake3::Hasher::new();
            hasher.update_reader(&file)?;
            Ok(Self { file: Arc::new(file), hasher, throttle: None })
        };
        spawn_blocking(read).await?
    }

    /// How many bytes it has.
    pub fn length(&self) -> u64 {
        self.hasher.count()
    }

    /// Its length, if it has this hash.
    pub fn checked(&self, digest: Digest) -> Option<u64> {
        (self.hasher.finalize() == digest.0).then(|| self.length())
    }

    /// Starts it afresh.
    pub fn clear(&mut self) -> io::Result<()> {
        self.hasher.reset();
        self.file.set_len(0)?;
        io::Seek::rewind(&mut self.file)
    }

    /// Adds a reply's body, or what comes of it. `make_room` is told each length before the file
    /// has it. The outer error is the disk's, and the inner one the network's.
    pub async fn append<F: Future<Output = io::Result<()>>>(
        &mut self,
        mut response: Response,
        make_room: impl Fn(u64) -> F,
    ) -> io::Result<Result<(), CallError>> {
        loop {
            let mut batch = Vec::new();
            let mut bytes = 0;
            let mut end = None;
            while bytes < BATCH_BYTES && end.is_none() {
                match http::next_piece(&mut response).await {
                    Ok(Some(piece)) => {
                        if let Some(throttle) = &self.throttle {
                            throttle.pass(piece.as_ref().len()).await;
                        }
                        bytes += piece.as_ref().len();
                        batch.push(piece);
                    }
                    ended => end = Some(ended.map(drop)),
                }
            }
            make_room(self.length() + bytes as u64).await?;
            let mut file = Arc::clone(&self.file);
            let mut hasher = self.hasher.clone();
            let write = move || {
                for piece in batch {
                    file.write_all(piece.as_ref())?;
                    hasher.update(piece.as_ref());
                }
                io::Result::Ok(hasher)
            };
            self.hasher = spawn_blocking(write).await??;
            if let Some(end) = end {
                return Ok(end);
            }
        }
    }
}
