//! Sizes as people write them.

use std::fmt;
use std::str::FromStr;

use parse_size::Config;

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        // Rounded up, so that a size which is asked for is enough.
        let tenths = (u128::from(self.0) * 10).div_ceil(1 << (10 * power));
        write!(f, "{} {}", tenths as f64 / 10.0, UNITS[power])
    }
}

impl FromStr for ByteSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        // As in `du` and `dd`, `2G` is 2 GiB and `2GB` is decimal. A bare number has no unit, and is refused.
        let units = match text.chars().last() {
            Some('b' | 'B') => Some(Config::new()),
            Some('k' | 'K' | 'm' | 'M' | 'g' | 'G' | 't' | 'T') => {
                Some(Config::new().with_binary())
            }
            _ => None,
        };
        let bytes = units.and_then(|units| units.parse_size(text).ok());
        bytes.map(Self).ok_or("a size looks like 500MB or 10GiB")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_and_print() {
        for (text, bytes) in [("500MB", 500_000_000), ("1.5 GiB", 3 << 29), ("2g", 2 << 30)] {
            assert_eq!(text.parse(), Ok(ByteSize(bytes)));
        }
        assert!(["10", "", "-1G", "G", "1é", "1Gx"].iter().all(|t| t.parse::<ByteSize>().is_err()));
        let shown = [0, 1023, 10 << 30, (1 << 20) + 1].map(|bytes| ByteSize(bytes).to_string());
        assert_eq!(shown, ["0 B", "1023 B", "10 GiB", "1.1 MiB"]);
    }
}
