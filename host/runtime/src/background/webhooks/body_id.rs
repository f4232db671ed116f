//! Finding a delivery's id in its JSON body, without building the rest of that in memory.

use std::fmt;

use serde::de::{Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The JSON text of a top-level member that is a string or a number. An empty string is no id.
pub(super) fn find<'b>(body: &'b [u8], member: &str) -> Option<&'b str> {
    let mut parser = serde_json::Deserializer::from_slice(body);
    let text = parser.deserialize_map(Member(member)).ok()??.get();
    let is_scalar = text.starts_with(|c: char| c == '"' || c.is_ascii_digit());
    (is_scalar && text != "\"\"").then_some(text)
}

struct Member<'a>(&'a str);

impl<'de> Visitor<'de> for Member<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(name) = members.next_key::<String>()? {
            if name == self.0 {
                found = Some(members.next_value()?);
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}
