//! Files by content: uploads, kernel inputs, large results and outputs.

mod holds;
mod incoming;

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use idlegrid_apps::{Content, Place};
use idlegrid_common::Digest;
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::task::{JoinHandle, spawn_blocking};
use url::Url;

pub use self::holds::Held;
use self::holds::Holds;
pub use self::incoming::pour;

/// How much of a download is in memory at a time: much for speed, or little where there may be thousands.
const PIECE_BYTES: usize = 1 << 20;
const SMALL_PIECE_BYTES: usize = 64 << 10;
/// Folders within the store, so that a file moves from them without being copied. A start deletes
/// from both, so their names must be none that the admin could have there already.
const DRAFTS: &str = ".idlegrid-drafts";
const PARTIAL: &str = ".idlegrid-partial";

#[derive(Clone)]
pub struct Blobs {
    store: Arc<dyn ObjectStore>,
    folder: Arc<Path>,
    is_durable: bool,
    piece_bytes: usize,
    holds: Holds,
}

impl Blobs {
    /// Opens the store at `place`, or else inside the data folder.
    pub fn open(place: Option<&str>, data: &Path, is_durable: bool) -> Result<Self> {
        let folder = match place {
            None => data.join("blobs"),
            Some(url) if url.contains("://") => {
                (Url::parse(url).ok().filter(|url| url.scheme() == "file"))
                    .and_then(|url| url.to_file_path().ok())
                    .ok_or_else(|| {
                        anyhow!("blobs can be kept only in a folder: give a path or a file:// URL")
                    })?
            }
            Some(path) => PathBuf::from(path),
        };
        let unusable = || format!("cannot keep blobs in {}", folder.display());
        fs::remove_dir_all(folder.join(DRAFTS)).ok();
        ([DRAFTS, PARTIAL].iter().try_for_each(|name| fs::create_dir_all(folder.join(name))))
            .and_then(|()| incoming::drop_stale(&folder.join(PARTIAL)))
            .with_context(unusable)?;
        let store = LocalFileSystem::new_with_prefix(&folder).with_context(unusable)?;
        // A row must never point at a blob that a power cut could take.
        let store = Arc::new(store.with_fsync(is_durable));
        Ok(Self {
            store,
            folder: std::path::absolute(folder)?.into(),
            is_durable,
            piece_bytes: PIECE_BYTES,
            holds: Holds::default(),
        })
    }

    /// The same store, for a caller who is or is not trusted with the server's memory.
    pub fn for_caller(&self, is_trusted: bool) -> Self {
        Self {
            piece_bytes: if is_trusted { PIECE_BYTES } else { SMALL_PIECE_BYTES },
            ..self.clone()
        }
    }

    /// Where files are made that may become blobs.
    pub fn drafts(&self) -> PathBuf {
        self.folder.join(DRAFTS)
    }

    /// The size of its disk, and how much of that is free.
    pub fn disk(&self) -> io::Result<(u64, u64)> {
        fs4::statvfs(&self.folder).map(|disk| (disk.total_space(), disk.available_space()))
    }

    /// Returns once the blob is durable.
    pub async fn put(&self, contents: Bytes) -> Result<Held> {
        self.keep(contents.into()).await
    }

    /// The same, for bytes in memory, a draft, or a file that is in the store already.
    pub async fn keep(&self, content: Content) -> Result<Held> {
        let (blobs, place) = (self.clone(), content.place.clone());
        let hashing = spawn_blocking(move || content.digest());
        if let Place::Memory(bytes) = place {
            let held = self.hold(hashing.await??);
            self.store.put(&key(held.digest), bytes.into()).await?;
            return Ok(held);
        }
        if let Place::Draft(draft) = &place {
            // Before it can replace a copy that other jobs rely on.
            self.flush(draft.to_path_buf()).await??;
        }
        let digest = hashing.await??;
        let held = self.hold(digest);
        spawn_blocking(move || {
            if let Place::Draft(draft) = &place {
                blobs.move_in(draft, digest)?;
            }
            // The file, and the two folders that lead to it. Windows has no such call for a folder.
            let path = blobs.path(digest);
            path.ancestors()
                .take(if cfg!(unix) { 3 } else { 1 })
                .try_for_each(|path| blobs.sync(path))
        })
        .await??;
        Ok(held)
    }

    /// Has a file written to the disk, whether or not anybody waits for that.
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

    /// Lets a file of this PC stand for the blob of its contents, where there are links. If the file
    /// changes, the blob is damaged like any other.
    pub fn borrow(&self, file: &Content) -> io::Result<()> {
        #[cfg(unix)]
        if let Place::File(original) = &file.place {
            let path = self.path(file.digest()?);
            path.parent().map(fs::create_dir_all).transpose()?;
            std::os::unix::fs::symlink(std::path::absolute(original)?, path)?;
        }
        Ok(())
    }

    /// A blob, to be read at will.
    pub fn content(&self, digest: Digest) -> io::Result<Content> {
        Content::of_file(self.path(digest), Some(digest))
    }

    /// Whether a blob is there and has its hash. A damaged one is deleted, so that it can be sent again.
    pub async fn is_sound(&self, digest: Digest) -> Result<bool> {
        let path = self.path(digest);
        let check = move || match Content::of_file(path.clone(), None) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            content => match content?.digest()? == digest {
                true => Ok(true),
                false => fs::remove_file(path).map(|()| false),
            },
        };
        Ok(spawn_blocking(check).await??)
    }

    /// The whole blob; `None` if it is lost or damaged, which no retry will mend.
    pub async fn get(&self, digest: Digest) -> Result<Option<Bytes>> {
        match self.store.get(&key(digest)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => {
                Ok(Some(found?.bytes().await?).filter(|contents| Digest::of(contents) == digest))
            }
        }
    }

    pub async fn size(&self, digest: Digest) -> Result<u64> {
        Ok(self.store.head(&key(digest)).await?.size)
    }

    /// Part of a blob, piece by piece.
    pub fn stream(
        &self,
        digest: Digest,
        range: Range<u64>,
    ) -> impl Stream<Item = Result<Bytes>> + use<> {
        let (store, end, step) = (Arc::clone(&self.store), range.end, self.piece_bytes);
        stream::iter(range.step_by(step)).then(move |start| {
            let (store, piece) = (Arc::clone(&store), start..end.min(start + step as u64));
            async move {
                let contents = store.get_range(&key(digest), piece.clone()).await?;
                ensure!(
                    contents.len() as u64 == piece.end - piece.start,
                    "blob {digest} has shrunk"
                );
                Ok(contents)
            }
        })
    }
}

fn key(digest: Digest) -> object_store::path::Path {
    let name = digest.to_string();
    [&name[..2], &name].into_iter().collect()
}
