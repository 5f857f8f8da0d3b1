//! What a partial result lacks, and how arrays mark it.

use idlegrid_common::words::{count, runs, whole};
use idlegrid_common::{BlockRange, RangeSet, Scalar, with_scalar};

/// The blocks that a partial result is made of.
pub struct Coverage {
    /// The positions of the frame, or of a stepped job's checkpoint.
    pub blocks: BlockRange,
    /// How many of those have a result.
    pub present: u64,
    /// The ids of the others, counted from the first. It is empty for a spawning job, whose size is not known.
    pub missing: RangeSet,
}

impl Coverage {
    /// Says how many blocks are missing, and then, if any are, how they are `marked`.
    pub fn describe(&self, marked: &str) -> Gaps {
        Gaps::lacking(self.missing.len(), count(self.blocks.len(), "block"), marked)
    }
}

/// What an owner is told of a partial result.
pub struct Gaps {
    /// What is missing, and how the files show that.
    pub summary: String,
    /// For an owner's loop, the iterations that are missing.
    pub iterations: Option<RangeSet>,
}

impl Gaps {
    /// Gaps that are not those of an owner's loop.
    pub fn in_words(summary: String) -> Self {
        Self { summary, iterations: None }
    }

    /// Says how many of `all` the things called `noun` are missing, and which. If any are, it adds how they are
    /// `marked`.
    pub fn listing(missing: &RangeSet, all: u64, noun: &str, marked: &str) -> Self {
        Self::lacking(missing.len(), format!("{}: {}", count(all, noun), runs(missing)), marked)
    }

    fn lacking(missing: u64, of_what: String, marked: &str) -> Self {
        Self::in_words(match missing {
            0 => "It lacks nothing.".into(),
            _ => format!("It lacks {} of {of_what}. {marked}", whole(missing)).trim_end().into(),
        })
    }
}

/// The number that stands for a missing one: NaN, the least signed integer, or the greatest unsigned one.
/// Returns its bytes and its text.
pub fn fill_value(scalar: Scalar) -> (Vec<u8>, String) {
    let bytes = match scalar {
        Scalar::F32 => f32::NAN.to_le_bytes().into(),
        Scalar::F64 => f64::NAN.to_le_bytes().into(),
        _ if scalar.widest() == Scalar::I64 => i64::MIN.to_le_bytes()[8 - scalar.bytes()..].into(),
        _ => vec![u8::MAX; scalar.bytes()],
    };
    let text = with_scalar!(scalar, T => bytemuck::pod_read_unaligned::<T>(&bytes).to_string());
    (bytes, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_number_is_nan_or_an_extreme_of_its_type() {
        let types = [Scalar::F32, Scalar::F64, Scalar::U8, Scalar::U32, Scalar::I8, Scalar::I32];
        let texts = types.map(|scalar| fill_value(scalar).1);
        assert_eq!(texts, ["NaN", "NaN", "255", "4294967295", "-128", "-2147483648"]);
    }
}
