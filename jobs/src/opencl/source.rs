//! Puts an owner's source files together, so that the compiler has no cause to open any file.
//!
//! The compiler gets only what was understood here: lines are joined and comments are gone, so no
//! spelling of `#include` can mean one thing here and another there. Line numbers are kept.

use std::collections::BTreeMap;
use std::fmt::Write;

use idlegrid_common::{ByteSize, decode_text};
use idlegrid_files::{JobError, Result, Upload, refuse};
use serde_json::Value;

use super::branches::Branches;

/// The most bytes in all source files together, each counted as often as it is included.
pub const MAX_SOURCE_BYTES: u64 = 4 << 20;
/// The most bytes in the joined source, with its `#line` marks, each of which repeats a file's path.
const MAX_JOINED_BYTES: u64 = 8 * MAX_SOURCE_BYTES;
const MAX_DEPTH: usize = 32;
/// What an `#include` counts for at the least, so that empty files cannot nest without end.
const INCLUDE_BYTES: u64 = 1024;

/// A line as the preprocessor sees it.
struct Line {
    /// Where it starts in its file.
    number: usize,
    text: String,
    /// The line's text, with quoted text blanked out.
    code: String,
}

impl Line {
    /// The name of its directive, and what follows.
    fn directive(&self) -> Option<(&str, &str)> {
        let rest = self.text.trim_start().strip_prefix('#')?.trim_start();
        let end = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        Some((&rest[..end], rest[end..].trim()))
    }

    /// The name in an `#include "name"`.
    fn included(&self) -> Option<&str> {
        let ("include", rest) = self.directive()? else { return None };
        rest.strip_prefix('"')?.strip_suffix('"')
    }
}

fn lines_of(file: &str) -> Vec<Line> {
    let mut lines = Vec::<Line>::new();
    let mut in_comment = false;
    let mut in_directive = false;
    let mut physical = (1..).zip(file.lines());
    while let Some((number, first)) = physical.next() {
        let mut joined = first.trim_end().to_owned();
        while joined.ends_with('\\') {
            joined.pop();
            joined += physical.next().map_or("", |(_, next)| next.trim_end());
        }
        // A comment does not end a directive, however many lines it takes.
        let mut line = lines.pop_if(|_| in_directive).unwrap_or(Line {
            number,
            text: String::new(),
            code: String::new(),
        });
        let mut rest = joined.as_str();
        let mut has_closing_quotes = true;
        while let Some(next) = rest.chars().next() {
            let is_quote = !in_comment && has_closing_quotes && matches!(next, '"' | '\'');
            let quoted = is_quote.then(|| quoted_length(rest)).flatten();
            has_closing_quotes &= !is_quote || quoted.is_some();
            let (length, is_comment) = match in_comment {
                true => {
                    in_comment = !rest.contains("*/");
                    (rest.find("*/").map_or(rest.len(), |end| end + 2), true)
                }
                false if rest.starts_with("//") => break,
                false if rest.starts_with("/*") => {
                    in_comment = true;
                    (2, true)
                }
                false => (quoted.unwrap_or(next.len_utf8()), false),
            };
            let token;
            (token, rest) = rest.split_at(length);
            let blank = || " ".repeat(length);
            line.text += &if is_comment { blank() } else { token.to_owned() };
            line.code += &if is_comment || quoted.is_some() { blank() } else { token.to_owned() };
        }
        // Reading the directive again for each line of a long comment would take hours.
        in_directive = in_comment && (in_directive || line.directive().is_some());
        lines.push(line);
    }
    lines
}

/// The length of the string or character that `text` starts with, if it is closed.
fn quoted_length(text: &str) -> Option<usize> {
    let (&quote, rest) = text.as_bytes().split_first()?;
    let mut is_escaped = false;
    let end = rest.iter().position(|&byte| {
        let closes = byte == quote && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        closes
    });
    end.map(|end| end + 2)
}

/// The paths that the source file at `path` includes, as far as they stay within the upload.
pub fn files_included(path: &str, file: &[u8]) -> Vec<String> {
    let lines = lines_of(&decode_text(file));
    lines.iter().filter_map(|line| Upload::resolve(path, line.included()?).ok()).collect()
}

/// An owner's source with its includes in place.
#[derive(Default)]
pub(crate) struct Joined {
    /// What the compiler gets.
    pub text: String,
    /// The source without quoted text, `#line` marks or skipped branches, for searching.
    pub code: String,
    bytes: u64,
    /// The files that are being read, outermost first.
    open: Vec<String>,
    branches: Branches,
}

impl Joined {
    pub fn new(upload: &Upload, source: &str, params: &BTreeMap<String, Value>) -> Result<Self> {
        let mut joined = Self { branches: Branches::new(params), ..Self::default() };
        joined.add_file(upload, upload.find(&Upload::resolve("", source)?)?)?;
        Ok(joined)
    }

    fn add_file(&mut self, upload: &Upload, path: &str) -> Result<()> {
        let content = upload.get(path)?;
        self.bytes += content.length.max(INCLUDE_BYTES);
        if self.bytes > MAX_SOURCE_BYTES || self.open.len() == MAX_DEPTH {
            let most = ByteSize(MAX_SOURCE_BYTES);
            refuse!("{path}: a kernel has at most {most} of source, included {MAX_DEPTH} deep");
        }
        let lines = lines_of(&decode_text(&content.bytes()?));
        let is_once = |line: &Line| line.directive() == Some(("pragma", "once"));
        let guard = lines.iter().any(is_once).then(|| content.digest()).transpose()?;
        if let Some(guard) = guard {
            writeln!(self.text, "#ifndef IG_ONCE_{guard}\n#define IG_ONCE_{guard}").ok();
        }
        self.open.push(path.to_owned());
        let mut next_number = None;
        for line in lines.iter().filter(|line| !is_once(line)) {
            if next_number != Some(line.number) {
                writeln!(self.text, "#line {} {}", line.number, c_string(path)).ok();
            }
            let is_in_step = self.add_line(upload, path, line).map_err(|error| match error {
                JobError::Invalid(_) => error.within(format_args!("{path}:{}", line.number)),
                other => other,
            })?;
            next_number = is_in_step.then_some(line.number + 1);
            if self.text.len() as u64 > MAX_JOINED_BYTES {
                let most = ByteSize(MAX_JOINED_BYTES);
                refuse!("{path}: marked with its path, its lines take over {most}; shorten that");
            }
        }
        self.open.pop();
        self.text += if guard.is_some() { "#endif\n" } else { "" };
        Ok(())
    }

    /// Returns whether the compiler's count of lines is still right.
    fn add_line(&mut self, upload: &Upload, path: &str, line: &Line) -> Result<bool> {
        let directive = line.directive().map(|(name, _)| name);
        let is_skipped = self.branches.is_reached() == Some(false);
        let odd = ["??=", "??/", "??'", "\0"].into_iter().find(|odd| line.text.contains(odd));
        let is_stray = |mark: &&str| directive.is_none() && line.code.contains(mark);
        let ends_in_splice = line.text.trim_end().ends_with('\\').then_some("\\");
        if let Some(mark) = odd.or(["#", "%:"].into_iter().find(is_stray)).or(ends_in_splice) {
            if is_skipped && directive.is_none() {
                return Ok(false);
            }
            refuse!("stray {mark:?}; is this a file of OpenCL C?");
        }
        if line.code.contains("__has_include") || line.code.contains("__has_embed") {
            refuse!("a kernel cannot ask which files there are");
        }
        match directive {
            Some("include") => return self.include(upload, path, line).map(|()| false),
            Some("if" | "ifdef" | "ifndef" | "endif") => {}
            Some("") if line.text.trim() == "#" => {}
            None | Some("elif" | "else" | "define" | "undef" | "pragma" | "error" | "warning") => {}
            Some("line") => return Ok(false),
            Some(_) if is_skipped => return Ok(false),
            Some(other) => refuse!("a kernel cannot use #{other:.40}"),
        }
        writeln!(self.text, "{}", line.text).ok();
        if !is_skipped {
            writeln!(self.code, "{}", line.code).ok();
        }
        if line.directive().is_some_and(|(name, rest)| !self.branches.follow(name, rest)) {
            refuse!("its #ifs nest too deeply");
        }
        // A mark in a branch that is not taken is not seen.
        Ok(!matches!(directive, Some("elif" | "else" | "endif")))
    }

    fn include(&mut self, upload: &Upload, from: &str, line: &Line) -> Result<()> {
        let found = match line.included() {
            Some(name) => Upload::resolve(from, name).and_then(|path| upload.find(&path)),
            None => Err(JobError::Invalid(
                "only the job's own files can be included, as #include \"name\"".into(),
            )),
        };
        match found {
            // Its guard would leave nothing of it.
            Ok(path) if self.open.iter().any(|open| open == path) => Ok(()),
            Ok(path) => self.add_file(upload, path),
            // Only the compiler knows whether it comes to this line.
            Err(error) if self.branches.is_reached() != Some(true) => {
                writeln!(self.text, "#error {}", c_string(&error.to_string())).ok();
                Ok(())
            }
            Err(error) => Err(error),
        }
    }
}

fn c_string(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "'").replace('?', "\\?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(main: &str) -> Result<String> {
        let mut upload = Upload::default();
        let loops = "#pragma once\n#include \"../main.cl\"\n#include \"a.h\"\nint a;";
        let bomb = "#include \"lib/a.h\"\n".repeat(5000);
        for (name, text) in [("main.cl", main), ("lib/a.h", loops), ("bomb.h", &bomb)] {
            upload.add(name, text.as_bytes().to_vec().into())?;
        }
        let spec = r#"{"source": "main.cl", "iterations": 1, "output": {"type": "u8"}}"#;
        let spec: idlegrid_api::spec::KernelSpec = serde_json::from_str(spec).unwrap();
        Joined::new(&upload, &spec.source, &spec.params).map(|joined| joined.text)
    }

    #[test]
    fn lines_keep_their_numbers_and_comments_go() {
        let text = join(
            "/* #include <a>\r\n*/ #include \"lib/a.h\" // it's\r\nx = \"/*#\" \\\r\n+ '\"';\r\ny;",
        );
        let text = text.unwrap();
        assert!(text.contains("#line 4 \"lib/a.h\"\nint a;\n#endif\n"), "{text}");
        assert!(
            text.ends_with("#line 3 \"main.cl\"\nx = \"/*#\" + '\"';\n#line 5 \"main.cl\"\ny;\n")
        );
        assert!(!text.contains("include"), "{text}");
    }

    #[test]
    fn a_directive_goes_on_after_a_comment_of_a_million_lines() {
        let text = join(&format!("#define A /*{}*/ 1\nb;", "\na".repeat(1_000_000))).unwrap();
        let words: Vec<_> = text.split_whitespace().collect();
        assert_eq!(words[3..], ["#define", "A", "1", "#line", "1000002", "\"main.cl\"", "b;"]);
    }

    #[test]
    fn a_long_path_is_not_repeated_without_end() {
        let path = "a".repeat(1000);
        let source = "#line\n".repeat(100_000);
        let upload = Upload::of_file(&path, source.into_bytes().into()).unwrap();
        let error = Joined::new(&upload, &path, &BTreeMap::new()).err().unwrap();
        assert!(error.to_string().ends_with("over 32 MiB; shorten that"));
    }

    #[test]
    fn no_spelling_of_an_include_reaches_a_file_outside_the_job() {
        for source in [
            "#include \"/etc/passwd\"",
            "#include \"../x.h\"",
            "#include <stdio.h>",
            "#include \"absent.h\"",
            "#define P \"/x\"\n#include P",
            "# /*\n*/ inc\\\nlude \"/x\"",
            "int a; /*\n*/ #include \"/x\"",
            "\u{a0}#include \"/x\"",
            "\r#include \"/x\"",
            "%:include \"/x\"",
            "%\\/**/\n:include \"/x\"",
            "??=include \"/x\"",
            "#include_next \"/x\"",
            "#import \"/x\"",
            "#embed \"/x\"",
            "#if __has_include(\"/x\")\n#endif",
            "#include \"bomb.h\"",
        ] {
            let message = join(source).expect_err(source).to_string();
            assert!(message.starts_with("main.cl:"), "{source:?}: {message}");
        }
        let guarded = join("#ifndef __OPENCL_VERSION__\n#include <math.h>\n#endif").unwrap();
        assert!(guarded.contains("#error") && !guarded.contains("math.h"));
    }
}
