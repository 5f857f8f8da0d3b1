//! The functions of WASI preview 1, for one task. Their arguments and structures are those of its specification.

#![allow(clippy::too_many_arguments, reason = "WASI's own signatures")]

use std::io;

use idlegrid_common::SplitMix64;

use crate::errno::{Errno, Halt, Result, require};
use crate::file_system::{FileSystem, Inode, NANOSECONDS, Place, ROOT};
use crate::guest_memory::{Buffer, GuestMemory as Memory};

const MAX_DESCRIPTORS: usize = 1024;
/// The descriptor of the task's folder, and its name.
const FOLDER: u32 = 3;
const FOLDER_NAME: &[u8] = b"/";
/// Each reading of a clock advances it by this many nanoseconds, so that a loop that waits for a time ends.
const TICK: u64 = 1_000_000;
/// A task starts at a time from this many seconds after 1970 to twice as many, which fits 31 bits.
const EARLIEST_START: u64 = 1_000_000_000;
/// A file's offset is at most this, which JavaScript's numbers hold exactly.
const MAX_OFFSET: i128 = 1 << 52;

const REALTIME_CLOCK: u32 = 0;
const CLOCKS: u32 = 4;
const TYPE_UNKNOWN: u64 = 0;
const TYPE_FOLDER: u64 = 3;
const TYPE_FILE: u64 = 4;
const RIGHT_TO_READ: u64 = 1 << 1;
const RIGHT_TO_WRITE: u64 = 1 << 6;
const ALL_RIGHTS: u64 = (1 << 30) - 1;
const APPEND: u32 = 1;
const ALL_FLAGS: u32 = 31;
const OPEN_CREATE: u32 = 1;
const OPEN_FOLDER: u32 = 2;
const OPEN_EXCLUSIVE: u32 = 4;
const OPEN_TRUNCATE: u32 = 8;
const SET_MODIFIED: u32 = 4;
const SET_MODIFIED_NOW: u32 = 8;
const SUBSCRIPTION_BYTES: u64 = 48;
const EVENT_BYTES: u64 = 32;
const CLOCK_EVENT: u8 = 0;

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Takes what a task prints.
pub trait Console {
    fn print(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()>;

    /// Says that the task's state has been saved, as it is after all that it has printed so far.
    fn announce_state(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Target {
    /// A standard input that has nothing.
    Empty,
    Output(Stream),
    Node(Inode),
}

#[derive(Clone, Copy)]
struct Descriptor {
    target: Target,
    offset: u64,
    rights: u64,
    flags: u32,
}

/// The time at which the task with this number starts, and its random numbers.
pub fn start_of(seed: u32, number: u64) -> (u64, SplitMix64) {
    // Tasks start in different seconds, since many programs seed their own random numbers with the time.
    let second =
        (SplitMix64::new(seed.into()).next_u64() % EARLIEST_START + number) % EARLIEST_START;
    let random = SplitMix64::new(SplitMix64::new(u64::from(seed) << 32 | number).next_u64());
    ((EARLIEST_START + second) * NANOSECONDS, random)
}

pub struct Wasi {
    pub files: FileSystem,
    pub console: Box<dyn Console>,
    arguments: Vec<String>,
    /// Each as `NAME=value`.
    variables: Vec<String>,
    descriptors: Vec<Option<Descriptor>>,
    pub random: SplitMix64,
    /// In nanoseconds: when the task started, and how long it has run.
    started: u64,
    pub elapsed: u64,
    /// The file that the last call has renamed, or has closed after it was open for writing.
    pub finished_file: Option<Inode>,
}

impl Wasi {
    pub fn new(
        mut files: FileSystem,
        console: Box<dyn Console>,
        arguments: Vec<String>,
        variables: Vec<String>,
        stdin: Option<Inode>,
        (started, random): (u64, SplitMix64),
    ) -> Self {
        stdin.into_iter().chain([ROOT]).for_each(|inode| files.open(inode));
        let descriptors = [
            (stdin.map_or(Target::Empty, Target::Node), RIGHT_TO_READ),
            (Target::Output(Stream::Stdout), RIGHT_TO_WRITE),
            (Target::Output(Stream::Stderr), RIGHT_TO_WRITE),
            (Target::Node(ROOT), ALL_RIGHTS),
        ];
        let open = |(target, rights)| Some(Descriptor { target, offset: 0, rights, flags: 0 });
        let descriptors = descriptors.map(open).into();
        Self {
            files,
            console,
            arguments,
            variables,
            descriptors,
            random,
            started,
            elapsed: 0,
            finished_file: None,
        }
    }

    fn now(&self) -> u64 {
        self.started.wrapping_add(self.elapsed)
    }

    fn descriptor(&mut self, fd: u32) -> Result<&mut Descriptor> {
        let found = self.descriptors.get_mut(fd as usize).and_then(Option::as_mut);
        Ok(found.ok_or(Errno::BadDescriptor)?)
    }

    /// The target of a descriptor that has this right, and that is no folder.
    fn target(&mut self, fd: u32, right: u64) -> Result<Target> {
        let Descriptor { target, rights, .. } = *self.descriptor(fd)?;
        require(self.file_type(target) != TYPE_FOLDER, Errno::IsFolder)?;
        require(rights & right == right, Errno::BadDescriptor).map(|()| target)
    }

    fn file(&mut self, fd: u32, right: u64) -> Result<Inode> {
        match self.target(fd, right)? {
            Target::Node(inode) => Ok(inode),
            _ => Err(Errno::NotSeekable.into()),
        }
    }

    fn folder(&mut self, fd: u32) -> Result<Inode> {
        let target = self.descriptor(fd)?.target;
        match target {
            Target::Node(inode) if self.files.is_folder(inode) => Ok(inode),
            _ => Err(Errno::NotFolder.into()),
        }
    }

    fn place(&mut self, memory: &mut Memory, fd: u32, path: u32, length: u32) -> Result<Place> {
        let base = self.folder(fd)?;
        self.files.find(base, &memory.path(path, length)?)
    }

    /// The standard streams are of an unknown type, so that no program takes them for a terminal.
    fn file_type(&self, target: Target) -> u64 {
        match target {
            Target::Node(inode) if self.files.is_folder(inode) => TYPE_FOLDER,
            Target::Node(_) => TYPE_FILE,
            _ => TYPE_UNKNOWN,
        }
    }

    fn write_status(&self, memory: &mut Memory, target: Target, out: u32) -> Result {
        let Target::Node(inode) = target else { return memory.write_u64s(out, &[0; 8]) };
        let time = self.files.modified(inode);
        let size = self.files.size(inode);
        memory.write_u64s(out, &[1, inode, self.file_type(target), 1, size, time, time, time])
    }

    fn set_times(&mut self, inode: Inode, modified: u64, flags: u32) {
        if flags & SET_MODIFIED_NOW != 0 {
            self.files.set_modified(inode, self.now());
        } else if flags & SET_MODIFIED != 0 {
            self.files.set_modified(inode, modified);
        }
    }

    fn read_at(
        &mut self,
        memory: &mut Memory,
        inode: Inode,
        buffers: &[Buffer],
        offset: u64,
    ) -> Result<u64> {
        buffers.iter().try_fold(0, |done, &buffer| {
            Ok(done + self.files.read(inode, offset.saturating_add(done), memory.bytes(buffer)?)?)
        })
    }

    fn write_at(
        &mut self,
        memory: &mut Memory,
        inode: Inode,
        buffers: &[Buffer],
        offset: u64,
    ) -> Result<u64> {
        let length = buffers.iter().map(|buffer| buffer.length).sum();
        if length > 0 {
            let size = self.files.size(inode).max(offset.saturating_add(length));
            let now = self.now();
            let mut rest = &mut self.files.resize(inode, size, now)?[offset as usize..];
            for &buffer in buffers {
                io::Write::write_all(&mut rest, memory.bytes(buffer)?)?;
            }
        }
        Ok(length)
    }

    pub fn args_get(&mut self, memory: &mut Memory, pointers: u32, texts: u32) -> Result {
        write_strings(memory, &self.arguments, pointers, texts)
    }

    pub fn args_sizes_get(&mut self, memory: &mut Memory, count: u32, bytes: u32) -> Result {
        write_sizes(memory, &self.arguments, count, bytes)
    }

    pub fn environ_get(&mut self, memory: &mut Memory, pointers: u32, texts: u32) -> Result {
        write_strings(memory, &self.variables, pointers, texts)
    }

    pub fn environ_sizes_get(&mut self, memory: &mut Memory, count: u32, bytes: u32) -> Result {
        write_sizes(memory, &self.variables, count, bytes)
    }

    pub fn clock_res_get(&mut self, memory: &mut Memory, clock: u32, out: u32) -> Result {
        require(clock < CLOCKS, Errno::Invalid)?;
        memory.write_u64s(out, &[TICK])
    }

    pub fn clock_time_get(
        &mut self,
        memory: &mut Memory,
        clock: u32,
        _precision: u64,
        out: u32,
    ) -> Result {
        require(clock < CLOCKS, Errno::Invalid)?;
        self.elapsed = self.elapsed.wrapping_add(TICK);
        memory.write_u64s(out, &[if clock == REALTIME_CLOCK { self.now() } else { self.elapsed }])
    }

    pub fn fd_advise(
        &mut self,
        _: &mut Memory,
        fd: u32,
        _offset: u64,
        _length: u64,
        _advice: u32,
    ) -> Result {
        self.descriptor(fd).map(drop)
    }

    pub fn fd_allocate(&mut self, _: &mut Memory, fd: u32, offset: u64, length: u64) -> Result {
        let inode = self.file(fd, RIGHT_TO_WRITE)?;
        let size = self.files.size(inode).max(offset.saturating_add(length));
        self.files.resize(inode, size, self.now()).map(drop)
    }

    pub fn fd_close(&mut self, _: &mut Memory, fd: u32) -> Result {
        if let Descriptor { target: Target::Node(inode), rights, .. } = *self.descriptor(fd)? {
            self.files.close(inode);
            self.finished_file = (rights & RIGHT_TO_WRITE != 0).then_some(inode);
        }
        self.descriptors[fd as usize] = None;
        Ok(())
    }

    pub fn fd_datasync(&mut self, _: &mut Memory, fd: u32) -> Result {
        self.descriptor(fd).map(drop)
    }

    pub fn fd_sync(&mut self, _: &mut Memory, fd: u32) -> Result {
        self.descriptor(fd).map(drop)
    }

    pub fn fd_fdstat_get(&mut self, memory: &mut Memory, fd: u32, out: u32) -> Result {
        let Descriptor { target, rights, flags, .. } = *self.descriptor(fd)?;
        memory
            .write_u64s(out, &[self.file_type(target) | u64::from(flags) << 16, rights, ALL_RIGHTS])
    }

    pub fn fd_fdstat_set_flags(&mut self, _: &mut Memory, fd: u32, flags: u32) -> Result {
        self.descriptor(fd)?.flags = flags & ALL_FLAGS;
        Ok(())
    }

    pub fn fd_fdstat_set_rights(
        &mut self,
        _: &mut Memory,
        fd: u32,
        rights: u64,
        _inherited: u64,
    ) -> Result {
        self.descriptor(fd)?.rights &= rights;
        Ok(())
    }

    pub fn fd_filestat_get(&mut self, memory: &mut Memory, fd: u32, out: u32) -> Result {
        let target = self.descriptor(fd)?.target;
        self.write_status(memory, target, out)
    }

    pub fn fd_filestat_set_size(&mut self, _: &mut Memory, fd: u32, size: u64) -> Result {
        let inode = self.file(fd, RIGHT_TO_WRITE)?;
        self.files.resize(inode, size, self.now()).map(drop)
    }

    pub fn fd_filestat_set_times(
        &mut self,
        _: &mut Memory,
        fd: u32,
        _accessed: u64,
        modified: u64,
        flags: u32,
    ) -> Result {
        if let Target::Node(inode) = self.descriptor(fd)?.target {
            self.set_times(inode, modified, flags);
        }
        Ok(())
    }

    pub fn fd_pread(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        list: u32,
        count: u32,
        offset: u64,
        out: u32,
    ) -> Result {
        let inode = self.file(fd, RIGHT_TO_READ)?;
        let buffers = memory.buffers(list, count)?;
        let bytes = self.read_at(memory, inode, &buffers, offset)?;
        memory.write_u32(out, bytes)
    }

    pub fn fd_pwrite(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        list: u32,
        count: u32,
        offset: u64,
        out: u32,
    ) -> Result {
        let inode = self.file(fd, RIGHT_TO_WRITE)?;
        let buffers = memory.buffers(list, count)?;
        let bytes = self.write_at(memory, inode, &buffers, offset)?;
        memory.write_u32(out, bytes)
    }

    pub fn fd_prestat_get(&mut self, memory: &mut Memory, fd: u32, out: u32) -> Result {
        require(fd == FOLDER, Errno::BadDescriptor)?;
        memory.write_u64s(out, &[(FOLDER_NAME.len() as u64) << 32])
    }

    pub fn fd_prestat_dir_name(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        out: u32,
        length: u32,
    ) -> Result {
        require(fd == FOLDER, Errno::BadDescriptor)?;
        require(length as usize >= FOLDER_NAME.len(), Errno::NameTooLong)?;
        memory.write(out, FOLDER_NAME)
    }

    pub fn fd_read(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        list: u32,
        count: u32,
        out: u32,
    ) -> Result {
        let Target::Node(inode) = self.target(fd, RIGHT_TO_READ)? else {
            return memory.write_u32(out, 0);
        };
        let buffers = memory.buffers(list, count)?;
        let offset = self.descriptor(fd)?.offset;
        let bytes = self.read_at(memory, inode, &buffers, offset)?;
        self.descriptor(fd)?.offset = offset + bytes;
        memory.write_u32(out, bytes)
    }

    pub fn fd_write(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        list: u32,
        count: u32,
        out: u32,
    ) -> Result {
        let target = self.target(fd, RIGHT_TO_WRITE)?;
        let buffers = memory.buffers(list, count)?;
        match target {
            Target::Empty => {}
            Target::Output(stream) => {
                for &buffer in buffers.iter().filter(|buffer| buffer.length > 0) {
                    self.console.print(stream, memory.bytes(buffer)?)?;
                }
            }
            Target::Node(inode) => {
                let Descriptor { offset, flags, .. } = *self.descriptor(fd)?;
                let offset = if flags & APPEND != 0 { self.files.size(inode) } else { offset };
                let bytes = self.write_at(memory, inode, &buffers, offset)?;
                self.descriptor(fd)?.offset = offset + bytes;
            }
        }
        memory.write_u32(out, buffers.iter().map(|buffer| buffer.length).sum())
    }

    /// An entry's cookie is its place in the list.
    pub fn fd_readdir(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        into: u32,
        length: u32,
        cookie: u64,
        out: u32,
    ) -> Result {
        let folder = self.folder(fd)?;
        let named = self.files.entries(folder)?.iter().map(|(name, &inode)| (&name[..], inode));
        let all = [(".", folder), ("..", self.files.parent(folder))].into_iter().chain(named);
        let mut listing = Vec::new();
        for (next, (name, inode)) in (1..).zip(all).skip_while(|&(next, _)| next <= cookie) {
            if listing.len() >= length as usize {
                break;
            }
            let sizes = name.len() as u64 | self.file_type(Target::Node(inode)) << 32;
            listing.extend([next, inode, sizes].into_iter().flat_map(u64::to_le_bytes));
            listing.extend(name.as_bytes());
        }
        listing.truncate(length as usize);
        memory.write(into, &listing)?;
        memory.write_u32(out, listing.len() as u64)
    }

    pub fn fd_renumber(&mut self, memory: &mut Memory, from: u32, to: u32) -> Result {
        self.descriptor(from)?;
        if from != to {
            self.fd_close(memory, to)?;
            self.descriptors.swap(from as usize, to as usize);
        }
        Ok(())
    }

    pub fn fd_seek(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        distance: i64,
        whence: u32,
        out: u32,
    ) -> Result {
        let inode = self.file(fd, 0)?;
        let origins = [0, self.descriptor(fd)?.offset, self.files.size(inode)];
        let origin = *origins.get(whence as usize).ok_or(Errno::Invalid)?;
        let offset = i128::from(origin) + i128::from(distance);
        require((0..=MAX_OFFSET).contains(&offset), Errno::Invalid)?;
        self.descriptor(fd)?.offset = offset as u64;
        memory.write_u64s(out, &[offset as u64])
    }

    pub fn fd_tell(&mut self, memory: &mut Memory, fd: u32, out: u32) -> Result {
        self.fd_seek(memory, fd, 0, 1, out)
    }

    pub fn path_create_directory(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        path: u32,
        length: u32,
    ) -> Result {
        let place = self.place(memory, fd, path, length)?;
        self.files.create(&place, true, self.now()).map(drop)
    }

    pub fn path_filestat_get(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        _lookup: u32,
        path: u32,
        length: u32,
        out: u32,
    ) -> Result {
        let inode = self.place(memory, fd, path, length)?.existing()?;
        self.write_status(memory, Target::Node(inode), out)
    }

    pub fn path_filestat_set_times(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        _lookup: u32,
        path: u32,
        length: u32,
        _accessed: u64,
        modified: u64,
        flags: u32,
    ) -> Result {
        let inode = self.place(memory, fd, path, length)?.existing()?;
        self.set_times(inode, modified, flags);
        Ok(())
    }

    pub fn path_open(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        _lookup: u32,
        path: u32,
        length: u32,
        how: u32,
        rights: u64,
        _inherited: u64,
        flags: u32,
        out: u32,
    ) -> Result {
        let place = self.place(memory, fd, path, length)?;
        let new =
            self.descriptors.iter().position(Option::is_none).unwrap_or(self.descriptors.len());
        require(new < MAX_DESCRIPTORS, Errno::TooManyOpen)?;
        let has = |flag| how & flag != 0;
        let inode = match has(OPEN_CREATE) && (place.inode.is_none() || has(OPEN_EXCLUSIVE)) {
            true => self.files.create(&place, false, self.now())?,
            false => place.existing()?,
        };
        if self.files.is_folder(inode) {
            let is_for_writing = rights & RIGHT_TO_WRITE != 0 && !has(OPEN_FOLDER);
            require(!is_for_writing && !has(OPEN_TRUNCATE), Errno::IsFolder)?;
        } else {
            require(!has(OPEN_FOLDER), Errno::NotFolder)?;
            if has(OPEN_TRUNCATE) {
                self.files.resize(inode, 0, self.now())?;
            }
        }
        self.files.open(inode);
        self.descriptors.resize(self.descriptors.len().max(new + 1), None);
        self.descriptors[new] = Some(Descriptor {
            target: Target::Node(inode),
            offset: 0,
            rights: rights & ALL_RIGHTS,
            flags: flags & ALL_FLAGS,
        });
        memory.write_u32(out, new as u64)
    }

    /// Nothing is a link.
    pub fn path_readlink(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        path: u32,
        length: u32,
        _into: u32,
        _size: u32,
        _out: u32,
    ) -> Result {
        self.place(memory, fd, path, length)?.existing()?;
        Err(Errno::Invalid.into())
    }

    pub fn path_remove_directory(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        path: u32,
        length: u32,
    ) -> Result {
        let place = self.place(memory, fd, path, length)?;
        self.files.delete(&place, true)
    }

    pub fn path_rename(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        path: u32,
        length: u32,
        new_fd: u32,
        new_path: u32,
        new_length: u32,
    ) -> Result {
        let from = self.place(memory, fd, path, length)?;
        let to = self.place(memory, new_fd, new_path, new_length)?;
        self.files.rename(&from, &to)?;
        self.finished_file = from.inode;
        Ok(())
    }

    pub fn path_unlink_file(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        path: u32,
        length: u32,
    ) -> Result {
        let place = self.place(memory, fd, path, length)?;
        self.files.delete(&place, false)
    }

    /// Every descriptor is always ready. If only clocks are waited for, the time jumps to the first of them.
    pub fn poll_oneoff(
        &mut self,
        memory: &mut Memory,
        list: u32,
        events: u32,
        count: u32,
        out: u32,
    ) -> Result {
        require((1..=MAX_DESCRIPTORS).contains(&(count as usize)), Errno::Invalid)?;
        let mut waits = Vec::new();
        for at in (0..count.into()).map(|index: u64| u64::from(list) + index * SUBSCRIPTION_BYTES) {
            let tag = u64::from_le_bytes(memory.read(at)?);
            let [kind] = memory.read(at + 8)?;
            let clock = u32::from_le_bytes(memory.read(at + 16)?);
            let time = u64::from_le_bytes(memory.read(at + 24)?);
            let [flags] = memory.read(at + 40)?;
            let now = if clock == REALTIME_CLOCK { self.now() } else { self.elapsed };
            let wait = match kind {
                CLOCK_EVENT if flags & 1 != 0 => time.saturating_sub(now),
                CLOCK_EVENT => time,
                _ => 0,
            };
            waits.push((tag, kind, wait));
        }
        let shortest = waits.iter().map(|&(_, _, wait)| wait).min().unwrap_or(0);
        self.elapsed = self.elapsed.wrapping_add(shortest);
        waits.retain(|&(_, _, wait)| wait == shortest);
        for (index, &(tag, kind, _)) in (0..).zip(&waits) {
            let event = [tag, u64::from(kind) << 16, (kind != CLOCK_EVENT).into(), 0];
            memory.write_u64s(u64::from(events) + index * EVENT_BYTES, &event)?;
        }
        memory.write_u32(out, waits.len() as u64)
    }

    pub fn proc_raise(&mut self, _: &mut Memory, signal: u32) -> Result {
        Err(Halt::Fault(format!("raised signal {signal}")).into())
    }

    pub fn random_get(&mut self, memory: &mut Memory, into: u32, length: u32) -> Result {
        for word in memory.bytes(Buffer::new(into, length))?.chunks_mut(8) {
            word.copy_from_slice(&self.random.next_u64().to_le_bytes()[..word.len()]);
        }
        Ok(())
    }
}

fn write_sizes(memory: &mut Memory, strings: &[String], count: u32, bytes: u32) -> Result {
    memory.write_u32(count, strings.len() as u64)?;
    memory.write_u32(bytes, strings.iter().map(|text| text.len() as u64 + 1).sum())
}

fn write_strings(memory: &mut Memory, strings: &[String], pointers: u32, texts: u32) -> Result {
    let mut address = u64::from(texts);
    for (pointer, text) in (u64::from(pointers)..).step_by(4).zip(strings) {
        memory.write_u32(pointer, address)?;
        memory.write(address, &[text.as_bytes(), &[0]].concat())?;
        address += text.len() as u64 + 1;
    }
    Ok(())
}
