//! Small tables of numbers, as text.

use std::fmt::Write;

use idlegrid_common::{Scalar, with_scalar};

use crate::{JobError, Result, refuse};

/// What spreadsheets and statistics programs write in place of a number.
const GAPS: [&str; 11] = [
    "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "NA", "N/A", "NULL", "None",
];

/// Reads a table as numbers of this type, and returns them with its rows and columns. Comments and a
/// heading may come first. No row is ever dropped, nor any cell guessed at.
pub(super) fn read(text: &str, scalar: Scalar) -> Result<(Vec<u8>, [u64; 2])> {
    let is_comment =
        |line: &&str| line.starts_with('#') && !GAPS.iter().any(|gap| line.starts_with(gap));
    let comments: Vec<_> = text.split_inclusive('\n').take_while(is_comment).collect();
    let text = &text[comments.iter().map(|line| line.len()).sum()..];
    // Spreadsheets leave empty rows at the end.
    let text = &text[..text.trim_end_matches([',', ';', '\t', ' ', '\n']).len()];
    // The last line is asked, as a heading may have any of these in its words.
    let last = text.lines().next_back().unwrap_or_default().trim();
    let delimiter =
        ['\t', ';', ',', ' '].into_iter().find(|&mark| last.contains(mark)).unwrap_or(',');
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .delimiter(delimiter as u8)
        .from_reader(text.as_bytes());

    let (mut numbers, mut rows, mut columns) = (Vec::new(), 0, None);
    // Where commas do not part the cells they may be decimal points, unless each has three digits after it.
    let (mut record, mut are_thousands) = (csv::StringRecord::new(), None);
    while reader.read_record(&mut record).map_err(|error| JobError::Mistake(error.to_string()))? {
        let cells: Vec<_> =
            record.iter().filter(|cell| !cell.is_empty() || delimiter != ' ').collect();
        let line = record.position().map_or(0, csv::Position::line) + comments.len() as u64;
        let is_heading = columns.is_none() && is_heading(&cells);
        if *columns.get_or_insert(cells.len()) != cells.len() {
            refuse!(
                "line {line} has {} cells, and the first has {}",
                cells.len(),
                columns.unwrap_or(0)
            );
        }
        for (column, cell) in (1..).zip(&cells).filter(|_| !is_heading) {
            if let Some((_, digits)) = cell.split_once(',') {
                *are_thousands.get_or_insert(delimiter != ';') &= digits.len() == 3;
            }
            if parse(&cell.replace(',', "."), scalar, &mut numbers).is_none() {
                refuse!(
                    "line {line}, column {column}: {cell:.40?} is not a number of the type {scalar}"
                );
            }
        }
        rows += u64::from(!is_heading);
    }
    if are_thousands == Some(true) {
        refuse!("its commas may be decimal points or may group thousands; save it without them");
    }
    Ok((numbers, [rows, columns.unwrap_or(0) as u64]))
}

fn is_heading(cells: &[&str]) -> bool {
    let is_word = |cell: &&str| {
        cell.starts_with(|c: char| !c.is_ascii_digit() && !"+-.".contains(c))
            && !GAPS.contains(cell)
    };
    cells.iter().any(is_word) && cells.iter().all(|cell| cell.parse::<f64>().is_err())
}

fn parse(cell: &str, scalar: Scalar, numbers: &mut Vec<u8>) -> Option<()> {
    let number = cell.parse::<f64>().ok()?;
    let is_infinite =
        if scalar == Scalar::F32 { (number as f32).is_infinite() } else { number.is_infinite() };
    if is_infinite && cell.contains(|c: char| c.is_ascii_digit()) {
        return None;
    }
    // NumPy writes even whole numbers as 1.0e+00.
    let whole = || (number.fract() == 0.0 && number.abs() < 9e15).then(|| format!("{number:.0}"));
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
    use idlegrid_common::decode_text;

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
        assert!(read("1e50", Scalar::F32).is_err() && read("-inf", Scalar::F32).is_ok());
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
            ("a,b\n1,2\n#N/A,4\n5,6", "line 3, column 1"),
            ("# note\n1,2\n,\n5,6", "line 3, column 1"),
            ("NA\n2\n3", "line 1, column 1"),
            ("1f,2f\n3,4", "line 1, column 1"),
            ("x\n1,5\n2,5", "line 2 has 2 cells"),
            ("1,000\t5\n2,000\t6", "thousands"),
            ("256", "not a number of the type u8"),
        ] {
            let message = read(file, Scalar::U8).unwrap_err().to_string();
            assert!(message.contains(expected), "{file:?}: {message}");
        }
    }
}
