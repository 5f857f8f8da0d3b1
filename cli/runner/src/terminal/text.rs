//! Makes a server's text safe to print.

use std::collections::BTreeSet;

use idlegrid_api::Reason;
use idlegrid_common::protocol::{plain_lines, plain_text};
use idlegrid_console::note;

/// Text from a server, on one line and without control characters that a terminal would obey.
pub fn printable(text: &str) -> String {
    plain_text(text, usize::MAX)
}

/// Like [`printable`], but keeps line breaks.
pub fn printable_lines(text: &str) -> String {
    plain_lines(text, usize::MAX)
}

/// A program's output, with its tabs and line breaks, but without the control characters that a terminal would
/// obey.
pub fn printable_output(text: &str) -> String {
    text.replace("\r\n", "\n")
        .replace(|it: char| it.is_control() && !matches!(it, '\n' | '\t'), " ")
}

/// Prints each of a server's warnings on stderr.
pub fn print_warnings(warnings: &[String]) {
    for warning in warnings {
        note(format_args!("warning: {}", printable(warning)));
    }
}

/// The advice for some reasons, each once, as lines to go below a table.
pub fn advice_below<'a>(reasons: impl Iterator<Item = &'a Reason>) -> String {
    let advice: BTreeSet<_> = reasons.filter_map(|reason| reason.advice.as_deref()).collect();
    let lines: String =
        advice.iter().map(|advice| format!("\nadvice: {}", printable(advice))).collect();
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}
