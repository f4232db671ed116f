//! Small operations on JSON that we do not own.

mod foreign;
mod member;

use std::borrow::Cow;

pub use self::member::TextMember;
pub use foreign::{mend, read, read_exactly, rounded_integer};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, value::RawValue};

pub type Object = Map<String, Value>;

/// Serialises a value of ours. All of them have string keys, so this cannot fail.
pub fn to_string(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("keys are strings")
}

/// Whether arrays and objects nest more than `limit` deep. It builds nothing.
pub fn deeper_than(text: &str, limit: usize) -> bool {
    if memchr::memchr2_iter(b'[', b'{', text.as_bytes())
        .nth(limit)
        .is_none()
    {
        return false;
    }
    let (mut depth, mut in_string) = (0usize, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => drop(bytes.next()),
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > limit {
            return true;
        }
    }
    false
}

/// A string that is copied only if it has escapes.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// What a value says, if it is a string.
pub fn text(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get().strip_prefix('"')?.strip_suffix('"')? {
        escaped if escaped.bytes().any(|byte| byte == b'\\') => {
            serde_json::from_str(value.get()).ok().map(Cow::Owned)
        }
        plain => Some(plain.into()),
    }
}

/// Adds the members of `extra` that `object` does not have.
pub fn fill(object: &mut Object, extra: Object) {
    for (key, value) in extra {
        object.entry(key).or_insert(value);
    }
}

/// For `deserialize_with`: tells a member that is `null` from one that is absent.
pub fn present<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(deserializer).map(Some)
}

/// Like `json!`, for an object.
#[macro_export]
macro_rules! object {
    ($($body:tt)*) => {
        match ::serde_json::json!({ $($body)* }) {
            ::serde_json::Value::Object(object) => object,
            _ => unreachable!("the literal is an object"),
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_undoes_escapes_and_takes_only_strings() {
        let read = |json| text(serde_json::from_str(json).unwrap()).map(Cow::into_owned);
        assert_eq!(read(r#""plain é""#).unwrap(), "plain é");
        assert_eq!(read(r#""a\"\u0062""#).unwrap(), "a\"b");
        assert_eq!(
            [read("7"), read(r#"["a"]"#), read(r#""\ud800""#)],
            [None, None, None]
        );
    }

    #[test]
    fn depth_counts_nesting_and_not_brackets_in_strings() {
        assert!(!deeper_than(r#"[["[[\"[["],[],[]]"#, 2));
        assert!(deeper_than(r#"["\\",[{}]]"#, 2));
    }
}
