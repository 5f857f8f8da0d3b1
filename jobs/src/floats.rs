//! Helpers for comparing floating-point results.

/// Reads floats of `size` bytes each, 4 or 8, as doubles.
pub(crate) fn reals(bytes: &[u8], size: usize) -> Vec<f64> {
    match size {
        4 => bytes.as_chunks().0.iter().map(|&float| f32::from_le_bytes(float).into()).collect(),
        _ => bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect(),
    }
}

/// Whether two numbers are at most `slack` apart, or the same infinity, or both not numbers.
pub(crate) fn within(a: f64, b: f64, slack: f64) -> bool {
    a == b || (a.is_nan() && b.is_nan()) || ((a - b).is_finite() && (a - b).abs() <= slack)
}
