//! Keeps the cache under its limit. Files that nobody is using go first, the longest unused first.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use idlegrid_common::{ByteSize, Digest};
use tokio::sync::Notify;

/// How long to wait for other devices to be done with their files.
const PATIENCE: Duration = Duration::from_secs(30);
/// A file counts for at least this, as it does on the disk.
const LEAST_BYTES: u64 = 4096;
/// The cache leaves this much of the disk free, or a hundredth of a small one.
const SPARE_BYTES: u64 = 128 << 20;

pub struct Room {
    folder: PathBuf,
    ledger: Mutex<Ledger>,
    freed: Notify,
}

#[derive(Default)]
struct Ledger {
    limit: u64,
    entries: HashMap<Digest, Entry>,
    /// Those with no users, by when they last had one.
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

/// A file's place in the cache, which is not given to another while this lives.
pub struct Hold {
    room: Arc<Room>,
    digest: Digest,
}

impl Room {
    /// Takes stock of a folder, and cuts it down to the limit.
    pub fn open(folder: &Path, limit: u64) -> io::Result<Arc<Self>> {
        fs::create_dir_all(folder)?;
        let ledger = Mutex::new(Ledger { limit, ..Ledger::default() });
        let room = Arc::new(Self { folder: folder.into(), ledger, freed: Notify::new() });
        let facts = |entry: fs::DirEntry| {
            let digest = Digest::try_from(entry.path().file_stem()?.to_str()?.to_owned()).ok()?;
            let facts = entry.metadata().ok()?;
            Some((facts.modified().ok()?, digest, facts.len()))
        };
        let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(facts).collect();
        files.sort_by_key(|&(written, ..)| written);
        for (_, digest, bytes) in files {
            let hold = room.hold(digest);
            if !hold.try_resize(bytes) {
                room.delete(digest);
            }
        }
        Ok(room)
    }

    pub fn hold(self: &Arc<Self>, digest: Digest) -> Hold {
        let ledger = &mut *self.ledger();
        let entry = ledger.entries.entry(digest).or_default();
        entry.users += 1;
        ledger.unused.remove(&entry.used);
        Hold { room: Arc::clone(self), digest }
    }

    pub fn has(&self, digest: Digest) -> bool {
        self.ledger().entries.get(&digest).is_some_and(|entry| entry.bytes > 0)
    }

    pub fn limit(&self) -> u64 {
        self.ledger().limit
    }

    pub fn set_limit(&self, limit: u64) {
        let ledger = &mut *self.ledger();
        ledger.limit = limit;
        while ledger.bytes > limit && self.evict(ledger) {}
    }

    /// Whether the disk can take this much more, and still have some to spare for its user.
    pub fn has_space(&self, bytes: u64) -> bool {
        let Ok(disk) = fs4::statvfs(&self.folder) else { return true };
        disk.available_space() >= bytes + SPARE_BYTES.min(disk.total_space() / 100)
    }

    /// Returns whether there was a file that nobody is using.
    fn evict(&self, ledger: &mut Ledger) -> bool {
        let Some((_, oldest)) = ledger.unused.pop_first() else { return false };
        ledger.bytes -= ledger.entries.remove(&oldest).map_or(0, |entry| entry.bytes);
        self.delete(oldest);
        true
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn delete(&self, digest: Digest) {
        let path = self.folder.join(digest.to_string());
        fs::remove_file(path.with_extension(super::PARTIAL)).ok();
        fs::remove_file(path).ok();
    }
}

impl Hold {
    pub fn path(&self) -> PathBuf {
        self.room.folder.join(self.digest.to_string())
    }

    /// Returns once the file may have this size.
    pub async fn resize(&self, bytes: u64) -> io::Result<()> {
        let growth = bytes.saturating_sub(self.room.ledger().entries[&self.digest].bytes);
        while !self.room.has_space(growth) {
            if !self.room.evict(&mut self.room.ledger()) {
                return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is full"));
            }
        }
        let waiting = async {
            loop {
                let freed = self.room.freed.notified();
                if self.try_resize(bytes) {
                    break;
                }
                freed.await;
            }
        };
        if bytes > self.room.limit() || tokio::time::timeout(PATIENCE, waiting).await.is_err() {
            let limit = ByteSize(self.room.limit());
            return Err(io::Error::other(format!("the cache is full at its limit of {limit}")));
        }
        Ok(())
    }

    fn try_resize(&self, bytes: u64) -> bool {
        let ledger = &mut *self.room.ledger();
        let bytes = bytes.max(LEAST_BYTES);
        let own = ledger.entries[&self.digest].bytes;
        while ledger.bytes - own + bytes > ledger.limit {
            if bytes > ledger.limit || !self.room.evict(ledger) {
                return false;
            }
        }
        ledger.bytes = ledger.bytes - own + bytes;
        ledger.entries.entry(self.digest).and_modify(|entry| entry.bytes = bytes);
        true
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let ledger = &mut *self.room.ledger();
        let Some(entry) = ledger.entries.get_mut(&self.digest) else { return };
        entry.users -= 1;
        if entry.users == 0 {
            ledger.clock += 1;
            entry.used = ledger.clock;
            ledger.unused.insert(entry.used, self.digest);
            self.room.freed.notify_waiters();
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
        let room = Room::open(folder.path(), 30 * KIB).unwrap();
        let add = async |name: u8| {
            let hold = room.hold(Digest::of(&[name]));
            hold.resize(10 * KIB).await.unwrap();
            fs::write(hold.path(), [name; 10 * KIB as usize]).unwrap();
            hold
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
        drop(room.hold(Digest::of(&[2])));
        drop(add(4).await);
        assert_eq!(names(), [1, 2, 4]);
        assert!(room.hold(Digest::of(&[5])).resize(31 * KIB).await.is_err());
        assert_eq!(names(), [1, 2, 4]);
        Room::open(folder.path(), 15 * KIB).unwrap();
        assert_eq!(names().len(), 1);
    }
}
