//! Sums of integers, which are exact or an error.

use idlegrid_common::Scalar;
use idlegrid_files::{Result, refuse};

/// Adds up rows of 64-bit integers in 128 bits.
pub(crate) struct ExactSum {
    scalar: Scalar,
    totals: Vec<i128>,
    /// Whether a row has the sums of the numbers' low 32 bits, and then those of their high 32 bits.
    is_halved: bool,
}

impl ExactSum {
    /// For `count` columns of `u64` or `i64`.
    pub fn new(scalar: Scalar, count: usize, is_halved: bool) -> Self {
        Self { scalar, totals: vec![0; count], is_halved }
    }

    /// Takes in whole rows.
    pub fn add(&mut self, rows: &[u8]) {
        let count = self.totals.len();
        let places = (0..count * (1 + usize::from(self.is_halved))).cycle();
        for (place, &bytes) in places.zip(rows.as_chunks().0) {
            let is_low = self.is_halved && place < count;
            let number: i128 = match self.scalar == Scalar::I64 && !is_low {
                true => i64::from_le_bytes(bytes).into(),
                false => u64::from_le_bytes(bytes).into(),
            };
            self.totals[place % count] += if place < count { number } else { number << 32 };
        }
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        let mut row = Vec::new();
        for (column, total) in self.totals.into_iter().enumerate() {
            let fits = match self.scalar {
                Scalar::I64 => i64::try_from(total).is_ok(),
                _ => u64::try_from(total).is_ok(),
            };
            if !fits {
                refuse!(
                    "the sum of out[{column}] is {total}, which {} cannot hold; {ADVICE}",
                    self.scalar
                );
            }
            row.extend((total as u64).to_le_bytes());
        }
        Ok(row)
    }
}

pub(crate) const ADVICE: &str = "sum in f64, or set `wrap = true` for its lowest 64 bits";
