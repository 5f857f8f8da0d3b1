//! A zip of files, made piece by piece as it is sent.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::mpsc;

use zip::write::{SimpleFileOptions, StreamWriter};
use zip::{CompressionMethod, ZipWriter};

use crate::content::PIECE_BYTES;
use crate::{Content, Source};

/// The fastest level that leaves data which cannot be compressed, such as a PNG, at its size.
const LEVEL: i64 = 2;
/// A file of this size may be over 4 GiB once it is deflated, and so needs the 64-bit extension.
const LARGE_BYTES: u64 = 4000 << 20;

/// Yields the pieces of the zip.
///
/// A file's size and checksum follow it. Readers that take a zip as a stream, such as Java's, allow that only for
/// a deflated file, so every file is deflated.
pub struct Bundle<I> {
    files: I,
    open: Option<io::Take<Box<dyn Source>>>,
    /// The name of the file that was started last.
    name: Option<String>,
    writer: Option<ZipWriter<StreamWriter<Pipe>>>,
    written: mpsc::Receiver<Vec<u8>>,
}

/// Bytes for one file of a zip.
pub struct Entry {
    name: String,
    content: Content,
    range: Range<u64>,
    /// Whether the next entries may have the same name, and add to the file.
    may_grow: bool,
}

impl Entry {
    /// A file with these contents.
    pub fn whole(name: String, content: Content) -> Self {
        let range = 0..content.length;
        Self::part(name, content, range)
    }

    /// A file with a range of these contents.
    pub fn part(name: String, content: Content, range: Range<u64>) -> Self {
        Self { name, content, range, may_grow: false }
    }

    /// Bytes for the end of a file. Consecutive entries of this sort with one name make one file.
    pub fn appended(name: &str, content: Content, range: Range<u64>) -> Self {
        Self { may_grow: true, ..Self::part(name.into(), content, range) }
    }
}

struct Pipe(mpsc::Sender<Vec<u8>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Nobody listens once a download is abandoned.
        self.0.send(bytes.to_vec()).ok();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<I: Iterator<Item = io::Result<Entry>>> Bundle<I> {
    /// A zip of these files.
    pub fn new(files: I) -> Self {
        let (pipe, written) = mpsc::channel();
        Self {
            files,
            open: None,
            name: None,
            writer: Some(ZipWriter::new_stream(Pipe(pipe))),
            written,
        }
    }

    fn advance(&mut self, mut writer: ZipWriter<StreamWriter<Pipe>>) -> io::Result<()> {
        let mut source = match self.open.take() {
            Some(source) => source,
            None => {
                let Some(Entry { name, content, range, may_grow }) =
                    self.files.next().transpose()?
                else {
                    return Ok(writer.finish().map(drop)?);
                };
                let options = SimpleFileOptions::default()
                    .compression_method(CompressionMethod::Deflated)
                    .compression_level(Some(LEVEL))
                    .large_file(may_grow || range.end - range.start >= LARGE_BYTES);
                if !may_grow || self.name.as_ref() != Some(&name) {
                    writer.start_file(&*self.name.insert(name), options)?;
                }
                content.open(range.start)?.take(range.end - range.start)
            }
        };
        let mut piece = Vec::with_capacity(PIECE_BYTES.min(source.limit() as usize));
        let length = source.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece)?;
        writer.write_all(&piece)?;
        (self.open, self.writer) = ((length == PIECE_BYTES).then_some(source), Some(writer));
        Ok(())
    }
}

impl<I: Iterator<Item = io::Result<Entry>>> Iterator for Bundle<I> {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        let writer = self.writer.take()?;
        Some(self.advance(writer).map(|()| self.written.try_iter().collect::<Vec<_>>().concat()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_of_any_length_come_out_as_they_went_in() {
        let files = [0, 1, PIECE_BYTES, 2 * PIECE_BYTES + 1]
            .map(|length| (0..length).map(|at| (at % 251) as u8).collect::<Vec<_>>());
        let named =
            files.iter().map(|file| Ok(Entry::whole(file.len().to_string(), file.clone().into())));
        let pieces: Vec<_> = Bundle::new(named).map(Result::unwrap).collect();
        assert!(pieces.iter().all(|piece| piece.len() < PIECE_BYTES + 1024));
        let mut zip = zip::ZipArchive::new(io::Cursor::new(pieces.concat())).unwrap();
        for file in files {
            let mut found = Vec::new();
            let mut entry = zip.by_name(&file.len().to_string()).unwrap();
            assert_eq!(entry.compression(), CompressionMethod::Deflated);
            entry.read_to_end(&mut found).unwrap();
            assert!(found == file);
        }
    }
}
