//! Reads a command's items from the command line or from stdin.

use std::io::{IsTerminal, Read};

use anyhow::{Context, Result, bail};
use idlegrid_common::decode_text;
use idlegrid_console::UsageError;

const MAX_STDIN_BYTES: u64 = 1 << 30;

/// On Windows, whose shells leave patterns to the program, replaces each item that matches files by their paths.
pub fn expand_patterns(items: &[String]) -> Vec<String> {
    let expand = |item: &String| {
        let is_pattern = cfg!(windows) && item.contains(['*', '?']);
        let found =
            is_pattern.then(|| glob::glob(item).ok()).flatten().into_iter().flatten().flatten();
        let paths: Vec<_> = found.map(|path| path.to_string_lossy().into()).collect();
        if paths.is_empty() { vec![item.clone()] } else { paths }
    };
    items.iter().flat_map(expand).collect()
}

/// Blank lines are skipped. A terminal has none, so that a forgotten `:::` does not seem to hang.
pub fn read_stdin(ends_with_nul: bool) -> Result<Vec<String>> {
    let stdin = std::io::stdin();
    let mut bytes = Vec::new();
    if !stdin.is_terminal() {
        stdin.take(MAX_STDIN_BYTES + 1).read_to_end(&mut bytes).context("cannot read stdin")?;
    }
    if bytes.len() as u64 > MAX_STDIN_BYTES {
        bail!(UsageError("stdin has over 1 GiB of items".into()));
    }
    let (text, end) = match ends_with_nul {
        true => (String::from_utf8_lossy(&bytes).into(), '\0'),
        false => (decode_text(&bytes), '\n'),
    };
    if !ends_with_nul && text.contains('\0') {
        bail!(UsageError("stdin has NUL characters; if they end its items, give -0".into()));
    }
    let is_blank = |item: &str| item.is_empty() || (!ends_with_nul && item.trim().is_empty());
    let items = text.split(end).filter(|item| !is_blank(item));
    if let Some(at) = text.find(char::REPLACEMENT_CHARACTER) {
        let number = text[..at].matches(end).count() + 1;
        bail!(UsageError(format!("item {number} on stdin is not UTF-8")));
    }
    Ok(items.map(String::from).collect())
}
