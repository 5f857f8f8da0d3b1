//! What to tell somebody who has been given a join link.

/// Printed with every trusted join link.
pub const TRUSTED_LINK_WARNING: &str = "This link is trusted: its PCs get every job, and are hardly checked, so never give it to a volunteer.";

/// Explains how to lend a PC to the grid with `link`.
pub fn join_commands(link: &str) -> String {
    let link = quoted(link);
    format!(
        "To lend a PC of your own to this grid whenever it is idle, run on it:\n\n    \
         idlegrid agent join {link}\n\nOr to have it work at once, until Ctrl-C:\n\n    \
         idlegrid agent run --when always --join {link}\n\n{TRUSTED_LINK_WARNING}\n\
         For a volunteer, use `idlegrid links create NAME --for VOLUNTEER`.\n"
    )
}

/// Quotes a word if a shell could misread it, as it would the brackets of an IPv6 address. Double quotes
/// work in every shell.
pub fn quoted(word: &str) -> String {
    let is_plain =
        word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/.-_".contains(&byte));
    if is_plain { word.to_owned() } else { format!("\"{word}\"") }
}
