//! A task's folder, in memory. An input stays on the disk until the task changes it.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use idlegrid_common::task::{InputFile, MAX_PATH_BYTES};

use crate::errno::{Errno, Result, require};

/// The longest path that a call may name.
pub const MAX_PATH_ARGUMENT: usize = 4096;
const MAX_NAME_BYTES: usize = 255;
/// Each file and folder that a task makes takes this much space, so that it cannot make any number.
const NODE_BYTES: u64 = 512;
const PIECE_BYTES: u64 = 256 << 10;
pub const NANOSECONDS: u64 = 1_000_000_000;

/// Identifies a file or a folder. They are numbered in the order in which they were made.
pub type Inode = u64;
pub const ROOT: Inode = 1;

enum Contents {
    Folder(BTreeMap<String, Inode>),
    /// An input that has not been changed: where it is, and its size.
    Input(PathBuf, u64),
    Written(Vec<u8>),
}

struct Node {
    contents: Contents,
    /// In nanoseconds since 1970.
    modified: u64,
    /// The folder that has it; `None` once it has been deleted.
    parent: Option<Inode>,
    /// How many descriptors it has.
    opened: u32,
    /// Whether it is an input that still has its contents and its path.
    is_as_given: bool,
    /// The space that it takes besides its contents.
    overhead: u64,
}

/// Where a path leads.
pub struct Place {
    /// What is there, if anything is.
    pub inode: Option<Inode>,
    /// Its folder and its name. A path that ends in `.` or `..` has none.
    entry: Option<(Inode, String)>,
    /// Whether the path ends in `/`.
    must_be_folder: bool,
}

impl Place {
    pub fn existing(&self) -> Result<Inode> {
        Ok(self.inode.ok_or(Errno::NotFound)?)
    }

    fn entry(&self) -> Result<(Inode, &str)> {
        let (folder, name) = self.entry.as_ref().ok_or(Errno::Invalid)?;
        Ok((*folder, name))
    }
}

/// A file or a folder in a [listing](FileSystem::listing).
pub struct Listed {
    pub path: String,
    pub inode: Inode,
    /// Whether the task has made, changed or moved it.
    pub is_changed: bool,
}

pub struct FileSystem {
    nodes: HashMap<Inode, Node>,
    last_inode: Inode,
    /// The bytes that may still be written.
    space: u64,
    /// The input that was read last.
    open_input: Option<(Inode, File)>,
}

impl FileSystem {
    /// Of two inputs with one path the first counts. They are numbered in the order in which they are given.
    pub fn new<'a>(
        inputs: impl Iterator<Item = (&'a InputFile, PathBuf)>,
        folders: &[String],
        space: u64,
        now: u64,
    ) -> Self {
        let mut this = Self { nodes: HashMap::new(), last_inode: 0, space, open_input: None };
        this.add(Contents::Folder(BTreeMap::new()), ROOT, now);
        for (file, source) in inputs {
            let (folder, name) = file.path.rsplit_once('/').unwrap_or(("", &file.path));
            if let Some(folder) = this.add_folders(folder, now) {
                let modified = file.modified.wrapping_mul(NANOSECONDS);
                this.add_given(folder, name, Contents::Input(source, file.bytes), modified);
            }
        }
        for path in folders {
            this.add_folders(path, now);
        }
        this
    }

    /// `None` if a file is in the way.
    fn add_folders(&mut self, path: &str, now: u64) -> Option<Inode> {
        path.split('/').filter(|name| !name.is_empty()).try_fold(ROOT, |parent, name| {
            let inode = self.add_given(parent, name, Contents::Folder(BTreeMap::new()), now);
            self.is_folder(inode).then_some(inode)
        })
    }

    fn add_given(&mut self, folder: Inode, name: &str, contents: Contents, modified: u64) -> Inode {
        if let Some(&known) = self.entries(folder).ok().and_then(|entries| entries.get(name)) {
            return known;
        }
        let inode = self.add(contents, folder, modified);
        self.link(folder, name, inode);
        inode
    }

    fn add(&mut self, contents: Contents, parent: Inode, modified: u64) -> Inode {
        self.last_inode += 1;
        let parent = Some(parent);
        let node = Node { contents, modified, parent, opened: 0, is_as_given: true, overhead: 0 };
        self.nodes.insert(self.last_inode, node);
        self.last_inode
    }

    fn node(&mut self, inode: Inode) -> &mut Node {
        self.nodes.get_mut(&inode).expect("a node is kept while it has a folder or a descriptor")
    }

    fn link(&mut self, folder: Inode, name: &str, inode: Inode) {
        self.node(inode).parent = Some(folder);
        if let Contents::Folder(entries) = &mut self.node(folder).contents {
            entries.insert(name.into(), inode);
        }
    }

    fn unlink(&mut self, folder: Inode, name: &str) {
        if let Contents::Folder(entries) = &mut self.node(folder).contents {
            entries.remove(name);
        }
    }

    /// A folder's entries, sorted by the bytes of their names.
    pub fn entries(&self, folder: Inode) -> Result<&BTreeMap<String, Inode>> {
        match &self.nodes[&folder].contents {
            Contents::Folder(entries) => Ok(entries),
            _ => Err(Errno::NotFolder.into()),
        }
    }

    pub fn is_folder(&self, inode: Inode) -> bool {
        self.entries(inode).is_ok()
    }

    pub fn parent(&self, inode: Inode) -> Inode {
        self.nodes[&inode].parent.unwrap_or(inode)
    }

    pub fn size(&self, inode: Inode) -> u64 {
        match &self.nodes[&inode].contents {
            Contents::Folder(_) => 0,
            Contents::Input(_, size) => *size,
            Contents::Written(bytes) => bytes.len() as u64,
        }
    }

    pub fn modified(&self, inode: Inode) -> u64 {
        self.nodes[&inode].modified
    }

    pub fn set_modified(&mut self, inode: Inode, time: u64) {
        self.node(inode).modified = time;
    }

    /// Follows a path from the folder `base`, which it may not leave.
    pub fn find(&self, base: Inode, path: &str) -> Result<Place> {
        require(!path.is_empty(), Errno::NotFound)?;
        require(!path.starts_with('/'), Errno::OutsideFolder)?;
        let must_be_folder = path.ends_with('/');
        let mut place = Place { inode: Some(base), entry: None, must_be_folder };
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let folder = place.existing()?;
            let entries = self.entries(folder)?;
            require(name.len() <= MAX_NAME_BYTES, Errno::NameTooLong)?;
            require(name != ".." || folder != base, Errno::OutsideFolder)?;
            (place.inode, place.entry) = match name {
                "." => (Some(folder), None),
                ".." => (Some(self.parent(folder)), None),
                _ => (entries.get(name).copied(), Some((folder, name.into()))),
            };
        }
        require(
            !must_be_folder || place.inode.is_none_or(|it| self.is_folder(it)),
            Errno::NotFolder,
        )?;
        Ok(place)
    }

    pub fn create(&mut self, place: &Place, is_folder: bool, now: u64) -> Result<Inode> {
        require(place.inode.is_none(), Errno::Exists)?;
        require(is_folder || !place.must_be_folder, Errno::IsFolder)?;
        let (folder, name) = place.entry()?;
        require(self.nodes[&folder].parent.is_some(), Errno::NotFound)?;
        self.space = self.space.checked_sub(NODE_BYTES).ok_or(Errno::NoSpace)?;
        let contents = if is_folder {
            Contents::Folder(BTreeMap::new())
        } else {
            Contents::Written(Vec::new())
        };
        let inode = self.add(contents, folder, now);
        self.node(inode).is_as_given = false;
        self.node(inode).overhead = NODE_BYTES;
        self.link(folder, name, inode);
        Ok(inode)
    }

    pub fn delete(&mut self, place: &Place, is_folder: bool) -> Result {
        let inode = place.existing()?;
        let (folder, name) = place.entry()?;
        match is_folder {
            true => require(self.entries(inode)?.is_empty(), Errno::NotEmpty)?,
            false => require(!self.is_folder(inode), Errno::IsFolder)?,
        }
        self.unlink(folder, name);
        self.node(inode).parent = None;
        self.free_if_unused(inode);
        Ok(())
    }

    pub fn rename(&mut self, from: &Place, to: &Place) -> Result {
        let inode = from.existing()?;
        let (old_folder, old_name) = from.entry()?;
        let (folder, name) = to.entry()?;
        if to.inode == Some(inode) {
            return Ok(());
        }
        // A folder cannot move into itself.
        let mut above = folder;
        while above != ROOT {
            require(above != inode, Errno::Invalid)?;
            above = self.nodes[&above].parent.ok_or(Errno::NotFound)?;
        }
        if to.inode.is_some() {
            self.delete(to, self.is_folder(inode))?;
        }
        self.unlink(old_folder, old_name);
        self.link(folder, name, inode);
        self.node(inode).is_as_given = false;
        Ok(())
    }

    pub fn open(&mut self, inode: Inode) {
        self.node(inode).opened += 1;
    }

    pub fn close(&mut self, inode: Inode) {
        self.node(inode).opened -= 1;
        self.free_if_unused(inode);
    }

    fn free_if_unused(&mut self, inode: Inode) {
        if let Node { parent: None, opened: 0, overhead, .. } = self.nodes[&inode] {
            self.space += overhead + self.written_bytes(inode);
            self.nodes.remove(&inode);
        }
    }

    fn written_bytes(&self, inode: Inode) -> u64 {
        match &self.nodes[&inode].contents {
            Contents::Written(bytes) => bytes.len() as u64,
            _ => 0,
        }
    }

    /// Returns how many bytes there were.
    pub fn read(&mut self, inode: Inode, offset: u64, into: &mut [u8]) -> io::Result<u64> {
        let length = self.size(inode).saturating_sub(offset).min(into.len() as u64);
        let into = &mut into[..length as usize];
        match &self.nodes[&inode].contents {
            _ if length == 0 => {}
            Contents::Folder(_) => {}
            Contents::Written(bytes) => {
                into.copy_from_slice(&bytes[offset as usize..][..into.len()])
            }
            Contents::Input(path, _) => {
                let mut file = match self.open_input.take() {
                    Some((open, file)) if open == inode => file,
                    _ => File::open(path)?,
                };
                file.seek(SeekFrom::Start(offset))?;
                file.read_exact(into)?;
                self.open_input = Some((inode, file));
            }
        }
        Ok(length)
    }

    /// Calls `take` with all of a file's contents, piece by piece.
    pub fn read_whole(
        &mut self,
        inode: Inode,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let size = self.size(inode);
        let mut piece = vec![0; size.min(PIECE_BYTES) as usize];
        for offset in (0..size).step_by(PIECE_BYTES as usize) {
            let length = self.read(inode, offset, &mut piece)?;
            take(&piece[..length as usize])?;
        }
        Ok(())
    }

    /// Gives a file this size, and returns its contents so that they can be changed.
    pub fn resize(&mut self, inode: Inode, size: u64, now: u64) -> Result<&mut [u8]> {
        let available = self.space + self.written_bytes(inode);
        require(size <= available, Errno::NoSpace)?;
        if matches!(self.nodes[&inode].contents, Contents::Input(..)) {
            let mut bytes = vec![0; size as usize];
            self.read(inode, 0, &mut bytes)?;
            self.node(inode).contents = Contents::Written(bytes);
        }
        self.space = available - size;
        let node = self.node(inode);
        node.modified = now;
        node.is_as_given = false;
        let Contents::Written(bytes) = &mut node.contents else {
            return Err(Errno::IsFolder.into());
        };
        bytes.resize(size as usize, 0);
        if bytes.len() < bytes.capacity() / 4 {
            bytes.shrink_to_fit();
        }
        Ok(bytes)
    }

    /// Every file and folder, sorted by the parts of their paths. The error is the start of a path that is too long.
    pub fn listing(&self) -> std::result::Result<Vec<Listed>, String> {
        let mut listing = Vec::new();
        let mut unvisited = vec![(String::new(), ROOT, false)];
        while let Some((path, inode, is_moved)) = unvisited.pop() {
            if path.len() > MAX_PATH_BYTES {
                return Err(path);
            }
            let is_changed = is_moved || !self.nodes[&inode].is_as_given;
            let slash = if path.is_empty() { "" } else { "/" };
            let child = |(name, &inode)| (format!("{path}{slash}{name}"), inode, is_changed);
            unvisited.extend(self.entries(inode).into_iter().flatten().rev().map(child));
            if inode != ROOT {
                listing.push(Listed { path, inode, is_changed });
            }
        }
        Ok(listing)
    }
}
