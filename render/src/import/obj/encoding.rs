//! Text encodings of OBJ and MTL files, which the formats leave open.

use bytes::Bytes;
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

/// How much of a name the detector looks at, which bounds its time.
const DETECTED_BYTES: usize = 1024;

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

/// Decodes the name of a material or a file. The result depends on these bytes alone, so a name
/// reads the same in an OBJ file and in its MTL file.
pub fn decode_name(name: &[u8]) -> String {
    match std::str::from_utf8(name) {
        Ok(name) => name.to_owned(),
        Err(_) => legacy_encoding(name).decode_without_bom_handling(name).0.into_owned(),
    }
}

/// A name is too short for reliable detection, so one that is valid Latin-1 is read as such. The
/// bytes 0x80 to 0x9f are control codes in Latin-1, and start most Shift-JIS characters.
fn legacy_encoding(name: &[u8]) -> &'static Encoding {
    if !name.iter().any(|byte| (0x80..0xa0).contains(byte)) {
        return WINDOWS_1252;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&name[..name.len().min(DETECTED_BYTES)], name.len() <= DETECTED_BYTES);
    detector.guess(None, Utf8Detection::Deny)
}

#[cfg(test)]
mod tests {
    use encoding_rs::SHIFT_JIS;

    use super::*;

    #[test]
    fn names_in_utf_8_windows_1252_and_shift_jis_are_decoded() {
        let western = ["é.png", "Größe.jpg", "crème brûlée", "ÄÖÜ", "cœur.png", "l’été – 2.png"];
        // The second byte of 表 and of ソ is a backslash in ASCII.
        let japanese =
            ["テクスチャ.png", "表面.png", "ソファ", "木目.jpg", "材質1", "tex\\髪の毛.png"];
        let mut wrong = Vec::new();
        for (encoding, names) in [(WINDOWS_1252, western), (SHIFT_JIS, japanese), (UTF_8, japanese)]
        {
            let decoded = names.map(|name| (name, decode_name(&encoding.encode(name).0)));
            wrong.extend(decoded.into_iter().filter(|(name, decoded)| name != decoded));
        }
        assert_eq!(wrong, []);
    }
}
