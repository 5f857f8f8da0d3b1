//! The lines and words of OBJ and MTL files.

use std::str::FromStr;

use super::encoding::decode_name;

/// Lines however they end. One that ends in a backslash goes on in the next.
#[derive(Clone, Copy)]
pub struct Lines<'a> {
    pub rest: &'a [u8],
    /// That of the line last given.
    pub number: u64,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { rest: text, number: 0 }
    }

    /// The next line's first word, and the others.
    pub fn statement(&mut self) -> Option<(&'a [u8], Words<'a>)> {
        let text = Some(self.rest).filter(|rest| !rest.is_empty())?;
        let mut start = 0;
        loop {
            let end =
                memchr::memchr2(b'\n', b'\r', &text[start..]).map_or(text.len(), |i| start + i);
            let ending = if text[end..].starts_with(b"\r\n") { 2 } else { 1 };
            start = text.len().min(end + ending);
            self.number += 1;
            // A comment or a name may well end in a folder's backslash.
            let goes_on = text[..end].ends_with(b"\\") && matches!(text[0], b'f' | b'v' | b'l');
            if !goes_on || start == text.len() {
                self.rest = &text[start..];
                let mut words = Words(&text[..end]);
                return Some((words.next().unwrap_or_default(), words));
            }
        }
    }
}

/// What is left of a line. It ends at a word that starts with `#`.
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
    /// All that is left, spaces included.
    pub fn name(self) -> String {
        decode_name(self.0.trim_ascii())
    }

    /// Takes a name that may have spaces. After its ending, an option or a comment may follow.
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
        // Microsoft's C library writes `1.#QNAN` and `-nan(ind)`, and some locales a comma.
        let is_nan = word.contains(".#") || word.contains("nan(");
        if is_nan { "NaN".parse().ok() } else { word.replace(',', ".").parse().ok() }
    })
}
