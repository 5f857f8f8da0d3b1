//! Text files, as editors and spreadsheets save them.

/// Decodes UTF-8 or marked UTF-16, and ends every line with `\n`. Bytes that are neither become
/// U+FFFD, which does no harm in a comment or a heading.
pub fn decode_text(bytes: &[u8]) -> String {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}
