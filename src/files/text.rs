//! Turns the bytes of an operator's file into text.

use encoding_rs::UTF_8;

/// Why bytes are not text.
#[derive(Debug, PartialEq)]
pub enum NotText {
    /// They are not valid in their encoding, as with a file that was saved as Windows-1252.
    InvalidBytes,
    /// They hold a NUL character, as UTF-16 with no byte order mark does when it is read as UTF-8.
    HasNul,
}

/// Decodes UTF-8, or the encoding that a byte order mark names. The text has no mark, and has Unix line ends.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (text, _, had_errors) = UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(NotText::HasNul);
    }
    if had_errors {
        return Err(NotText::InvalidBytes);
    }
    Ok(plain_text(&text))
}

/// `text` with Unix line ends and no byte order mark.
pub fn plain_text(text: &str) -> String {
    // A tool that adds a mark without looking leaves two.
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// The byte order mark to put before a frozen file (a batch's stored copy of an input), if it is UTF-16 without one.
/// Otherwise it is empty.
///
/// The release with ledger format 1 accepted such files, by this rule, and the batches that it froze must still resume.
/// No other file is guessed at, and a new batch cannot freeze one that it could not read.
pub fn missing_byte_order_mark(bytes: &[u8]) -> &'static [u8] {
    match bytes {
        [1..=255, 0, ..] => &[0xff, 0xfe],
        [0, 1..=255, ..] => &[0xfe, 0xff],
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(order).collect()
    }

    #[test]
    fn a_mark_names_the_encoding_and_nothing_is_guessed() {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_eq!(decode(&utf16("\u{feff}café\r\n", order)).as_deref(), Ok("café\n"));
            assert_eq!(decode(&utf16("café\r\n", order)), Err(NotText::HasNul));
        }
        assert_eq!(decode("\u{feff}café".as_bytes()).as_deref(), Ok("café"));
        assert_eq!(decode(b"caf\xe9"), Err(NotText::InvalidBytes));
    }

    #[test]
    fn frozen_files_get_the_mark_that_they_lack() {
        for bytes in [utf16("café", u16::to_le_bytes), utf16("café", u16::to_be_bytes), "café".into()] {
            assert_eq!(decode(&[missing_byte_order_mark(&bytes), &bytes].concat()).as_deref(), Ok("café"));
        }
    }
}
