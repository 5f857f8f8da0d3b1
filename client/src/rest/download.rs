//! Saves a file of a job, and checks it against its hash. An interrupted download is resumed, even by a
//! later run of the program.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use idlegrid_api::Format;
use idlegrid_common::{Digest, JobId};
use reqwest::header::{ETAG, RANGE};
use reqwest::{RequestBuilder, StatusCode};

use super::Client;
use crate::download::Download;
use crate::http::{self, CallError};

/// The hidden file beside `path` that a download is written to until it is complete. `tag` identifies the
/// contents, so that only a download of the same result resumes it.
pub fn partial_path(path: &Path, tag: &str) -> PathBuf {
    let name = Digest::of(path.file_name().unwrap_or_default().as_encoded_bytes());
    path.with_file_name(format!(".idlegrid-{:.8}-{tag}.part", name.to_string()))
}

/// A file of a job, and where to save it.
pub(super) struct JobDownload<'a> {
    pub client: &'a Client,
    pub id: JobId,
    pub part: Part<'a>,
    pub path: &'a Path,
}

/// Which file of a job.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    Result(Format),
    /// The partial result that has this key.
    Partial(&'a str, Format),
    /// The frame of an animation that has this number.
    Frame(u32, Format),
    /// The zip of the files that it was made from.
    Inputs,
    /// The output of the task that has this number.
    Task(u64),
}

enum Fetched {
    /// The whole result is in this partial file.
    Complete(PathBuf),
    /// Another request should be made at once.
    Incomplete,
}

impl<'a> JobDownload<'a> {
    pub fn save(self) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let unwritable = || format!("cannot write {}", self.path.display());
            // A request that makes progress counts as a success, and so resets the limit on retries.
            loop {
                let fetched = self.client.retry(|| self.fetch()).await?;
                if let Fetched::Complete(partial) = fetched.with_context(unwritable)? {
                    return std::fs::rename(partial, self.path).with_context(unwritable);
                }
            }
        })
    }

    fn request(&self) -> RequestBuilder {
        let suffix = match self.part {
            Part::Result(format) => format!("/result?format={format}"),
            Part::Partial(key, format) => format!("/result?format={format}&partial={key}"),
            Part::Frame(number, format) => format!("/result?format={format}&frame={number}"),
            Part::Inputs => "/inputs/download".into(),
            Part::Task(number) => format!("/tasks/{number}/output"),
        };
        self.client.job_request(self.id, &suffix)
    }

    /// Downloads what the partial file lacks. The outer error is the network's, and the inner the disk's.
    async fn fetch(&self) -> Result<io::Result<Fetched>, CallError> {
        let mut response = http::send(self.request()).await?;
        // The ETag is the result's hash, unless a proxy has replaced it.
        let etag = response.headers().get(ETAG).and_then(|tag| tag.to_str().ok());
        let digest = etag
            .and_then(|tag| Digest::try_from(tag.trim_start_matches("W/").replace('"', "")).ok());
        let tag = match digest {
            Some(digest) => digest.to_string()[..16].to_owned(),
            None => format!("job-{}", self.id),
        };
        let partial = partial_path(self.path, &tag);
        let mut download = match Download::open(&partial).await {
            Ok(download) => download,
            Err(error) => return Ok(Err(error)),
        };
        let total_bytes = response.content_length().unwrap_or(0);
        let length_before = download.length();
        if digest.is_some() && length_before > 0 {
            let range = format!("bytes={length_before}-");
            response = http::send(self.request().header(RANGE, range)).await?;
        }
        let is_resumed = response.status() == StatusCode::PARTIAL_CONTENT;
        let appending = async {
            if !is_resumed {
                download.clear()?;
            }
            // Frames and tasks are fetched while the job's own progress is shown, so they report none.
            let on_progress = (!matches!(self.part, Part::Frame(..) | Part::Task(_))).then(|| {
                self.client.observer.transfer_started(&self.path.to_string_lossy(), total_bytes)
            });
            let report = |length| {
                if let Some(on_progress) = &on_progress {
                    on_progress(length);
                }
                std::future::ready(Ok(()))
            };
            download.append(response, report).await
        };
        match appending.await {
            Err(disk_error) => Ok(Err(disk_error)),
            Ok(Err(_)) if digest.is_some() && download.length() > length_before => {
                Ok(Ok(Fetched::Incomplete))
            }
            Ok(Err(network_error)) => Err(network_error),
            Ok(Ok(()))
                if digest.is_none_or(|digest| download.verified_length(digest).is_some()) =>
            {
                Ok(Ok(Fetched::Complete(partial)))
            }
            // The hash is wrong, perhaps because of the bytes that were resumed from. Start again.
            Ok(Ok(())) if is_resumed => Ok(download.clear().map(|()| Fetched::Incomplete)),
            Ok(Ok(())) => {
                std::fs::remove_file(partial).ok();
                let damaged = "the result arrives damaged, from the server's disk or on the way";
                Err(CallError::Refused(StatusCode::BAD_GATEWAY, damaged.into()))
            }
        }
    }
}
