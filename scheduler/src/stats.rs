//! Small numeric helpers.

/// The weight of a new sample in a moving average.
const NEW_WEIGHT: f64 = 0.3;

/// An exponential moving average, which starts at its first sample.
pub(crate) fn smoothed(average: Option<f64>, sample: f64) -> f64 {
    average.map_or(sample, |average| (1.0 - NEW_WEIGHT) * average + NEW_WEIGHT * sample)
}

/// The median; of an even number of values, the lower of the middle two.
pub(crate) fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// The item with the least key; of equals, the first.
pub(crate) fn least<T>(all: impl Iterator<Item = T>, key: impl Fn(&T) -> f64) -> Option<T> {
    all.map(|item| (key(&item), item)).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, item)| item)
}

/// Clamps a rate in blocks a second, so that no device's claim can wreck a sum of rates.
pub(crate) fn sane_rate(rate: f64) -> f64 {
    if rate > 1e-6 { rate.min(1e9) } else { 1e-6 }
}

/// The bits of a float that is not negative. They sort as the float does, and can be a key in a set.
pub(crate) type FloatKey = u64;
