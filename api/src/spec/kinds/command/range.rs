//! A run of whole numbers, as a job's items.

use std::str::FromStr;

use idlegrid_common::MAX_BLOCKS;
use idlegrid_common::words::whole;

/// `FIRST-LAST` or `FIRST-LAST:STEP`, with both ends included. Zeros before `FIRST` pad every number.
#[derive(Clone, Copy, Debug)]
pub struct NumberRange {
    first: u64,
    last: u64,
    step: usize,
    digits: usize,
}

impl NumberRange {
    /// Each number, as an item.
    pub fn items(self) -> impl Iterator<Item = String> {
        let Self { first, last, step, digits } = self;
        (first..=last).step_by(step).map(move |number| format!("{number:0digits$}"))
    }
}

impl FromStr for NumberRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (ends, step) = text.split_once(':').unwrap_or((text, "1"));
            let (first, last) = ends.split_once('-')?;
            let first = first.trim();
            let range = Self {
                first: first.parse().ok()?,
                last: last.trim().parse().ok()?,
                step: step.trim().parse().ok()?,
                digits: first.len(),
            };
            (range.first <= range.last && range.step > 0 && range.digits <= 32).then_some(range)
        };
        let range = parse().ok_or("a range looks like 1-100, or 0-100:5 with a step")?;
        match (range.last - range.first) / (range.step as u64) < MAX_BLOCKS {
            true => Ok(range),
            false => Err(format!("a job has at most {} items", whole(MAX_BLOCKS))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_includes_its_ends_and_keeps_its_padding() {
        let items = |text: &str| {
            text.parse().map(|it: NumberRange| it.items().collect::<Vec<_>>().join(" "))
        };
        assert_eq!(items("9-11").unwrap(), "9 10 11");
        assert_eq!(items("008-100:46").unwrap(), "008 054 100");
        assert!(
            ["5", "3-1", "1-3:0", "-1-3", "0-18446744073709551615"]
                .iter()
                .all(|it| items(it).is_err())
        );
    }
}
