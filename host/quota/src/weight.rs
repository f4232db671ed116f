//! How much of the host's memory a value takes, near enough to count it towards a quota.
//!
//! JSON that has been parsed can take a hundred times the bytes of its text, so its length alone
//! says little.

use std::convert::Infallible;

use serde_json::Value;
use vivarium_policy::Surface;
use vivarium_protocol::{Block, json::Object};

/// The memory that one value or key takes in a parsed tree.
pub const NODE_BYTES: usize = 80;
/// The least that an array allocates.
const ARRAY_BYTES: usize = 300;
/// The least that an object allocates.
const OBJECT_BYTES: usize = 400;
/// What parsing this JSON adds to the length of its text. It builds nothing.
pub fn parsing_overhead(mut json: &str) -> usize {
    let mut overhead = 0;
    loop {
        let (outside, rest) = json.split_once('"').unwrap_or((json, ""));
        for byte in outside.bytes() {
            overhead += match byte {
                b',' | b':' => NODE_BYTES,
                b'[' => ARRAY_BYTES,
                b'{' => OBJECT_BYTES,
                _ => 0,
            };
        }
        if rest.is_empty() {
            return overhead;
        }
        json = after_string(rest);
    }
}

/// What follows the closing quote of a string that has begun.
fn after_string(mut json: &str) -> &str {
    while let Some((inside, rest)) = json.split_once('"') {
        let backslashes = inside
            .bytes()
            .rev()
            .take_while(|byte| *byte == b'\\')
            .count();
        if backslashes % 2 == 0 {
            return rest;
        }
        json = rest;
    }
    ""
}

/// A value whose size can be counted towards a tenant's `memory`.
pub trait Weigh {
    /// The bytes that it takes as it is, or as JSON text if that is more.
    fn weight(&self) -> usize;
}

impl Weigh for str {
    fn weight(&self) -> usize {
        let escape = |byte| match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 1,
            ..b' ' => 5,
            _ => 0,
        };
        self.len() + self.bytes().map(escape).sum::<usize>()
    }
}

impl Weigh for String {
    fn weight(&self) -> usize {
        self.as_str().weight()
    }
}

impl Weigh for Value {
    fn weight(&self) -> usize {
        match self {
            Self::String(text) => text.weight(),
            Self::Array(items) => ARRAY_BYTES + items.weight(),
            Self::Object(members) => members.weight(),
            _ => 0,
        }
    }
}

impl Weigh for Object {
    fn weight(&self) -> usize {
        OBJECT_BYTES
            + self
                .iter()
                .map(|(key, value)| 2 * NODE_BYTES + key.weight() + value.weight())
                .sum::<usize>()
    }
}

impl<T: Weigh> Weigh for Vec<T> {
    fn weight(&self) -> usize {
        self.iter().map(|item| NODE_BYTES + item.weight()).sum()
    }
}

impl<T: Weigh> Weigh for Option<T> {
    fn weight(&self) -> usize {
        self.as_ref().map_or(0, T::weight)
    }
}

impl<A: Weigh, B: Weigh> Weigh for (A, B) {
    fn weight(&self) -> usize {
        self.0.weight() + self.1.weight()
    }
}

impl Weigh for Block {
    fn weight(&self) -> usize {
        match self {
            Self::Text { text } => text.weight(),
            Self::Other(members) => members.weight(),
        }
    }
}

/// A plugin describes itself only while it is being built, which no tenant does.
impl Weigh for Surface {
    fn weight(&self) -> usize {
        0
    }
}

impl Weigh for () {
    fn weight(&self) -> usize {
        0
    }
}

impl Weigh for Infallible {
    fn weight(&self) -> usize {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_stands_outside_strings_adds_to_the_overhead() {
        assert_eq!(parsing_overhead(r#""a,b:[{""#), 0);
        assert_eq!(
            parsing_overhead(r#"{"a\",\\":[0,"]"]}"#),
            OBJECT_BYTES + ARRAY_BYTES + 2 * NODE_BYTES
        );
        assert_eq!(parsing_overhead(r#"["unfinished,"#), ARRAY_BYTES);
    }
}
