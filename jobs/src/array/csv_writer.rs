//! Arrays as CSV.

use std::fmt::Write;

use idlegrid_common::{Scalar, with_scalar};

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
