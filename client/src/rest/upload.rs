//! Submitting a job. Large files go ahead under their hashes, so that a broken line loses nothing and
//! a file that the server has is not sent again.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream;
use idlegrid_api::spec::JobSpec;
use idlegrid_api::{FileStatus, JobStatus};
use idlegrid_client::http::{self, CallError};
use idlegrid_common::Digest;
use idlegrid_files::{Content, Upload};
use indicatif::ProgressBar;
use reqwest::multipart::{Form, Part};
use reqwest::{Body, Method, StatusCode};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::{Client, explain, patiently};
use crate::terminal::progress::transfer_bar;

/// Smaller files go with the submission itself.
pub const LARGE_BYTES: u64 = 4 << 20;
/// Each name takes room in one field of the form.
const MAX_SENT_AHEAD: usize = 40;
/// Its key makes sure that a submission whose reply was lost does not become two jobs.
const SUBMIT_TRIES: u32 = 3;
const READ_BYTES: u64 = 512 << 10;
/// A file goes in requests of this size, which is halved for as long as a proxy refuses it.
const LARGEST_PIECE: u64 = 16 << 20;
const SMALLEST_PIECE: u64 = 128 << 10;
/// A line that has gone dead gives no error of its own.
const STALL: Duration = Duration::from_secs(90);

impl Client {
    pub async fn submit(&self, spec: &JobSpec, upload: &Upload) -> Result<JobStatus> {
        let large = largest_files(upload, LARGE_BYTES);
        let mut stored = BTreeMap::new();
        if !large.is_empty() {
            // Unlike the uploads, this fails at once if the address or the token is wrong.
            self.try_token().await?;
            stored = self.send_ahead(&large).await?;
        }
        let key = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        let mut tries = 1..SUBMIT_TRIES;
        loop {
            let mut form =
                Form::new().percent_encode_noop().text("spec", serde_json::to_string(spec)?);
            if !stored.is_empty() {
                form = form.text("stored", serde_json::to_string(&stored)?);
            }
            for (name, file) in upload.files().filter(|(name, _)| !stored.contains_key(name)) {
                let part = Part::stream_with_length(
                    body(file, 0..file.length, ProgressBar::hidden()),
                    file.length,
                );
                form = form.part("file", part.file_name(name.to_owned()));
            }
            let call = self.endpoint.request(Method::POST, "jobs").header("Idempotency-Key", &key);
            let submitted = http::call(call.multipart(form)).await;
            // A proxy that refuses a large request may hang up on it, and its reason is then lost.
            if let Err(CallError::Passing(_) | CallError::Refused(StatusCode::PAYLOAD_TOO_LARGE, _)) =
                submitted
                && let more = largest_files(upload, SMALLEST_PIECE / 2)
                && more.len() > stored.len()
            {
                self.try_token().await?;
                stored = self.send_ahead(&more).await?;
                continue;
            }
            if let Err(CallError::Passing(_)) = submitted {
                // A server that refuses the token hangs up on the upload, and its reason is lost.
                self.try_token().await?;
                if let Some(number) = tries.next() {
                    tokio::time::sleep(Duration::from_secs(number.into())).await;
                    continue;
                }
            }
            return submitted.inspect(|job| self.remember(job)).map_err(explain);
        }
    }

    async fn send_ahead<'a>(
        &self,
        files: &[(&'a str, &Content)],
    ) -> Result<BTreeMap<&'a str, Digest>> {
        let hash = async |&(name, file): &(&'a str, &Content)| {
            let file = file.clone();
            anyhow::Ok((name, spawn_blocking(move || file.digest()).await??))
        };
        let digests = try_join_all(files.iter().map(hash)).await?;
        let piece = AtomicU64::new(LARGEST_PIECE);
        for (&(name, file), &(_, digest)) in files.iter().zip(&digests) {
            let bar = transfer_bar(name, file.length)?;
            // Each try that gets further starts the patience afresh.
            while !patiently(|| self.send_rest(file, digest, &piece, &bar)).await? {}
        }
        Ok(digests.into_iter().collect())
    }

    /// Sends what the server lacks, `piece` bytes at a time. Returns whether the file is now stored, or an error
    /// if trying again at once would not help.
    async fn send_rest(
        &self,
        file: &Content,
        digest: Digest,
        piece: &AtomicU64,
        bar: &ProgressBar,
    ) -> Result<bool, CallError> {
        let path = format!("files/{digest}");
        // The server reads a whole file to check it.
        let ask = || {
            http::call::<FileStatus>(self.endpoint.request(Method::GET, &path).timeout(10 * STALL))
        };
        let mut before = ask().await?;
        let error = loop {
            if before.stored {
                return Ok(true);
            }
            let range = before.bytes..file.length.min(before.bytes + piece.load(Relaxed));
            match self.send_piece(&path, file, range.clone(), bar).await {
                Ok(after) if after.stored || (after.bytes == range.end && !range.is_empty()) => {
                    before = after
                }
                Ok(_) => {
                    return Err(CallError::Refused(
                        StatusCode::CONFLICT,
                        "a file shrank while it was sent".into(),
                    ));
                }
                Err(CallError::Refused(StatusCode::CONFLICT, cause)) => {
                    break CallError::Passing(cause);
                }
                Err(
                    error @ (CallError::Passing(_)
                    | CallError::Refused(StatusCode::PAYLOAD_TOO_LARGE, _)),
                ) => break error,
                Err(refused) => return Err(refused),
            }
        };
        let after = ask().await?;
        if after.stored || after.bytes > before.bytes {
            return Ok(after.stored);
        }
        // A server that refuses a file hangs up on it, and its reason may be lost. An empty piece hears it.
        let query = [("size", file.length), ("offset", after.bytes)];
        http::send(self.request(Method::PUT, &path).query(&query)).await?;
        // The server would take it, so something in between does not.
        let halve = |bytes| (bytes > SMALLEST_PIECE).then_some(bytes / 2);
        piece.fetch_update(Relaxed, Relaxed, halve).map(|_| false).map_err(|_| error)
    }

    async fn send_piece(
        &self,
        path: &str,
        file: &Content,
        range: Range<u64>,
        bar: &ProgressBar,
    ) -> Result<FileStatus, CallError> {
        bar.set_position(range.start);
        let call = (self.endpoint.request(Method::PUT, path))
            .query(&[("size", file.length), ("offset", range.start)])
            .header(reqwest::header::CONTENT_LENGTH, range.end.saturating_sub(range.start))
            .body(body(file, range, bar.clone()));
        let stalled = async {
            let mut position = None;
            while position.replace(bar.position()) != Some(bar.position()) {
                tokio::time::sleep(STALL).await;
            }
        };
        tokio::select! {
            sent = http::call(call) => sent,
            () = stalled => Err(CallError::Passing("the upload has stalled".into())),
        }
    }
}

/// Those of over so many bytes, as far as there is room to name them.
fn largest_files(upload: &Upload, bytes: u64) -> Vec<(&str, &Content)> {
    let mut files: Vec<_> = upload.files().filter(|(_, file)| file.length > bytes).collect();
    files.sort_by_key(|(_, file)| std::cmp::Reverse(file.length));
    files.truncate(MAX_SENT_AHEAD);
    files
}

/// Part of a file, read a little ahead of the line, and not before it is first asked for.
fn body(file: &Content, range: Range<u64>, bar: ProgressBar) -> Body {
    let file = file.clone();
    let begin = async move {
        let (pieces, mut queue) = mpsc::channel(4);
        spawn_blocking(move || {
            let read_all = || {
                let mut source =
                    file.open(range.start)?.take(range.end.saturating_sub(range.start));
                loop {
                    let mut piece = Vec::with_capacity(READ_BYTES.min(source.limit()) as usize);
                    bar.inc((&mut source).take(READ_BYTES).read_to_end(&mut piece)? as u64);
                    if piece.is_empty() || pieces.blocking_send(Ok(Bytes::from(piece))).is_err() {
                        return io::Result::Ok(());
                    }
                }
            };
            read_all().or_else(|error| pieces.blocking_send(Err(error))).ok();
        });
        stream::poll_fn(move |context| queue.poll_recv(context))
    };
    Body::wrap_stream(futures_util::FutureExt::flatten_stream(begin))
}
