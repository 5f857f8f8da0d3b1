//! Small tables of numbers, as text.

use std::fmt::Write;

use idlegrid_common::{Scalar, with_scalar};

use crate::{JobError, Result, refuse};

/// Reads a table as numbers of this type, and returns them with its rows and columns. A first row
/// with no number in it is a heading.
pub(super) fn read(text: &str, scalar: Scalar) -> Result<(Vec<u8>, [u64; 2])> {
    let is_data = |line: &&str| !line.trim().is_empty() && !line.starts_with('#');
    // The last line is asked, as a heading may have any of these in its words.
    let last = text.lines().rfind(is_data).unwrap_or_default().trim();
    let delimiter = ['\t', ';', ',', ' '].into_iter().find(|&mark| last.contains(mark));
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .comment(Some(b'#'))
        .trim(csv::Trim::All)
        .delimiter(delimiter.unwrap_or(',') as u8)
        .from_reader(text.as_bytes());

    let (mut numbers, mut rows, mut columns) = (Vec::new(), 0, 0);
    let (mut record, mut is_first) = (csv::StringRecord::new(), true);
    while reader.read_record(&mut record).map_err(|error| JobError::Mistake(error.to_string()))? {
        // Where commas do not part the cells, spreadsheets may use them for the decimal point.
        let cells: Vec<_> = (record.iter())
            .filter(|cell| !cell.is_empty() || delimiter != Some(' '))
            .map(|cell| if delimiter == Some(',') { cell.into() } else { cell.replace(',', ".") })
            .collect();
        if cells.iter().all(String::is_empty)
            || (std::mem::take(&mut is_first) && cells.iter().all(|c| c.parse::<f64>().is_err()))
        {
            continue;
        }
        let line = record.position().map_or(0, csv::Position::line);
        if rows > 0 && cells.len() != columns {
            refuse!("line {line} has {} cells, and those before have {columns}", cells.len());
        }
        for (column, cell) in (1..).zip(&cells) {
            if parse(cell, scalar, &mut numbers).is_none() {
                refuse!(
                    "line {line}, column {column}: {cell:.40?} is not a number of the type {scalar}"
                );
            }
        }
        (rows, columns) = (rows + 1, cells.len());
    }
    Ok((numbers, [rows, columns as u64]))
}

fn parse(cell: &str, scalar: Scalar, numbers: &mut Vec<u8>) -> Option<()> {
    // NumPy writes even whole numbers as 1.0e+00.
    let whole = || {
        let number = cell.parse::<f64>().ok().filter(|n| n.fract() == 0.0 && n.abs() < 9e15)?;
        Some(format!("{number:.0}"))
    };
    with_scalar!(scalar, T => {
        numbers.extend(cell.parse::<T>().ok().or_else(|| whole()?.parse().ok())?.to_le_bytes());
    });
    Some(())
}

/// Writes an array as CSV, piece by piece. Each number reads back as exactly what it was.
pub struct CsvWriter {
    scalar: Scalar,
    columns: u64,
    written: u64,
}

impl CsvWriter {
    /// An array with two axes gets a line for each row, and any other one line.
    pub fn new(scalar: Scalar, shape: &[u64]) -> Self {
        Self { scalar, columns: shape.last().map_or(1, |&columns| columns.max(1)), written: 0 }
    }

    /// The text for the next numbers.
    pub fn write(&mut self, numbers: &[u8]) -> String {
        let mut text = String::new();
        for number in numbers.chunks_exact(self.scalar.bytes()) {
            self.written += 1;
            let end = if self.written.is_multiple_of(self.columns) { '\n' } else { ',' };
            // `Debug` gives very large and small floats an exponent.
            with_scalar!(self.scalar, T => {
                write!(text, "{:?}{end}", bytemuck::pod_read_unaligned::<T>(number)).ok()
            });
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode_text;

    #[test]
    fn tables_are_read_as_spreadsheets_and_numpy_save_them() {
        let expected = bytemuck::cast_slice(&[1.5f32, -2.0, 3000.0, 4.0]).to_vec();
        for file in [
            "1.5,-2\n3e3,4",
            "\u{feff}\"mass; kg\",\"x, m\"\r\n1.5, -2\r\n\r\n\"3000\",+4\r\n,\r\n",
            "a;b\r1,5;-2\r3000;4\r",
            "1.5\t-2\n3000\t4\n",
            "# a b\n1.5e+00  -2.0e+00\n3.0e+03 4.0e+00\n",
        ] {
            let table = read(&decode_text(file.as_bytes()), Scalar::F32).unwrap();
            assert_eq!(table, (expected.clone(), [2, 2]), "{file:?}");
        }
        let exact = read("9007199254740993,2.0e+00", Scalar::I64).unwrap().0;
        assert_eq!(exact, bytemuck::cast_slice::<i64, u8>(&[9_007_199_254_740_993, 2]));
    }

    #[test]
    fn a_bad_cell_is_named_and_never_guessed_at() {
        for (file, expected) in [
            ("1,2\n3\n4,5", "line 2 has 1 cells"),
            ("1,x\n3,4", "line 1, column 2: \"x\""),
            ("a,b\n1,\n3,4", "line 2, column 2: \"\""),
            ("1,2.5", "not a number of the type u8"),
            ("256", "not a number of the type u8"),
        ] {
            let message = read(file, Scalar::U8).unwrap_err().to_string();
            assert!(message.contains(expected), "{file:?}: {message}");
        }
    }
}
