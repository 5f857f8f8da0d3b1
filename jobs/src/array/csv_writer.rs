//! Arrays as CSV.

use std::fmt::Write;

use idlegrid_common::{BlockRange, RangeSet, Scalar, with_scalar};

/// Writes an array as CSV, piece by piece. Each number reads back as exactly what it was.
pub struct CsvWriter {
    scalar: Scalar,
    columns: u64,
    written: u64,
    empty_rows: RangeSet,
}

impl CsvWriter {
    /// An array with two axes gets a line for each row, and any other one line.
    pub fn new(scalar: Scalar, shape: &[u64]) -> Self {
        let columns = shape.last().map_or(1, |&columns| columns.max(1));
        Self { scalar, columns, written: 0, empty_rows: RangeSet::default() }
    }

    /// Leaves the cells of these rows empty.
    pub fn with_empty_rows(self, empty_rows: RangeSet) -> Self {
        Self { empty_rows, ..self }
    }

    /// A first line with these names, or nothing if there are none.
    pub fn heading(names: &[String]) -> String {
        let cell = |name: &String| match name.contains([',', '"']) {
            true => format!("\"{}\"", name.replace('"', "\"\"")),
            false => name.clone(),
        };
        let line = names.iter().map(cell).collect::<Vec<_>>().join(",");
        if names.is_empty() { line } else { line + "\n" }
    }

    /// The text for the next numbers.
    pub fn write(&mut self, numbers: &[u8]) -> String {
        let mut text = String::new();
        for number in numbers.chunks_exact(self.scalar.bytes()) {
            let is_empty = !self.empty_rows.is_empty() && self.is_in_empty_row();
            self.written += 1;
            let end = if self.written.is_multiple_of(self.columns) { '\n' } else { ',' };
            if is_empty {
                // Readers skip a blank line, which would shift every later row.
                text += if self.columns == 1 { "\"\"" } else { "" };
                text.push(end);
                continue;
            }
            // `Debug` gives very large and small floats an exponent.
            with_scalar!(self.scalar, T => {
                write!(text, "{:?}{end}", bytemuck::pod_read_unaligned::<T>(number)).ok()
            });
        }
        text
    }

    /// Whether the next number is in one of the rows that are left empty.
    fn is_in_empty_row(&self) -> bool {
        let row = self.written / self.columns;
        self.empty_rows.covers(BlockRange::new(row, row + 1))
    }
}
