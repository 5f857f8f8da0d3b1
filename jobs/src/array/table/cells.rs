//! Cuts a table's text into cells, one at a time, since a single line may have millions.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

/// What spreadsheets write for a formula that has failed. A line that starts with one is no comment.
const ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"];
/// The rest of a longer cell is dropped. It is neither a number nor a name.
const MAX_CELL_BYTES: usize = 1024;

pub struct Cells<'a> {
    rest: &'a [u8],
    delimiter: u8,
    reader: Reader,
    cell: [u8; MAX_CELL_BYTES],
    is_within_row: bool,
    /// The number of the line on which the present row starts, from 1.
    pub line: u64,
    next_line: u64,
    /// The blank lines just before the present row.
    pub blank_lines: u64,
}

impl<'a> Cells<'a> {
    /// `text` has `\n` for every line's end.
    pub fn new(text: &'a str, delimiter: u8) -> Self {
        Self {
            rest: text.as_bytes(),
            delimiter,
            reader: ReaderBuilder::new().delimiter(delimiter).build(),
            cell: [0; MAX_CELL_BYTES],
            is_within_row: false,
            line: 0,
            next_line: 1,
            blank_lines: 0,
        }
    }

    /// Goes to the next row, past blank lines, comments and Excel's `sep=`. Returns false at the end.
    pub fn next_row(&mut self) -> bool {
        while self.next_cell().is_some() {}
        self.blank_lines = 0;
        while let Some(line) = self.rest.split_inclusive(|&byte| byte == b'\n').next() {
            let is_blank = line.iter().all(|byte| b" \n".contains(byte));
            let is_comment =
                line[0] == b'#' && !ERRORS.iter().any(|it| line.starts_with(it.as_bytes()));
            if !(is_blank
                || is_comment
                || (self.next_line == 1 && stated_delimiter(line).is_some()))
            {
                self.line = self.next_line;
                self.is_within_row = true;
                return true;
            }
            self.blank_lines += u64::from(is_blank);
            self.next_line += 1;
            self.rest = &self.rest[line.len()..];
        }
        false
    }

    /// The row's next cell, without its quotes and the space around it.
    pub fn next_cell(&mut self) -> Option<&str> {
        let length = loop {
            if !self.is_within_row {
                return None;
            }
            let is_quoted = self.rest.starts_with(b"\"");
            // Columns that are lined up have several spaces between them.
            match self.read_field() {
                0 if self.delimiter == b' ' && !is_quoted => {}
                length => break length,
            }
        };
        let text = self.cell[..length].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        Some(text.trim().trim_matches('"'))
    }

    fn read_field(&mut self) -> usize {
        let mut length = 0;
        let mut dropped = [0; 64];
        loop {
            let is_full = length == MAX_CELL_BYTES;
            let room = if is_full { &mut dropped[..] } else { &mut self.cell[length..] };
            let (outcome, read, written) = self.reader.read_field(self.rest, room);
            self.next_line +=
                self.rest[..read].iter().filter(|&&byte| byte == b'\n').count() as u64;
            self.rest = &self.rest[read..];
            length += if is_full { 0 } else { written };
            match outcome {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => continue,
                ReadFieldResult::Field { record_end } => self.is_within_row = !record_end,
                ReadFieldResult::End => self.is_within_row = false,
            }
            return length;
        }
    }
}

/// The delimiter that a first line such as `sep=;` names.
pub fn stated_delimiter(text: &[u8]) -> Option<u8> {
    match text.strip_prefix(b"\"").unwrap_or(text) {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, b'\n' | b'"', ..] => {
            Some(*delimiter)
        }
        _ => None,
    }
}
