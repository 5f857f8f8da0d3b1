//! Text encodings of OBJ and MTL files, which the formats leave open.

use bytes::Bytes;
use encoding_rs::{Encoding, SHIFT_JIS, UTF_8, WINDOWS_1252};

/// Removes a byte order mark, and converts UTF-16 to UTF-8. Other files can be very large and are
/// ASCII apart from their names, so they are not copied; [`decode_name`] decodes the names.
pub fn ascii_compatible(file: Bytes) -> Bytes {
    match Encoding::for_bom(&file) {
        None => file,
        Some((encoding, mark)) if encoding == UTF_8 => file.slice(mark..),
        Some((utf16, mark)) => {
            utf16.decode_without_bom_handling(&file[mark..]).0.into_owned().into()
        }
    }
}

/// Decodes the name of a material or a file from UTF-8, Shift-JIS or Windows-1252. The result
/// depends on these bytes alone, so a name reads the same in an OBJ file and in its MTL file.
pub fn decode_name(name: &[u8]) -> String {
    if let Ok(name) = std::str::from_utf8(name) {
        return name.to_owned();
    }
    japanese(name).unwrap_or_else(|| WINDOWS_1252.decode_without_bom_handling(name).0.into_owned())
}

/// The name in Shift-JIS, if that is its likely encoding. Statistical detectors such as `chardetng`
/// guess wrong on many names, which have only one or two characters to go by.
fn japanese(name: &[u8]) -> Option<String> {
    // These bytes start all kana and most common kanji, and are control codes in Latin-1.
    if !name.iter().any(|byte| (0x80..0xa0).contains(byte)) {
        return None;
    }
    let text = SHIFT_JIS.decode_without_bom_handling_and_without_replacement(name)?;
    // A Western word such as "cœur" decodes too, but as a lone kanji next to a Latin letter.
    let is_letter = |c: char| c.is_ascii_alphabetic();
    let stands_apart = |(at, found): (usize, &str)| {
        !text[..at].ends_with(is_letter) && !text[at + found.len()..].starts_with(is_letter)
    };
    let is_japanese = text.match_indices(|c: char| !c.is_ascii()).any(stands_apart);
    is_japanese.then(|| text.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_in_utf_8_windows_1252_and_shift_jis_are_decoded() {
        let western = "é.png|Größe.jpg|crème brûlée|ÄÖÜ|cœur.png|œuf|l’été – 2.png|Bob’s car|Škoda";
        // The second byte of 表 and of ソ is a backslash in ASCII.
        let japanese =
            "テクスチャ.png|表面.png|ソファ|木目.jpg|材質1|tex\\髪の毛.png|顔.png|tex金属";
        for (encoding, names) in [(WINDOWS_1252, western), (SHIFT_JIS, japanese), (UTF_8, japanese)]
        {
            for name in names.split('|') {
                assert_eq!(decode_name(&encoding.encode(name).0), name, "{encoding:?}");
            }
        }
    }
}
