//! Formats figures, and makes a server's text safe to print.

use idlegrid_common::protocol::{plain_lines, plain_text};
use idlegrid_console::note;

/// A share from 0 to 1 as a percentage. It rounds down, so unfinished work never shows as 100%.
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 100.0).floor())
}

/// A length of time in at most two units, such as `3 min 20 s`.
pub fn format_duration(seconds: f64) -> String {
    match seconds.ceil() as u64 {
        whole @ ..60 => format!("{whole} s"),
        whole @ ..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}

/// Text from a server, on one line and without control characters that a terminal would obey.
pub fn printable(text: &str) -> String {
    plain_text(text, usize::MAX)
}

/// Like [`printable`], but keeps line breaks.
pub fn printable_lines(text: &str) -> String {
    plain_lines(text, usize::MAX)
}

/// Prints each of a server's warnings on stderr.
pub fn print_warnings(warnings: &[String]) {
    for warning in warnings {
        note(format_args!("warning: {}", printable(warning)));
    }
}
