//! Keeps the cache under its size limit, by evicting the least recently used files that are not in
//! use.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use idlegrid_common::{ByteSize, Digest};
use tokio::sync::Notify;

/// How long to wait for other devices to release files, when only files in use could be evicted.
const EVICTION_WAIT: Duration = Duration::from_secs(30);
/// A file counts as at least this size, since it takes a whole block of the disk.
const LEAST_BYTES: u64 = 4096;
/// The cache leaves this much of the disk free, or a hundredth of a small one.
const SPARE_BYTES: u64 = 128 << 20;

pub struct DiskBudget {
    folder: PathBuf,
    index: Mutex<Index>,
    freed: Notify,
}

#[derive(Default)]
struct Index {
    limit: u64,
    entries: HashMap<Digest, Entry>,
    /// The entries that have no reservation, by the value of `clock` when their last one ended.
    unused: BTreeMap<u64, Digest>,
    bytes: u64,
    clock: u64,
}

#[derive(Default)]
struct Entry {
    bytes: u64,
    users: u32,
    used: u64,
}

/// Keeps a file from being evicted while this lives.
pub struct Reservation {
    budget: Arc<DiskBudget>,
    digest: Digest,
}

impl DiskBudget {
    /// Indexes the files in a folder, and evicts the oldest down to the limit.
    pub fn open(folder: &Path, limit: u64) -> io::Result<Arc<Self>> {
        fs::create_dir_all(folder)?;
        let index = Mutex::new(Index { limit, ..Index::default() });
        let budget = Arc::new(Self { folder: folder.into(), index, freed: Notify::new() });
        let describe = |entry: fs::DirEntry| {
            let digest = Digest::try_from(entry.path().file_stem()?.to_str()?.to_owned()).ok()?;
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, digest, metadata.len()))
        };
        let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
        files.sort_by_key(|&(written, ..)| written);
        for (_, digest, bytes) in files {
            let reservation = budget.reserve(digest);
            if !reservation.try_resize(bytes) {
                budget.delete(digest);
            }
        }
        Ok(budget)
    }

    pub fn reserve(self: &Arc<Self>, digest: Digest) -> Reservation {
        let index = &mut *self.index();
        let entry = index.entries.entry(digest).or_default();
        entry.users += 1;
        index.unused.remove(&entry.used);
        Reservation { budget: Arc::clone(self), digest }
    }

    pub fn has(&self, digest: Digest) -> bool {
        self.index().entries.get(&digest).is_some_and(|entry| entry.bytes > 0)
    }

    pub fn limit(&self) -> u64 {
        self.index().limit
    }

    pub fn set_limit(&self, limit: u64) {
        let index = &mut *self.index();
        index.limit = limit;
        while index.bytes > limit && self.evict(index) {}
    }

    /// Whether the disk can take this many more bytes, and still have some free for the PC's user.
    pub fn has_space(&self, bytes: u64) -> bool {
        let Ok(disk) = fs4::statvfs(&self.folder) else { return true };
        disk.available_space() >= bytes + SPARE_BYTES.min(disk.total_space() / 100)
    }

    /// Deletes the least recently used file that is not in use. Returns whether there was one.
    fn evict(&self, index: &mut Index) -> bool {
        let Some((_, oldest)) = index.unused.pop_first() else { return false };
        index.bytes -= index.entries.remove(&oldest).map_or(0, |entry| entry.bytes);
        self.delete(oldest);
        true
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn delete(&self, digest: Digest) {
        let path = self.folder.join(digest.to_string());
        fs::remove_file(path.with_extension(super::PARTIAL)).ok();
        fs::remove_file(path).ok();
    }
}

impl Reservation {
    pub fn path(&self) -> PathBuf {
        self.budget.folder.join(self.digest.to_string())
    }

    /// Makes space for the file to have this size, evicting others or waiting for them if need be.
    pub async fn resize(&self, bytes: u64) -> io::Result<()> {
        let growth = bytes.saturating_sub(self.budget.index().entries[&self.digest].bytes);
        while !self.budget.has_space(growth) {
            if !self.budget.evict(&mut self.budget.index()) {
                return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is full"));
            }
        }
        let waiting = async {
            loop {
                let freed = self.budget.freed.notified();
                if self.try_resize(bytes) {
                    break;
                }
                freed.await;
            }
        };
        if bytes > self.budget.limit()
            || tokio::time::timeout(EVICTION_WAIT, waiting).await.is_err()
        {
            let limit = ByteSize(self.budget.limit());
            return Err(io::Error::other(format!("the cache is full at its limit of {limit}")));
        }
        Ok(())
    }

    fn try_resize(&self, bytes: u64) -> bool {
        let index = &mut *self.budget.index();
        let bytes = bytes.max(LEAST_BYTES);
        let own = index.entries[&self.digest].bytes;
        while index.bytes - own + bytes > index.limit {
            if bytes > index.limit || !self.budget.evict(index) {
                return false;
            }
        }
        index.bytes = index.bytes - own + bytes;
        index.entries.entry(self.digest).and_modify(|entry| entry.bytes = bytes);
        true
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let index = &mut *self.budget.index();
        let Some(entry) = index.entries.get_mut(&self.digest) else { return };
        entry.users -= 1;
        if entry.users == 0 {
            index.clock += 1;
            entry.used = index.clock;
            index.unused.insert(entry.used, self.digest);
            self.budget.freed.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: u64 = 1024;

    #[tokio::test]
    async fn the_longest_unused_file_goes_first_and_one_in_use_never() {
        let folder = tempfile::tempdir().unwrap();
        let budget = DiskBudget::open(folder.path(), 30 * KIB).unwrap();
        let add = async |name: u8| {
            let reservation = budget.reserve(Digest::of(&[name]));
            reservation.resize(10 * KIB).await.unwrap();
            fs::write(reservation.path(), [name; 10 * KIB as usize]).unwrap();
            reservation
        };
        let names = || {
            let files = fs::read_dir(folder.path()).unwrap();
            let mut names: Vec<_> =
                files.map(|file| fs::read(file.unwrap().path()).unwrap()[0]).collect();
            names.sort_unstable();
            names
        };
        let _in_use = add(1).await;
        drop((add(2).await, add(3).await));
        drop(budget.reserve(Digest::of(&[2])));
        drop(add(4).await);
        assert_eq!(names(), [1, 2, 4]);
        assert!(budget.reserve(Digest::of(&[5])).resize(31 * KIB).await.is_err());
        assert_eq!(names(), [1, 2, 4]);
        DiskBudget::open(folder.path(), 15 * KIB).unwrap();
        assert_eq!(names().len(), 1);
    }
}
