//! Saving a job's result. It is checked against its hash, and a broken download is taken up again,
//! even by a later run of the program.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use idlegrid_api::{Frame, Page};
use idlegrid_client::download::Download;
use idlegrid_client::http::{self, CallError};
use idlegrid_common::{Digest, JobId};
use indicatif::ProgressBar;
use reqwest::StatusCode;
use reqwest::header::{ETAG, RANGE};

use super::{Client, REPLY_TIME, patiently};
use crate::job::output::Output;
use crate::terminal::progress::transfer_bar;

enum Fetched {
    Whole(PathBuf),
    More,
}

impl Client {
    /// The file appears only once it is whole.
    pub async fn download(&self, id: JobId, output: &Output) -> Result<()> {
        self.save(id, None, output).await
    }

    /// Returns false if the frame has been withdrawn, to be made again.
    pub async fn download_frame(&self, id: JobId, number: u32, output: &Output) -> Result<bool> {
        self.save(id, Some(number), output).await.map(|()| true).or_else(|error| {
            match error.downcast_ref() {
                Some(CallError::Refused(StatusCode::CONFLICT, _)) => Ok(false),
                _ => Err(error),
            }
        })
    }

    /// The frames that have ended, from this number on.
    pub async fn frames(&self, id: JobId, first: u32) -> Result<Vec<Frame>> {
        let mut frames = Vec::new();
        let mut cursor = Some(u64::from(first));
        while let Some(from) = cursor {
            let rest = format!("/frames?cursor={from}&limit=1000");
            let page: Page<Frame> =
                patiently(|| http::call(self.get_of_job(id, &rest).timeout(REPLY_TIME))).await?;
            frames.extend(page.items);
            cursor = page.next.filter(|&next| next > from);
        }
        Ok(frames)
    }

    async fn save(&self, id: JobId, frame: Option<u32>, output: &Output) -> Result<()> {
        let unwritable = || format!("cannot write {}", output.path.display());
        loop {
            // Each try that gets further starts the patience afresh.
            if let Fetched::Whole(draft) =
                patiently(|| self.fetch(id, frame, output)).await?.with_context(unwritable)?
            {
                return std::fs::rename(draft, &output.path).with_context(unwritable);
            }
        }
    }

    /// The inner error is the disk's.
    async fn fetch(
        &self,
        id: JobId,
        frame: Option<u32>,
        output: &Output,
    ) -> Result<io::Result<Fetched>, CallError> {
        let call = || {
            self.get_of_job(id, "/result")
                .query(&[("format", output.format)])
                .query(&[("frame", frame)])
        };
        let mut response = http::send(call()).await?;
        let tag = response.headers().get(ETAG).and_then(|tag| tag.to_str().ok());
        let digest = tag
            .and_then(|tag| Digest::try_from(tag.trim_start_matches("W/").replace('"', "")).ok());
        let draft = output
            .draft(&digest.map_or(format!("job-{id}"), |digest| digest.to_string()[..16].into()));
        let mut download = match Download::open(&draft).await {
            Ok(download) => download,
            Err(error) => return Ok(Err(error)),
        };
        let size = response.content_length();
        if digest.is_some() && download.length() > 0 {
            response =
                http::send(call().header(RANGE, format!("bytes={}-", download.length()))).await?;
        }
        let before = download.length();
        let is_rest = response.status() == StatusCode::PARTIAL_CONTENT;
        let fetching = async {
            if !is_rest {
                download.clear()?;
            }
            // Frames are fetched under the job's own bar.
            let bar = match frame {
                Some(_) => ProgressBar::hidden(),
                None => transfer_bar(&output.path.to_string_lossy(), size.unwrap_or(0))
                    .map_err(io::Error::other)?,
            };
            download
                .append(response, |length| {
                    bar.set_position(length);
                    std::future::ready(Ok(()))
                })
                .await
        };
        match fetching.await {
            Err(error) => Ok(Err(error)),
            Ok(Err(_)) if digest.is_some() && download.length() > before => Ok(Ok(Fetched::More)),
            Ok(Err(broken)) => Err(broken),
            Ok(Ok(())) if digest.is_none_or(|digest| download.checked(digest).is_some()) => {
                Ok(Ok(Fetched::Whole(draft)))
            }
            // What was there before may be at fault.
            Ok(Ok(())) if is_rest => Ok(download.clear().map(|()| Fetched::More)),
            Ok(Ok(())) => {
                std::fs::remove_file(draft).ok();
                let damaged = "the result arrives damaged, from the server's disk or on the way";
                Err(CallError::Refused(StatusCode::BAD_GATEWAY, damaged.into()))
            }
        }
    }
}
