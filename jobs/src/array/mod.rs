//! Arrays of numbers in files. Whatever a file's order and byte order, what is read from here is in
//! C order and little-endian, and only a bounded piece is in memory at a time.

mod csv_writer;
pub mod npy;
mod reader;
pub(crate) mod table;

use std::io::{self, Read, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use idlegrid_common::with_scalar;

pub use self::csv_writer::CsvWriter;
use self::npy::Header;
pub(crate) use self::reader::ArrayReader;
use idlegrid_files::{Content, Draft, PIECE_BYTES};

/// How much of an array in Fortran order is transposed at a time.
const BAND_BYTES: u64 = 16 << 20;
/// Reading through a gap of up to this size is quicker than seeking past it.
const SMALL_GAP_BYTES: u64 = 4096;

pub(crate) struct Array {
    pub header: Header,
    pub content: Content,
    /// Whether it was read from a table, which has no type of its own.
    pub is_text: bool,
}

impl Array {
    /// How many numbers it has.
    pub fn len(&self) -> u64 {
        self.header.shape.iter().product()
    }

    /// The length of its first axis.
    pub fn rows(&self) -> u64 {
        self.header.shape.first().copied().unwrap_or(1)
    }

    pub fn row_len(&self) -> u64 {
        self.len() / self.rows()
    }

    pub fn row_bytes(&self) -> u64 {
        self.row_len() * self.header.scalar.bytes() as u64
    }

    /// Where in its file the numbers are.
    fn extent(&self) -> Range<u64> {
        self.header.start..self.header.start + self.rows() * self.row_bytes()
    }

    /// A file with its numbers in C order and little-endian, and their range in it. That is its own file, if possible.
    pub fn in_place(&self, drafts: &Path) -> io::Result<(Content, Range<u64>)> {
        if !self.header.is_swapped && !self.header.is_fortran {
            return Ok((self.content.clone(), self.extent()));
        }
        self.bare(drafts).map(|content| (content.clone(), 0..content.length))
    }

    /// A file of its numbers and nothing else.
    pub fn bare(&self, drafts: &Path) -> io::Result<Content> {
        let mut draft = Draft::new(drafts);
        if self.header.is_fortran {
            let band = (BAND_BYTES / self.row_bytes()).max(1);
            for first in (0..self.rows()).step_by(band as usize) {
                draft.write_all(&self.read_rows(first..self.rows().min(first + band))?)?;
            }
        } else {
            self.content.each_piece(self.extent(), PIECE_BYTES, |piece| {
                self.unswap(piece);
                draft.write_all(piece)
            })?;
        }
        Ok(draft.finish())
    }

    pub fn read_rows(&self, rows: Range<u64>) -> io::Result<Vec<u8>> {
        if !self.header.is_fortran {
            return self.read_box(rows, 0..self.row_len());
        }
        let turned = self.read_runs(rows, self.rows(), 0..self.row_len())?;
        Ok(self.transposed(&turned, &self.header.shape[1..]))
    }

    /// Some columns of some rows, of an array with at most two axes if it is in Fortran order.
    pub fn read_box(&self, rows: Range<u64>, columns: Range<u64>) -> io::Result<Vec<u8>> {
        if !self.header.is_fortran {
            return self.read_runs(columns, self.row_len(), rows);
        }
        let width = columns.end - columns.start;
        Ok(self.transposed(&self.read_runs(rows, self.rows(), columns)?, &[width]))
    }

    /// The numbers at `run` of each of these `lines`, which are `stride` numbers apart in the file.
    fn read_runs(&self, run: Range<u64>, stride: u64, lines: Range<u64>) -> io::Result<Vec<u8>> {
        let size = self.header.scalar.bytes() as u64;
        let run_bytes = ((run.end - run.start) * size) as usize;
        let stride = stride * size;
        let mut numbers = vec![0; run_bytes * (lines.end - lines.start) as usize];
        let mut at = self.header.start + lines.start * stride + run.start * size;
        let mut source = self.content.open(at)?;
        match stride - run_bytes as u64 {
            0 => source.read_exact(&mut numbers)?,
            gap @ ..=SMALL_GAP_BYTES => {
                let mut source = io::BufReader::with_capacity(PIECE_BYTES, source);
                for run in numbers.chunks_exact_mut(run_bytes) {
                    source.read_exact(run)?;
                    source.seek_relative(gap as i64)?;
                }
            }
            _ => {
                for run in numbers.chunks_exact_mut(run_bytes) {
                    source.seek(SeekFrom::Start(at))?;
                    source.read_exact(run)?;
                    at += stride;
                }
            }
        }
        self.unswap(&mut numbers);
        Ok(numbers)
    }

    fn unswap(&self, numbers: &mut [u8]) {
        if self.header.is_swapped {
            with_scalar!(self.header.scalar, T => {
                numbers.as_chunks_mut::<{ size_of::<T>() }>().0.iter_mut().for_each(|n| n.reverse());
            });
        }
    }

    /// From Fortran order to C order, for numbers whose axes after the first are `row_shape`.
    fn transposed(&self, numbers: &[u8], row_shape: &[u64]) -> Vec<u8> {
        with_scalar!(self.header.scalar, T => {
            transpose::<{ size_of::<T>() }>(numbers.as_chunks().0, row_shape).into_flattened()
        })
    }
}

fn transpose<const SIZE: usize>(numbers: &[[u8; SIZE]], row_shape: &[u64]) -> Vec<[u8; SIZE]> {
    /// Rows that are written together, which keeps both sides in the CPU's cache.
    const ROWS_AT_A_TIME: usize = 16;
    let row_len = row_shape.iter().product::<u64>() as usize;
    let rows = numbers.len() / row_len;
    // An element's indices are the same in both orders, but their significance is reversed.
    let in_c_order = |mut place: u64| match row_shape {
        [_] => place,
        _ => row_shape.iter().fold(0, |turned, length| {
            let digit = place % length;
            place /= length;
            turned * length + digit
        }),
    };
    let mut turned = vec![[0; SIZE]; numbers.len()];
    for (index, band) in turned.chunks_mut(ROWS_AT_A_TIME * row_len).enumerate() {
        for (place, column) in (0..).zip(numbers.chunks_exact(rows)) {
            let targets = band[in_c_order(place) as usize..].iter_mut().step_by(row_len);
            targets.zip(&column[index * ROWS_AT_A_TIME..]).for_each(|(to, from)| *to = *from);
        }
    }
    turned
}
