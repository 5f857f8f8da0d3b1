//! Finds a placeholder in a shell's script. The shell would read the item there as code.

use idlegrid_common::task::template::Word;

const UNIX_SHELLS: [&str; 9] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "csh", "tcsh"];
const WINDOWS_SHELLS: [&str; 3] = ["cmd", "powershell", "pwsh"];

/// A shell may be anywhere in the command, as after `env` or `nice`.
pub fn check(command: &[String], columns: &[String]) -> Result<(), String> {
    let has_placeholder = |word: &String| Word::parse(word, columns).has_placeholder();
    let is_appended = !command.iter().any(has_placeholder);
    for (at, word) in command.iter().enumerate() {
        let name = word.rsplit(['/', '\\']).next().unwrap_or_default().to_lowercase();
        let name = name.trim_end_matches(".exe");
        let arguments = &command[at + 1..];
        if UNIX_SHELLS.contains(&name) && unix_script(arguments).is_some_and(has_placeholder) {
            return Err(format!(
                "the script of `{name} -c` has a placeholder, so the shell would read each item as code. Give the \
                 item as an argument, and use \"$1\": {name} -c 'echo \"$1\"' _ {{}}"
            ));
        }
        // All that follows is the script, and so is an item that is appended.
        let starts_script =
            |word: &String| ["/c", "/k", "-c", "-command"].contains(&&*word.to_lowercase());
        if WINDOWS_SHELLS.contains(&name)
            && let Some(start) = arguments.iter().position(starts_script)
            && (is_appended || arguments[start..].iter().any(has_placeholder))
        {
            return Err(format!(
                "`{name} {}` would read each item as code. Put the script in a file, and give it the item as an argument",
                arguments[start]
            ));
        }
    }
    Ok(())
}

/// The script among a Unix shell's arguments: the first that is no option, if an option before it has a `c`.
fn unix_script(arguments: &[String]) -> Option<&String> {
    let mut has_script = false;
    let mut arguments = arguments.iter();
    while let Some(word) = arguments.next() {
        if !word.starts_with(['-', '+']) {
            return has_script.then_some(word);
        } else if !word.starts_with("--") {
            has_script |= word.contains('c');
            // `-o` takes a name, as in `-euo pipefail`.
            if word.contains(['o', 'O']) {
                arguments.next();
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_allowed(line: &str) -> bool {
        let command: Vec<_> = line.split('|').map(String::from).collect();
        check(&command, &["rate".into()]).is_ok()
    }

    #[test]
    fn a_placeholder_may_be_a_scripts_argument_but_not_part_of_it() {
        for line in
            ["sh|-c|echo $1|_|{}", "bash|run.sh|-c|{}", "sh|-c|awk '{print}' ${size}", "grep|-c|{}"]
        {
            assert!(is_allowed(line), "{line}");
        }
        for line in [
            "sh|-c|echo {}",
            "env|/bin/bash|-euo|pipefail|-c|--|echo {rate}",
            "bash|-lc|{.}",
            "CMD.exe|/C|type|{}",
            "cmd|/c|type",
        ] {
            assert!(!is_allowed(line), "{line}");
        }
    }
}
