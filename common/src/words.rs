//! Counts, units and parsers' errors, as people are to read them. The pages have the same in `lib/format.js`.

use crate::RangeSet;

/// A whole number with its thousands grouped, such as `12,000`.
pub fn whole(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", whole(number / 1000), number % 1000),
    }
}

/// A number of things, such as `1 job` or `2 jobs`. The noun's plural must end in a plain `s`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", whole(number), if number == 1 { "" } else { "s" })
}

/// The first few runs of some numbers, such as `3, 7 to 9 and 12`.
pub fn runs(numbers: &RangeSet) -> String {
    const SHOWN: usize = 5;
    let mut words = Vec::new();
    let mut left = numbers.len();
    for run in numbers.iter().take(SHOWN) {
        left -= run.len();
        words.push(match run.len() {
            1 => run.start.to_string(),
            _ => format!("{} to {}", run.start, run.end - 1),
        });
    }
    words.extend((left > 0).then(|| format!("{} more", whole(left))));
    match &words[..] {
        [before @ .., last] if !before.is_empty() => format!("{} and {last}", before.join(", ")),
        _ => words.concat(),
    }
}

/// A number to three significant figures, or to the unit if it is larger.
pub fn rough(number: f64) -> String {
    if number >= 999.5 {
        return whole(number.round() as u64);
    }
    let decimals = if number > 0.0 { (2.0 - number.log10().floor()).clamp(0.0, 9.0) } else { 0.0 };
    format!("{number:.*}", decimals as usize)
}

/// A share from 0 to 1 as a percentage. It rounds down, so unfinished work never shows as 100%.
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 100.0).floor())
}

/// A length of time in at most two units, such as `3 min 20 s`.
pub fn duration(seconds: f64) -> String {
    match seconds.ceil() as u64 {
        whole @ ..60 => format!("{whole} s"),
        whole @ ..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}

/// A number of days, which need not be whole.
pub fn days(days: f64) -> String {
    if days.fract() == 0.0 { count(days as u64, "day") } else { format!("{days} days") }
}

/// An amount of energy, in Wh below one kWh.
pub fn energy(kwh: f64) -> String {
    if kwh < 1.0 { format!("{} Wh", rough(kwh * 1e3)) } else { format!("{} kWh", rough(kwh)) }
}

/// A mass, in grams below one kilogram.
pub fn mass(kg: f64) -> String {
    if kg < 1.0 { format!("{} g", rough(kg * 1e3)) } else { format!("{} kg", rough(kg)) }
}

/// Rewrites one of serde's errors without the names of Rust's types, and without a position in the JSON. Any
/// other message is returned as it is. Text before the error, such as `samples: `, is kept.
pub fn parse_error(message: &str) -> String {
    let message = match message.rsplit_once(" at line ") {
        Some((cause, position)) if position.contains(" column ") => cause,
        _ => message,
    };
    let rewrite = |(opening, rewrite): &(&str, fn(&str) -> Option<String>)| {
        let (before, rest) = message.split_once(opening)?;
        (before.is_empty() || before.ends_with(": ")).then_some(())?;
        Some(format!("{before}{}", rewrite(rest)?))
    };
    SERDE_ERRORS.iter().find_map(rewrite).unwrap_or_else(|| message.to_owned())
}

/// How each of serde's errors opens, and how to rewrite the rest of it.
#[allow(clippy::type_complexity)]
const SERDE_ERRORS: [(&str, fn(&str) -> Option<String>); 8] = [
    ("invalid type: ", wrong_value),
    ("invalid value: ", wrong_value),
    ("invalid length ", |rest| {
        let (length, expected) = rest.split_once(", expected ")?;
        Some(format!("expected {}, and there are {length}", type_in_words(expected)))
    }),
    ("unknown variant ", |rest| {
        let (given, choices) = rest.rsplit_once(", expected ")?;
        Some(format!("expected {}, not {}", choices.replace('`', ""), given.replace('`', "\"")))
    }),
    ("unknown field ", |rest| {
        let (given, keys) = rest.rsplit_once(", expected ")?;
        let keys = keys.trim_start_matches("one of ").replace(" or ", ", ").replace('`', "");
        Some(format!("there is no key {given}; the keys are {keys}"))
    }),
    ("missing field ", |rest| Some(format!("the key {rest} is missing"))),
    ("invalid digit found in string", |_| Some("expected a whole number".into())),
    ("invalid float literal", |_| Some("expected a number".into())),
];

fn wrong_value(rest: &str) -> Option<String> {
    let (given, expected) = rest.rsplit_once(", expected ")?;
    let sorts = ["string ", "integer ", "floating point ", "boolean "];
    let given = match given {
        "map" => "a table".into(),
        "sequence" => "a list".into(),
        "unit value" => "null".into(),
        _ => sorts.iter().find_map(|it| given.strip_prefix(it)).unwrap_or(given).replace('`', ""),
    };
    Some(format!("expected {}, not {given}", type_in_words(expected)))
}

fn type_in_words(name: &str) -> String {
    let up_to = |most: u64| format!("a whole number from 0 to {}", whole(most));
    match name {
        "u8" => up_to(u8::MAX.into()),
        "u16" => up_to(u16::MAX.into()),
        "u32" => up_to(u32::MAX.into()),
        "u64" | "usize" => "a whole number from 0".into(),
        "i32" | "i64" => "a whole number".into(),
        "f32" | "f64" => "a number".into(),
        "a boolean" => "true or false".into(),
        "a string" | "string or map" => "text".into(),
        "a sequence" => "a list".into(),
        _ if name == "a map" || name.starts_with("struct ") => "a table of keys".into(),
        _ => name.replace("an array of length ", "a list of "),
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[test]
    fn figures_read_as_people_write_them() {
        let counts = [0, 1, 1_002_003].map(|number| count(number, "job"));
        assert_eq!(counts, ["0 jobs", "1 job", "1,002,003 jobs"]);
        let figures = [0.003_999_999_724, 12.345, 12_345.6].map(rough);
        assert_eq!(figures, ["0.00400", "12.3", "12,346"]);
        assert_eq!([0.000_049_1, 2.5].map(energy), ["0.0491 Wh", "2.50 kWh"]);
        assert_eq!([1.0, 0.5].map(days), ["1 day", "0.5 days"]);
    }

    #[test]
    fn a_parsers_error_names_no_rust_type_and_no_position() {
        #[derive(Debug, Deserialize)]
        #[serde(deny_unknown_fields)]
        #[expect(dead_code, reason = "only its errors are read")]
        struct Form {
            size: u32,
            eye: Option<[f64; 3]>,
            why: Option<crate::Reduce>,
        }
        for (json, expected) in [
            (r#"{"size": "big"}"#, "expected a whole number from 0 to 4,294,967,295, not \"big\""),
            (r#"{"size": -1}"#, "expected a whole number from 0 to 4,294,967,295, not -1"),
            (r#"{"eye": [1, 2]}"#, "expected a list of 3, and there are 2"),
            (r#"{"why": "all"}"#, "expected one of sum, min, max, not \"all\""),
            (r#"{"sise": 1}"#, "there is no key `sise`; the keys are size, eye, why"),
            ("{}", "the key `size` is missing"),
            ("7", "expected a table of keys, not 7"),
        ] {
            let error = serde_json::from_str::<Form>(json).unwrap_err();
            assert_eq!(parse_error(&format!("spec: {error}")), format!("spec: {expected}"));
        }
        assert_eq!(parse_error("a size looks like 640x480"), "a size looks like 640x480");
    }

    #[test]
    fn a_few_runs_are_named_and_the_rest_counted() {
        let of = |pairs: &[(u64, u64)]| {
            runs(&pairs.iter().map(|&(start, end)| crate::BlockRange::new(start, end)).collect())
        };
        assert_eq!(of(&[(3, 4)]), "3");
        assert_eq!(of(&[(3, 4), (7, 10), (12, 13)]), "3, 7 to 9 and 12");
        let many = [0, 2, 4, 6, 8, 10, 12].map(|start| (start, start + 1));
        assert_eq!(of(&many), "0, 2, 4, 6, 8 and 2 more");
    }
}
