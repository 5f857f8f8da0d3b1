//! The bytes of a file, wherever they are, so that a large one need never be in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use idlegrid_common::{Digest, HashingWriter};
use tempfile::{NamedTempFile, TempPath};

/// How much of a file is handled at a time: little enough to stay in the CPU's cache.
pub const PIECE_BYTES: usize = 256 << 10;
/// A draft of up to this size stays in memory.
const SMALL_BYTES: usize = 32 << 10;

/// Where a [`Content`] is.
#[derive(Clone)]
pub enum Place {
    /// In memory.
    Memory(Bytes),
    /// In a file that this type never deletes.
    File(PathBuf),
    /// In a temporary file, which is deleted with the last clone unless it has been moved.
    Draft(Arc<TempPath>),
}

/// Bytes that do not change.
#[derive(Clone)]
pub struct Content {
    /// Where they are.
    pub place: Place,
    /// How many there are.
    pub length: u64,
    digest: Arc<OnceLock<Digest>>,
}

/// What [`Content::open`] gives.
pub trait Source: Read + Seek + Send {}
impl<T: Read + Seek + Send> Source for T {}

impl From<Bytes> for Content {
    fn from(bytes: Bytes) -> Self {
        Self::new(bytes.len() as u64, Place::Memory(bytes), None)
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl Content {
    pub(crate) fn new(length: u64, place: Place, digest: Option<Digest>) -> Self {
        Self { place, length, digest: Arc::new(digest.map(OnceLock::from).unwrap_or_default()) }
    }

    /// A file, with its digest if that is known.
    pub fn of_file(path: PathBuf, digest: Option<Digest>) -> io::Result<Self> {
        Ok(Self::new(File::open(&path)?.metadata()?.len(), Place::File(path), digest))
    }

    /// Reads from this byte on.
    pub fn open(&self, start: u64) -> io::Result<Box<dyn Source>> {
        let mut source: Box<dyn Source> = match &self.place {
            Place::Memory(bytes) => Box::new(io::Cursor::new(bytes.clone())),
            Place::File(path) => Box::new(File::open(path)?),
            Place::Draft(path) => Box::new(File::open(&**path)?),
        };
        source.seek(SeekFrom::Start(start))?;
        Ok(source)
    }

    /// All of it, in memory.
    pub fn bytes(&self) -> io::Result<Bytes> {
        if let Place::Memory(bytes) = &self.place {
            return Ok(bytes.clone());
        }
        let mut bytes = vec![0; self.length as usize];
        self.open(0)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }

    /// Its hash, which takes a pass over it the first time.
    pub fn digest(&self) -> io::Result<Digest> {
        if let Some(&digest) = self.digest.get() {
            return Ok(digest);
        }
        let digest = self.digest_of(0..self.length)?;
        Ok(*self.digest.get_or_init(|| digest))
    }

    /// The hash of a range of its bytes.
    pub fn digest_of(&self, range: Range<u64>) -> io::Result<Digest> {
        let mut hasher = blake3::Hasher::new();
        self.each_piece(range, PIECE_BYTES, |piece| {
            hasher.update(piece);
            Ok(())
        })?;
        Ok(Digest(hasher.finalize()))
    }

    /// Calls `visit` with a range of its bytes, in pieces of `size` bytes and a shorter last one.
    pub fn each_piece(
        &self,
        range: Range<u64>,
        size: usize,
        mut visit: impl FnMut(&mut [u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut source = self.open(range.start)?;
        let mut piece = Vec::new();
        for start in range.clone().step_by(size) {
            piece.resize((range.end - start).min(size as u64) as usize, 0);
            source.read_exact(&mut piece)?;
            visit(&mut piece)?;
        }
        Ok(())
    }

    /// A temporary file that has been written.
    pub fn of_draft(file: NamedTempFile) -> io::Result<Self> {
        let length = file.as_file().metadata()?.len();
        Ok(Self::new(length, Place::Draft(Arc::new(file.into_temp_path())), None))
    }
}

/// Content that is being written, and hashed as it goes.
pub struct Draft(HashingWriter<Spool>);

/// Bytes that are kept in memory until they outgrow it, and then in a temporary file.
struct Spool {
    folder: PathBuf,
    small: Vec<u8>,
    /// The most bytes that stay in memory.
    room: usize,
    file: Option<NamedTempFile>,
}

impl Draft {
    /// Starts in memory. If it grows large, it goes to a file in `folder`.
    pub fn new(folder: &Path) -> Self {
        Self::with_room(folder, SMALL_BYTES)
    }

    /// Goes to a file in `folder` even if it is small.
    pub fn on_disk(folder: &Path) -> Self {
        Self::with_room(folder, 0)
    }

    fn with_room(folder: &Path, room: usize) -> Self {
        Self(HashingWriter::new(Spool {
            folder: folder.into(),
            small: Vec::new(),
            room,
            file: None,
        }))
    }

    /// Ends the writing.
    pub fn finish(self) -> Content {
        let length = self.0.length();
        let digest = self.0.digest();
        let (spool, _) = self.0.into_parts();
        let place = match spool.file {
            Some(file) => Place::Draft(Arc::new(file.into_temp_path())),
            None => Place::Memory(spool.small.into()),
        };
        Content::new(length, place, Some(digest))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.file.is_none() && self.small.len() + bytes.len() > self.room {
            let file = self.file.insert(NamedTempFile::new_in(&self.folder)?);
            file.write_all(&std::mem::take(&mut self.small))?;
        }
        match &mut self.file {
            Some(file) => file.write(bytes),
            None => self.small.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
