//! What to tell somebody who has been given a join link.

use idlegrid_common::{Address, InstallLines};

/// Printed with every trusted join link.
pub const TRUSTED_LINK_WARNING: &str = "This link is trusted: its PCs get every job, and are hardly checked, so never give it to a volunteer.";

/// Explains how to lend a PC to the grid with `link`.
pub fn join_commands(server: &Address, link: &str) -> String {
    let lines = lines_to_paste(server, link, false);
    let link = quoted(link);
    format!(
        "To lend a PC of your own to this grid whenever it is idle, paste one line on it.\n\n{lines}\n\
         If it has idlegrid already:\n\n    idlegrid agent join {link}\n\nOr to have it work at once, until Ctrl-C:\n\n    \
         idlegrid agent run --when always --join {link}\n\n{TRUSTED_LINK_WARNING}\n\
         For a volunteer, use `idlegrid links create NAME --for VOLUNTEER`.\n"
    )
}

/// The line for each system that installs the agent from `server`, and joins with `link`.
pub fn lines_to_paste(server: &Address, link: &str, as_service: bool) -> String {
    let InstallLines { shell, root_shell, powershell } = server.install_lines();
    let (shell, whose, flags) = match as_service {
        true => (root_shell, " as an administrator", " --yes --start service"),
        false => (shell, "", ""),
    };
    format!(
        "On Linux or macOS:\n\n    {shell} \"{link}\"{flags}\n\nIn PowerShell{whose}:\n\n    {powershell} \"{link}\"{flags}\n"
    )
}

/// Quotes a word if a shell could misread it, as it would the brackets of an IPv6 address. Double quotes
/// work in every shell.
pub fn quoted(word: &str) -> String {
    let is_plain =
        word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/.-_".contains(&byte));
    if is_plain { word.to_owned() } else { format!("\"{word}\"") }
}
