//! Reductions. A device reduces the rows of each block, and the server then reduces the blocks' results.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Scalar;

/// The way in which rows of numbers are reduced to one row. A NaN in any row gives NaN, and integer sums wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Reduce {
    /// The sum of each column.
    Sum,
    /// The least number of each column.
    Min,
    /// The greatest number of each column.
    Max,
}

/// A running reduction of rows, in the order given and in the [widest](Scalar::widest) type.
pub struct Fold {
    reduce: Reduce,
    scalar: Scalar,
    columns: usize,
    /// The row so far, as little-endian numbers; empty before the first.
    total: Vec<[u8; 8]>,
}

trait Wide: Copy + PartialOrd + bytemuck::Pod {
    fn plus(self, other: Self) -> Self;
}

impl Wide for f64 {
    fn plus(self, other: Self) -> Self {
        self + other
    }
}

impl Wide for i64 {
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
}

impl Wide for u64 {
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
}

fn widened<T: bytemuck::Pod, W: From<T>>(numbers: &[u8]) -> impl Iterator<Item = W> {
    numbers.chunks_exact(size_of::<T>()).map(|bytes| W::from(bytemuck::pod_read_unaligned(bytes)))
}

impl Fold {
    /// For rows of `columns` numbers of the type `scalar`.
    pub fn new(reduce: Reduce, scalar: Scalar, columns: usize) -> Self {
        Self { reduce, scalar, columns, total: Vec::new() }
    }

    /// Takes in whole rows.
    pub fn add(&mut self, rows: &[u8]) {
        match self.scalar {
            Scalar::U8 => self.add_as::<u8, u64>(rows),
            Scalar::U16 => self.add_as::<u16, u64>(rows),
            Scalar::U32 => self.add_as::<u32, u64>(rows),
            Scalar::U64 => self.add_as::<u64, u64>(rows),
            Scalar::I8 => self.add_as::<i8, i64>(rows),
            Scalar::I16 => self.add_as::<i16, i64>(rows),
            Scalar::I32 => self.add_as::<i32, i64>(rows),
            Scalar::I64 => self.add_as::<i64, i64>(rows),
            Scalar::F32 => self.add_as::<f32, f64>(rows),
            Scalar::F64 => self.add_as::<f64, f64>(rows),
        }
    }

    fn add_as<T: bytemuck::Pod, W: Wide + From<T>>(&mut self, mut rows: &[u8]) {
        if self.total.is_empty() {
            let first;
            (first, rows) = rows.split_at(rows.len().min(self.columns * size_of::<T>()));
            self.total.extend(widened::<T, W>(first).map(bytemuck::cast::<W, [u8; 8]>));
        }
        let is_nan = |value: W| value.partial_cmp(&value).is_none();
        match self.reduce {
            Reduce::Sum => self.combine::<T, W>(rows, W::plus),
            Reduce::Min => {
                self.combine::<T, W>(rows, |a, b| if b < a || is_nan(b) { b } else { a })
            }
            Reduce::Max => {
                self.combine::<T, W>(rows, |a, b| if b > a || is_nan(b) { b } else { a })
            }
        }
    }

    fn combine<T: bytemuck::Pod, W: Wide + From<T>>(
        &mut self,
        rows: &[u8],
        pair: impl Fn(W, W) -> W,
    ) {
        if let [only] = &mut self.total[..] {
            // A single column is folded in a register, since this dominates the time of a cheap kernel.
            *only = bytemuck::cast(widened::<T, W>(rows).fold(bytemuck::cast(*only), pair));
            return;
        }
        // A row at a time, which the compiler vectorises.
        for row in rows.chunks(self.columns.max(1) * size_of::<T>()) {
            for (total, value) in self.total.iter_mut().zip(widened::<T, W>(row)) {
                *total = bytemuck::cast(pair(bytemuck::cast(*total), value));
            }
        }
    }

    /// The reduced row, as numbers of the type `to`, which is of the same kind as the rows'. The
    /// next row starts afresh.
    pub fn take(&mut self, to: Scalar) -> Vec<u8> {
        let mut row = Vec::with_capacity(self.total.len() * to.bytes());
        for value in self.total.drain(..) {
            match to {
                Scalar::F32 => row.extend((f64::from_le_bytes(value) as f32).to_le_bytes()),
                _ => row.extend(&value[..to.bytes()]),
            }
        }
        row
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::{cast_slice, pod_collect_to_vec};

    use super::*;

    fn folded<T: bytemuck::Pod>(reduce: Reduce, scalar: Scalar, to: Scalar, rows: &[T]) -> Vec<u8> {
        let mut fold = Fold::new(reduce, scalar, 2);
        rows.chunks(4).for_each(|rows| fold.add(cast_slice(rows)));
        fold.take(to)
    }

    #[test]
    fn sums_widen_and_extremes_keep_their_type() {
        let rows: [i8; 6] = [100, -100, 100, -100, 100, 7];
        let sums = folded(Reduce::Sum, Scalar::I8, Scalar::I64, &rows);
        assert_eq!(pod_collect_to_vec::<u8, i64>(&sums), [300, -193]);
        assert_eq!(folded(Reduce::Min, Scalar::I8, Scalar::I8, &rows), [100, 156]);
        assert_eq!(folded(Reduce::Max, Scalar::I8, Scalar::I8, &rows), [100, 7]);
    }

    #[test]
    fn a_nan_spreads_to_its_own_column_only() {
        for (reduce, other) in [(Reduce::Min, 2.0), (Reduce::Max, 6.0), (Reduce::Sum, 12.0)] {
            let rows = [1.0, 2.0, f32::NAN, 4.0, 5.0, 6.0];
            let row: Vec<f32> =
                pod_collect_to_vec(&folded(reduce, Scalar::F32, Scalar::F32, &rows));
            assert!(row[0].is_nan() && row[1] == other, "{reduce:?}: {row:?}");
        }
    }
}
