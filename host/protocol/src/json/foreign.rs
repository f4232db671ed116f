//! Reading JSON that another language wrote. Its strings may hold half of a surrogate pair, and its
//! integers may have any number of digits. Rust's types hold neither.

use std::borrow::Cow;

use serde::de::{DeserializeOwned, Error as _};

/// The length of `\uXXXX`.
const ESCAPE_BYTES: usize = 6;
/// Every integer with fewer digits fits in 64 bits.
const RISKY_DIGITS: usize = 19;

/// Reads a value in which each lone surrogate has become U+FFFD.
pub fn read<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(&mend(text))
}

/// The same for a value that will be written out again, so it also fails where that would change an
/// integer.
pub fn read_exactly<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    let value = read(text)?;
    match rounded_integer(text) {
        Some(digits) => Err(serde_json::Error::custom(format_args!(
            "the integer {digits:.40} does not fit in 64 bits, and would be rounded; send it as a string"
        ))),
        None => Ok(value),
    }
}

/// Replaces each escape of a lone surrogate, such as `\ud83d`, with that of U+FFFD.
pub fn mend(text: &str) -> Cow<'_, str> {
    let (bytes, mut mended, mut next) = (text.as_bytes(), Cow::from(text), 0);
    while let Some(found) = bytes
        .get(next..)
        .and_then(|rest| memchr::memchr(b'\\', rest))
    {
        let start = next + found;
        let end = start + ESCAPE_BYTES;
        next = match code_unit(text, start) {
            Some(0xD800..=0xDBFF) if matches!(code_unit(text, end), Some(0xDC00..=0xDFFF)) => {
                end + ESCAPE_BYTES
            }
            Some(0xD800..=0xDFFF) => {
                mended.to_mut().replace_range(start..end, r"\ufffd");
                end
            }
            _ => start + 2,
        };
    }
    mended
}

/// The UTF-16 code unit whose escape starts at this offset, if one does.
fn code_unit(text: &str, start: usize) -> Option<u16> {
    u16::from_str_radix(
        text.get(start..start + ESCAPE_BYTES)?.strip_prefix(r"\u")?,
        16,
    )
    .ok()
}

/// The first integer that neither 64 bits nor a double would give back as it was written.
pub fn rounded_integer(text: &str) -> Option<&str> {
    let (bytes, mut next) = (text.as_bytes(), 0);
    while let Some(byte) = bytes.get(next) {
        let start = next;
        next += 1;
        match byte {
            b'"' => next = end_of_string(bytes, next)?,
            b'-' | b'0'..=b'9' => {
                next += bytes[next..]
                    .iter()
                    .take_while(|byte| b"0123456789+-.eE".contains(byte))
                    .count();
                if is_rounded(&text[start..next]) {
                    return Some(&text[start..next]);
                }
            }
            _ => {}
        }
    }
    None
}

/// The offset after the closing quote.
fn end_of_string(bytes: &[u8], mut next: usize) -> Option<usize> {
    loop {
        next += memchr::memchr2(b'"', b'\\', bytes.get(next..)?)?;
        if bytes[next] == b'"' {
            return Some(next + 1);
        }
        next += 2;
    }
}

fn is_rounded(number: &str) -> bool {
    number.len() >= RISKY_DIGITS
        && !number.contains(['.', 'e', 'E'])
        && number.parse::<u64>().is_err()
        && number.parse::<i64>().is_err()
        && number
            .parse::<f64>()
            .is_ok_and(|double| double.to_string() != number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lone_surrogates_are_mended() {
        for (text, expected) in [
            (r#""a\ud83d""#, "a\u{fffd}"),
            (r#""\uDE80\ud83d\ud83d\ude80\n""#, "\u{fffd}\u{fffd}🚀\n"),
            (r#""\\ud83d \\\ud83dé""#, "\\ud83d \\\u{fffd}é"),
        ] {
            assert_eq!(read::<String>(text).unwrap(), expected);
        }
        for broken in [r"\", r"\u", r"\ud8é", r"\é"] {
            assert_eq!(mend(broken), broken);
        }
    }

    #[test]
    fn an_integer_is_rounded_only_if_no_type_gives_it_back() {
        let kept = r#"[18446744073709551615, -9223372036854775808, 100000000000000000000, 0.12345678901234567890123,
                       "\" 18446744073709551617"]"#;
        assert_eq!(rounded_integer(kept), None);
        assert_eq!(
            rounded_integer(r#"{"\\":-18446744073709551617}"#),
            Some("-18446744073709551617")
        );
    }
}
