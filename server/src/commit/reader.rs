//! Reads stored results back.

use anyhow::Result;
use bytes::Bytes;
use idlegrid_common::Digest;

use crate::blobs::Blobs;
use crate::store::StoredResult;

/// The attempts of one call are consecutive and share a blob, so the reader keeps the last blob that it fetched.
pub struct ResultReader<'a> {
    blobs: &'a Blobs,
    last: Option<(Digest, Bytes)>,
}

impl<'a> ResultReader<'a> {
    pub fn new(blobs: &'a Blobs) -> Self {
        Self { blobs, last: None }
    }

    /// The `length` bytes of a result; `None` if its blob is missing or damaged.
    pub async fn read(&mut self, result: StoredResult, length: usize) -> Result<Option<Bytes>> {
        let (digest, start) = match result {
            StoredResult::Inline(result) => return Ok(Some(result)),
            StoredResult::Blob(digest, start) => (digest, start as usize),
        };
        if self.last.as_ref().is_none_or(|(last, _)| *last != digest) {
            self.last = self.blobs.get(digest).await?.map(|blob| (digest, blob));
        }
        let Some((_, blob)) = &self.last else { return Ok(None) };
        Ok(blob.get(start..start + length).map(|result| blob.slice_ref(result)))
    }
}
