//! The content-addressed file store, for uploads, kernel inputs, large results and outputs. Blobs are kept
//! in a folder, or in an S3 bucket with a folder as its cache.

mod bucket;
mod gc;
mod incoming;
mod inventory;
mod reading;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use idlegrid_common::Digest;
use idlegrid_files::{Content, Place};
use object_store::ObjectStoreExt;
use object_store::local::LocalFileSystem;
use tokio::task::{JoinHandle, spawn_blocking};
use url::Url;

use self::bucket::Bucket;
pub use self::gc::BlobGuard;
use self::gc::Guards;
pub use self::incoming::{Sender, write_stream};
pub use self::reading::lost;

/// How much of a download is in memory at a time, for a trusted caller. Large pieces are faster.
const PIECE_BYTES: usize = 1 << 20;
/// The piece size for other callers, of whom there may be thousands.
const SMALL_PIECE_BYTES: usize = 64 << 10;
/// The folder for files that are being written. It is inside the store, so that a finished file is renamed
/// and not copied. The server deletes files from it at start, so its name must be one that no admin would
/// use.
const DRAFTS: &str = ".idlegrid-drafts";
/// The folder for partial uploads, placed and named like [`DRAFTS`].
const PARTIAL: &str = ".idlegrid-partial";
/// The folder, inside the data folder, that caches a bucket's blobs.
const CACHE: &str = ".idlegrid-cache";

/// A handle to the blob store. Clones share its state.
#[derive(Clone)]
pub struct Blobs {
    local: Arc<LocalFileSystem>,
    folder: Arc<Path>,
    bucket: Option<Arc<Bucket>>,
    is_durable: bool,
    piece_bytes: usize,
    guards: Guards,
    hashers: Arc<incoming::Hashers>,
}

impl Blobs {
    /// Opens the store at `place`, or else inside the data folder. The caller must hold that folder's lock.
    pub async fn open(place: Option<&str>, data: &Path, is_durable: bool) -> Result<Self> {
        let (folder, bucket) = locate(place, data)?;
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot keep blobs in {}", folder.display()))?;
        Self::new(&folder, bucket, is_durable).await
    }

    /// Deletes the unfinished files of an earlier run. Call it before any write, and only once the store is
    /// known to be this grid's.
    pub fn clear_drafts(&self) -> Result<()> {
        let folder = &*self.folder;
        // Empty a bucket's whole cache. Its files are never synced, so a power cut may have damaged any.
        fs::remove_dir_all(if self.bucket.is_some() { folder.into() } else { self.drafts() }).ok();
        ([DRAFTS, PARTIAL].iter().try_for_each(|name| fs::create_dir_all(folder.join(name))))
            .and_then(|()| incoming::drop_stale(&folder.join(PARTIAL)))
            .with_context(|| format!("cannot keep blobs in {}", folder.display()))
    }

    /// Opens the store only for reading, so its server may be running.
    pub async fn open_to_read(place: Option<&str>, data: &Path) -> Result<Self> {
        let (folder, bucket) = locate(place, data)?;
        Self::new(if bucket.is_some() { data } else { &folder }, bucket, false).await
    }

    async fn new(folder: &Path, bucket: Option<Bucket>, is_durable: bool) -> Result<Self> {
        let local = LocalFileSystem::new_with_prefix(folder)
            .with_context(|| format!("cannot use {} for blobs", folder.display()))?;
        if let Some(bucket) = &bucket {
            bucket.probe().await.with_context(|| format!("cannot use {}", bucket.name))?;
        }
        let is_durable = is_durable && bucket.is_none();
        Ok(Self {
            // Sync each write, so that no row refers to a blob that a power cut could lose.
            local: Arc::new(local.with_fsync(is_durable)),
            folder: std::path::absolute(folder)?.into(),
            bucket: bucket.map(Arc::new),
            is_durable,
            piece_bytes: PIECE_BYTES,
            guards: Guards::default(),
            hashers: Arc::default(),
        })
    }

    /// The bucket's name, if the blobs are in one.
    pub fn bucket(&self) -> Option<&str> {
        self.bucket.as_ref().map(|bucket| &*bucket.name)
    }

    /// Loads the counts of spent keys from the database. Call it before any use of a bucket.
    pub fn set_spent_keys(&self, all: HashMap<Digest, u64>) {
        if let Some(bucket) = &self.bucket {
            bucket.change_spent_keys(|spent| *spent = all);
        }
    }

    /// A handle whose downloads buffer less if the caller is not trusted.
    pub fn for_caller(&self, is_trusted: bool) -> Self {
        Self {
            piece_bytes: if is_trusted { PIECE_BYTES } else { SMALL_PIECE_BYTES },
            ..self.clone()
        }
    }

    /// The folder in which to write files that may become blobs.
    pub fn drafts(&self) -> PathBuf {
        self.folder.join(DRAFTS)
    }

    /// The total and the free bytes of the disk that holds the folder.
    pub fn disk(&self) -> io::Result<(u64, u64)> {
        fs4::statvfs(&self.folder).map(|disk| (disk.total_space(), disk.available_space()))
    }

    /// Stores bytes, and returns once they are durable. With a bucket they are not cached, so use it for
    /// blobs that are seldom read.
    pub async fn put(&self, contents: Bytes) -> Result<BlobGuard> {
        self.write(contents.into(), false).await
    }

    /// Stores bytes, a draft, or a file that is already in the store's folder, and returns once the blob is
    /// durable. With a bucket, a copy stays in the cache.
    pub async fn keep(&self, content: Content) -> Result<BlobGuard> {
        self.write(content, true).await
    }

    /// With a bucket, bytes in memory are written to the cache too only if `is_cached`.
    async fn write(&self, content: Content, is_cached: bool) -> Result<BlobGuard> {
        let place = content.place.clone();
        let copy = content.clone();
        let hashing = spawn_blocking(move || copy.digest());
        if let Place::Draft(draft) = &place {
            // Sync the draft before it can replace a copy that other jobs rely on.
            self.flush(draft.to_path_buf()).await??;
        }
        let digest = hashing.await??;
        let guard = self.guard_new(digest);
        if let Some(bucket) = self.bucket_for(digest).await
            && !(matches!(place, Place::File(_))
                && bucket.size(digest).await? == Some(content.length))
        {
            bucket.upload(digest, content).await?;
        }
        if let Place::Memory(bytes) = place {
            if is_cached || self.bucket.is_none() {
                self.put_in_folder(digest, bytes).await?;
            }
            return Ok(guard);
        }
        let blobs = self.clone();
        spawn_blocking(move || {
            if let Place::Draft(draft) = &place {
                blobs.move_in(draft, digest)?;
            }
            // Sync the file and the two folders above it. Windows cannot sync a folder.
            let path = blobs.path(digest);
            path.ancestors()
                .take(if cfg!(unix) { 3 } else { 1 })
                .try_for_each(|path| blobs.sync(path))
        })
        .await??;
        Ok(guard)
    }

    async fn put_in_folder(&self, digest: Digest, bytes: Bytes) -> Result<()> {
        Ok(self.local.put(&key(digest), bytes.into()).await.map(drop)?)
    }

    /// Starts to sync a file to disk. The sync goes on even if the handle is dropped.
    fn flush(&self, path: PathBuf) -> JoinHandle<io::Result<()>> {
        let blobs = self.clone();
        spawn_blocking(move || blobs.sync(&path))
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        if !self.is_durable {
            return Ok(());
        }
        File::options().read(true).write(cfg!(windows)).open(path)?.sync_all()
    }

    fn move_in(&self, from: &Path, digest: Digest) -> io::Result<()> {
        let path = self.path(digest);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::rename(from, path)
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.folder.join(key(digest).as_ref())
    }

    /// On Unix, adds a local file to the store as a symbolic link, to save copying it. If the file later
    /// changes, the blob counts as damaged.
    pub fn link_local_file(&self, file: &Content) -> io::Result<()> {
        #[cfg(unix)]
        if let Place::File(original) = &file.place {
            let path = self.path(file.digest()?);
            path.parent().map(fs::create_dir_all).transpose()?;
            std::os::unix::fs::symlink(std::path::absolute(original)?, path)?;
        }
        Ok(())
    }
}

/// Parses `--blobs`. Returns the store's folder and no bucket, or a cache folder and its bucket.
fn locate(place: Option<&str>, data: &Path) -> Result<(PathBuf, Option<Bucket>)> {
    let Some(place) = place else { return Ok((data.join("blobs"), None)) };
    if !place.contains("://") {
        return Ok((place.into(), None));
    }
    match Url::parse(place) {
        Ok(url) if url.scheme() == "s3" => {
            Ok((data.join(CACHE), Some(Bucket::new(&url).context("cannot use the bucket")?)))
        }
        Ok(url)
            if url.scheme() == "file"
                && let Ok(folder) = url.to_file_path() =>
        {
            Ok((folder, None))
        }
        _ => bail!(
            "blobs can be kept only in a folder or in S3: give a path, a file:// URL or s3://BUCKET/PREFIX"
        ),
    }
}

/// Turns a "not found" error into `None`.
fn if_found<T>(outcome: object_store::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

/// A blob's path inside the folder: the first two digits of its digest, and then the whole digest.
fn key(digest: Digest) -> object_store::path::Path {
    let name = digest.to_string();
    [&name[..2], &name].into_iter().collect()
}
