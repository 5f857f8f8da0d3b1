//! Numbers as people's programs write them: with either decimal mark, in groups of thousands, or missing.

use std::borrow::Cow;

use idlegrid_api::spec::Decimal;
use idlegrid_common::{Scalar, with_scalar};

/// What stands for a value that is not known.
const MISSING: [&str; 9] = ["", "NA", "N/A", "#N/A", "<NA>", "NULL", "None", "missing", "NaN"];
/// Marks that only ever group digits: spaces of several widths, and apostrophes.
const GROUP_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

pub fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// Whether it is a number with either decimal mark.
pub fn is_number(cell: &str) -> bool {
    let is_number = |decimal| plain(cell, decimal).is_some_and(|it| it.parse::<f64>().is_ok());
    is_number(Decimal::Point) || is_number(Decimal::Comma)
}

/// What a cell shows of its table's decimal mark.
pub enum Clue {
    None,
    Proves(Decimal),
    /// It has this mark before three digits, which is a decimal mark or groups thousands.
    Either(Decimal),
}

pub fn clue(cell: &str) -> Clue {
    let Some(mark) = cell.bytes().find(|byte| b".,".contains(byte)) else { return Clue::None };
    let fits = |decimal| plain(cell, decimal).is_some_and(|it| it.parse::<f64>().is_ok());
    match (fits(Decimal::Point), fits(Decimal::Comma)) {
        (true, true) => Clue::Either(if mark == b'.' { Decimal::Point } else { Decimal::Comma }),
        (true, false) => Clue::Proves(Decimal::Point),
        (false, true) => Clue::Proves(Decimal::Comma),
        (false, false) => Clue::None,
    }
}

/// The cell as Rust reads numbers; `None` if its digits are not rightly grouped.
fn plain(cell: &str, decimal: Decimal) -> Option<Cow<'_, str>> {
    let (point, group) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    if cell.bytes().all(|byte| {
        byte.is_ascii_digit() || b"+-eE".contains(&byte) || (byte, point) == (b'.', '.')
    }) {
        return Some(cell.into());
    } else if let Some(truth) =
        ["false", "true"].iter().position(|it| it.eq_ignore_ascii_case(cell))
    {
        return Some(truth.to_string().into());
    }
    let cell = cell.replace('−', "-");
    let (whole, fraction) = cell.split_once(point).map_or((&*cell, None), |(a, b)| (a, Some(b)));
    let digits = whole.trim_start_matches(['+', '-']);
    let groups: Vec<_> = digits.split(|c| c == group || GROUP_MARKS.contains(&c)).collect();
    if let [first, rest @ ..] = &groups[..]
        && !rest.is_empty()
    {
        let is_grouped = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.iter().all(|group| group.len() == 3)
            && groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()));
        if !is_grouped {
            return None;
        }
    }
    let sign = &whole[..whole.len() - digits.len()];
    let fraction = fraction.map(|digits| format!(".{digits}")).unwrap_or_default();
    Some(format!("{sign}{}{fraction}", groups.concat()).into())
}

/// Adds a cell's number to `numbers`, unless it is none of this type. A missing float is NaN.
pub fn parse(cell: &str, scalar: Scalar, decimal: Decimal, numbers: &mut Vec<u8>) -> Option<()> {
    let is_digit = cell.starts_with(|c: char| c.is_ascii_digit());
    let cell = if !is_digit && is_missing(cell) { "NaN".into() } else { plain(cell, decimal)? };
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
