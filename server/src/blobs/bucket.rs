//! Blobs in S3.
//!
//! S3 cannot fence a deletion, and a server that froze may send one at any later time. So before a blob is
//! deleted, its key is recorded in the database as spent, until S3 has answered. If no answer comes, the key
//! stays spent, and the blob gets a new key if it is stored again.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use idlegrid_common::Digest;
use idlegrid_files::Content;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::path::Path as Key;
use object_store::{
    ClientConfigKey, GetOptions, GetResult, ObjectStore, ObjectStoreExt, RetryConfig,
    WriteMultipart,
};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use url::Url;

/// A larger file is uploaded in parts of this size, or in larger parts if there would be more than S3
/// allows.
const PART_BYTES: u64 = 16 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
/// Retries are few, because callers have their own.
const RETRIES: usize = 2;
const RETRY_TIME: Duration = Duration::from_secs(10);
/// The client's read timeout also runs while it sends, so uploads have their own timeout instead: a minute,
/// plus the time that their bytes take at this rate.
const SLOWEST_BYTES_A_SECOND: u64 = 16 << 10;

pub struct Bucket {
    /// `s3://BUCKET/PREFIX`.
    pub name: String,
    prefix: Key,
    client: AmazonS3,
    /// A client that never retries, since a first deletion might arrive after its retry has been answered.
    deleter: AmazonS3,
    /// A client with a read timeout so long that it never applies.
    uploader: AmazonS3,
    /// How many spent keys each blob has, if it has any.
    spent: RwLock<HashMap<Digest, u64>>,
}

impl Bucket {
    /// Sets up the clients, and sends no request. Credentials come from the environment variables that AWS's
    /// own tools read.
    pub fn new(url: &Url) -> Result<Self> {
        let bucket = url.host_str().context("an S3 URL looks like s3://BUCKET/PREFIX")?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "give the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and not in the URL"
        );
        let prefix = Key::from_url_path(url.path())?;
        // The overall timeout is long, because a download lasts as long as its reader takes.
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_disable_bulk_delete(true)
            .with_config(Setting::Client(ClientConfigKey::Timeout), "1day");
        let mut has_role = false;
        for (name, value) in url.query_pairs() {
            match (&*name, &*value) {
                ("endpoint", _) => builder = builder.with_endpoint(value),
                ("region", _) => builder = builder.with_region(value),
                ("credentials", "role") => has_role = true,
                _ => Err(anyhow!("{name:?} is not one of endpoint, region and credentials=role"))?,
            }
        }
        // With no key the client would ask a cloud's metadata address, which fails obscurely outside a
        // cloud.
        ensure!(
            has_role || builder.get_config_value(&Setting::AccessKeyId).is_some(),
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or add ?credentials=role to use the machine's role"
        );
        let endpoints = [Setting::Endpoint, Setting::S3Endpoint];
        let mut endpoints = endpoints.iter().filter_map(|key| builder.get_config_value(key));
        let is_plain = endpoints.any(|endpoint| endpoint.starts_with("http:"));
        let build = |max_retries, retry_timeout, silence| {
            let retry = RetryConfig { max_retries, retry_timeout, ..RetryConfig::default() };
            let builder = builder.clone().with_allow_http(is_plain).with_retry(retry);
            builder.with_config(Setting::Client(ClientConfigKey::ReadTimeout), silence).build()
        };
        Ok(Self {
            name: format!("s3://{bucket}/{prefix}"),
            client: build(RETRIES, RETRY_TIME, "60s")?,
            deleter: build(0, RETRY_TIME, "60s")?,
            uploader: build(RETRIES, Duration::from_secs(24 * 3600), "1day")?,
            prefix,
            spent: RwLock::default(),
        })
    }

    /// Fails unless the bucket exists and the credentials may list it.
    pub async fn probe(&self) -> Result<()> {
        Ok(self.client.list_with_delimiter(Some(&self.prefix)).await.map(drop)?)
    }

    pub fn spent_keys(&self, digest: Digest) -> u64 {
        self.spent.read().unwrap_or_else(PoisonError::into_inner).get(&digest).copied().unwrap_or(0)
    }

    pub fn change_spent_keys(&self, change: impl FnOnce(&mut HashMap<Digest, u64>)) {
        change(&mut self.spent.write().unwrap_or_else(PoisonError::into_inner));
    }

    /// A blob's current key. It ends in the number of spent keys, if there are any.
    pub fn key(&self, digest: Digest) -> Key {
        let name = match self.spent_keys(digest) {
            0 => digest.to_string(),
            spent => format!("{digest}.{spent}"),
        };
        self.prefix.clone().join(&name[..2]).join(&*name)
    }

    /// Uploads a blob, and returns once it is durable.
    pub async fn upload(&self, digest: Digest, content: Content) -> Result<()> {
        let limit = Duration::from_secs(60 + content.length / SLOWEST_BYTES_A_SECOND);
        timeout(limit, self.send(digest, content))
            .await
            .context("an upload to the bucket has stalled")?
    }

    async fn send(&self, digest: Digest, content: Content) -> Result<()> {
        let key = self.key(digest);
        if content.length <= PART_BYTES {
            let bytes = spawn_blocking(move || content.bytes()).await??;
            return Ok(self.uploader.put(&key, bytes.into()).await.map(drop)?);
        }
        let size = PART_BYTES.max(content.length.div_ceil(MAX_PARTS));
        let upload = self.uploader.put_multipart(&key).await?;
        let mut parts = WriteMultipart::new_with_chunk_size(upload, size as usize);
        let sending = async {
            for start in (0..content.length).step_by(size as usize) {
                let content = content.clone();
                let read = move || {
                    let mut part = vec![0; size.min(content.length - start) as usize];
                    content.open(start)?.read_exact(&mut part).map(|()| part)
                };
                parts.wait_for_capacity(PARTS_AT_ONCE).await?;
                parts.put(spawn_blocking(read).await??.into());
            }
            anyhow::Ok(())
        };
        match sending.await {
            Ok(()) => Ok(parts.finish().await.map(drop)?),
            Err(error) => {
                // S3 charges for parts that are left behind.
                parts.abort().await.ok();
                Err(error)
            }
        }
    }

    /// A blob's size, or `None` if it is missing.
    pub async fn size(&self, digest: Digest) -> Result<Option<u64>> {
        Ok(super::if_found(self.client.head(&self.key(digest)).await)?
            .map(|metadata| metadata.size))
    }

    /// Streams an object, or a non-empty `range` of it. Returns `None` if it is missing.
    pub async fn read(
        &self,
        key: &Key,
        range: Option<Range<u64>>,
    ) -> Result<Option<BoxStream<'static, Result<Bytes>>>> {
        let found = self.client.get_opts(key, GetOptions::new().with_range(range)).await;
        let download = |found: GetResult| Download {
            client: self.client.clone(),
            key: key.clone(),
            rest: found.range.clone(),
            pieces: found.into_stream(),
            breaks: 0,
        };
        Ok(super::if_found(found)?
            .map(|found| stream::try_unfold(download(found), Download::next).boxed()))
    }

    /// The client and the key for a file that is not a blob.
    pub fn file(&self, name: &str) -> (&dyn ObjectStore, Key) {
        (&self.client, self.prefix.clone().join(name))
    }

    pub async fn delete(&self, key: &Key) -> Result<()> {
        super::if_found(self.deleter.delete(key).await).map(drop)
    }

    pub fn list(&self) -> BoxStream<'static, object_store::Result<object_store::ObjectMeta>> {
        self.client.list(Some(&self.prefix))
    }
}

/// A download that resumes if its connection breaks.
struct Download {
    client: AmazonS3,
    key: Key,
    rest: Range<u64>,
    pieces: BoxStream<'static, object_store::Result<Bytes>>,
    /// How many times it has broken since it last received any bytes.
    breaks: usize,
}

impl Download {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>> {
        while !self.rest.is_empty() {
            match self.pieces.next().await {
                Some(Ok(piece)) => {
                    self.rest.start += piece.len() as u64;
                    return Ok(Some((piece, Self { breaks: 0, ..self })));
                }
                Some(Err(error)) if self.breaks >= RETRIES => return Err(error.into()),
                None if self.breaks >= RETRIES => return Err(anyhow!("{} ends early", self.key)),
                _ => {
                    let options = GetOptions::new().with_range(Some(self.rest.clone()));
                    self.pieces = self.client.get_opts(&self.key, options).await?.into_stream();
                    self.breaks += 1;
                }
            }
        }
        Ok(None)
    }
}
