//! Turning bytes that a person has saved, or that a shell has piped, into text.
//!
//! They are UTF-8, and may start with the byte order mark that some editors write.

use std::{borrow::Cow, io};

use encoding_rs::UTF_8;

#[derive(Debug, thiserror::Error)]
#[error("it is not UTF-8 text")]
pub struct NotUtf8;

impl From<NotUtf8> for io::Error {
    fn from(error: NotUtf8) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

/// Decodes UTF-8, and leaves out a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotUtf8> {
    let (text, had_errors) = UTF_8.decode_with_bom_removal(bytes);
    if had_errors { Err(NotUtf8) } else { Ok(text) }
}

/// Like [`decode`], but puts U+FFFD in place of what is not UTF-8. This suits a format such as PEM,
/// whose reader ignores the text around its sections.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode_with_bom_removal(bytes).0
}

/// Leaves out the byte order mark of a file that was decoded elsewhere, and pasted or sent here.
pub fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_is_left_out_and_other_encodings_are_refused() {
        assert_eq!(decode(b"\xef\xbb\xbfcaf\xc3\xa9\r\n").unwrap(), "café\r\n");
        assert!(decode(b"caf\xe9").is_err());
        assert!(decode(b"\xff\xfea\0").is_err());
        assert_eq!(decode_lossy(b"\xef\xbb\xbfcaf\xe9"), "caf\u{fffd}");
    }
}
