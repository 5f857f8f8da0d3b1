//! Opens the arrays of an upload, and notes what was read of each.

use std::cell::RefCell;
use std::io::Read;
use std::path::Path;

use idlegrid_api::ArraySummary;
use idlegrid_common::{ByteSize, MAX_SLICE_BYTES, Scalar, decode_text};
use idlegrid_files::{Content, Draft, Result, Upload, refuse};

use super::npy::Header;
use super::{Array, npy, table};

const MAX_CSV_BYTES: u64 = 64 << 20;
/// How many times its size a CSV file takes in memory while it is decoded.
const CSV_COPIES: u64 = 3;
/// The most columns that a summary names.
const NAMES_KEPT: usize = 64;

pub(crate) struct ArrayReader<'a> {
    pub upload: &'a Upload,
    /// Where large files are made.
    pub drafts: &'a Path,
    summaries: RefCell<Vec<ArraySummary>>,
}

impl<'a> ArrayReader<'a> {
    pub fn new(upload: &'a Upload, drafts: &'a Path) -> Self {
        Self { upload, drafts, summaries: RefCell::default() }
    }

    /// Opens a file of the upload by its contents, not its ending. Text has no type of its own,
    /// and is read as `text_as`.
    pub fn open(&self, name: &str, text_as: Scalar) -> Result<Array> {
        self.open_with(name, text_as, &table::Options::default())
    }

    pub fn open_with(
        &self,
        name: &str,
        text_as: Scalar,
        options: &table::Options,
    ) -> Result<Array> {
        let content = self.upload.get(&Upload::resolve("", name)?)?.clone();
        let (array, table) =
            self.read(content, name, text_as, options).map_err(|error| error.within(name))?;
        let (mut columns, remarks) = table.map(|it| (it.names, it.remarks)).unwrap_or_default();
        columns.truncate(NAMES_KEPT);
        let Header { scalar, ref shape, .. } = array.header;
        let summary =
            ArraySummary { file: name.into(), scalar, shape: shape.clone(), columns, remarks };
        self.summaries.borrow_mut().push(summary);
        Ok(array)
    }

    /// Reads rows of numbers that this program has written.
    pub fn of_text(&self, text: &str, scalar: Scalar) -> Result<Array> {
        Ok(self.read_table(text, scalar, &table::Options::plain())?.0)
    }

    pub fn into_summaries(self) -> Vec<ArraySummary> {
        self.summaries.into_inner()
    }

    fn read(
        &self,
        content: Content,
        name: &str,
        text_as: Scalar,
        options: &table::Options,
    ) -> Result<(Array, Option<table::Table>)> {
        let mut head = Vec::new();
        content.open(0)?.take(npy::MAGIC.len() as u64).read_to_end(&mut head)?;
        if head.starts_with(b"PK\x03\x04") {
            refuse!("it is a zip, such as .npz or .xlsx; save one array as .npy or CSV");
        }
        if head != npy::MAGIC && !name.to_lowercase().ends_with(".npy") {
            if content.length > MAX_CSV_BYTES {
                refuse!(
                    "it is not a .npy file, and a CSV file has at most {}",
                    ByteSize(MAX_CSV_BYTES)
                );
            }
            self.upload.afford(CSV_COPIES * content.length)?;
            let text = decode_text(&content.bytes()?);
            return self
                .read_table(&text, text_as, options)
                .map(|(array, table)| (array, Some(table)));
        }
        if !options.is_empty() {
            refuse!("it is a .npy file, and `columns`, `header` and `decimal` are for tables");
        }
        let array = Array { header: Header::read(&content)?, content, is_text: false };
        if array.len() == 0 {
            refuse!("it has no numbers");
        } else if array.header.is_fortran && array.row_bytes() > MAX_SLICE_BYTES {
            refuse!("its rows are too long for Fortran order; save numpy.ascontiguousarray of it");
        }
        Ok((array, None))
    }

    fn read_table(
        &self,
        text: &str,
        scalar: Scalar,
        options: &table::Options,
    ) -> Result<(Array, table::Table)> {
        let mut numbers = Draft::new(self.drafts);
        let table = table::read(text, scalar, options, &mut numbers)?;
        if table.shape.contains(&0) {
            refuse!("it has no numbers");
        }
        let header = Header {
            scalar,
            shape: table.shape.into(),
            is_swapped: false,
            is_fortran: false,
            start: 0,
        };
        Ok((Array { header, content: numbers.finish(), is_text: true }, table))
    }
}
