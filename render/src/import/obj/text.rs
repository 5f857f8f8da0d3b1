//! The lines and words of OBJ and MTL files.

use std::str::FromStr;

use super::encoding::decode_name;

/// The lines of a file, ending in LF, CR or CRLF. A backslash at the end of a line of geometry
/// continues it.
#[derive(Clone, Copy)]
pub struct Lines<'a> {
    pub rest: &'a [u8],
    /// The number of the line that was returned last, from 1.
    pub number: u64,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { rest: text, number: 0 }
    }

    /// The next line's keyword, and its remaining words.
    pub fn statement(&mut self) -> Option<(&'a [u8], Words<'a>)> {
        let text = Some(self.rest).filter(|rest| !rest.is_empty())?;
        let mut start = 0;
        loop {
            let end =
                memchr::memchr2(b'\n', b'\r', &text[start..]).map_or(text.len(), |i| start + i);
            let ending = if text[end..].starts_with(b"\r\n") { 2 } else { 1 };
            start = text.len().min(end + ending);
            self.number += 1;
            // Only geometry continues, because a comment or a path may end in a backslash.
            let goes_on = text[..end].ends_with(b"\\") && matches!(text[0], b'f' | b'v' | b'l');
            if !goes_on || start == text.len() {
                self.rest = &text[start..];
                let mut words = Words(&text[..end]);
                return Some((words.next().unwrap_or_default(), words));
            }
        }
    }
}

/// The remaining words of a line. A word that starts with `#` begins a comment.
#[derive(Clone, Copy)]
pub struct Words<'a>(&'a [u8]);

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let is_gap = |byte: &u8| *byte <= b' ' || *byte == b'\\';
        let text = &self.0[self.0.iter().position(|byte| !is_gap(byte))?..];
        let (word, rest) = text.split_at(text.iter().position(is_gap).unwrap_or(text.len()));
        self.0 = if word[0] == b'#' { &[] } else { rest };
        Some(word).filter(|word| word[0] != b'#')
    }
}

impl Words<'_> {
    /// The rest of the line as a name, spaces included.
    pub fn name(self) -> String {
        decode_name(self.0.trim_ascii())
    }

    /// Takes a file name, which may have spaces. It ends where an option or a comment follows its
    /// extension.
    pub fn file_name(&mut self) -> String {
        let text = self.0;
        let mut has_ending = false;
        for word in text.split_inclusive(u8::is_ascii_whitespace) {
            if has_ending && matches!(word, [b'#', ..] | [b'-', b'a'..=b'z', ..]) {
                break;
            }
            if let written @ [_, ..] = word.trim_ascii() {
                has_ending = matches!(
                    written,
                    [.., b'.', b'A'..=b'z', _, _] | [.., b'.', b'A'..=b'z', _, _, _]
                );
            }
            self.0 = &self.0[word.len()..];
        }
        Words(&text[..text.len() - self.0.len()]).name()
    }

    /// Takes the next word only if it is a number.
    pub fn number<T: FromStr>(&mut self) -> Option<T> {
        let mut ahead = *self;
        let number = number(ahead.next()?)?;
        *self = ahead;
        Some(number)
    }
}

pub fn number<T: FromStr>(word: &[u8]) -> Option<T> {
    let word = std::str::from_utf8(word).ok()?;
    word.parse().ok().or_else(|| {
        // Microsoft's C library writes NaN as `1.#QNAN` or `-nan(ind)`, and some locales use a
        // decimal comma.
        let is_nan = word.contains(".#") || word.contains("nan(");
        if is_nan { "NaN".parse().ok() } else { word.replace(',', ".").parse().ok() }
    })
}
