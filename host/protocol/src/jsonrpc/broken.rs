//! Finding the request that a broken response was meant for, so that it fails at once and with the
//! cause.

use std::fmt;

use serde::de::{Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Id;
use crate::json::Text;

/// What the members ahead of the fault say.
#[derive(Default)]
struct Readable {
    id: Option<Id>,
    is_jsonrpc: bool,
    has_method: bool,
    has_outcome: bool,
}

impl<'de> Visitor<'de> for &mut Readable {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<(), M::Error> {
        while let Some(Text(key)) = members.next_key()? {
            if key == "id" {
                self.id = Id::parse(members.next_value::<&RawValue>()?);
                continue;
            }
            self.is_jsonrpc |= key == "jsonrpc";
            self.has_method |= key == "method";
            self.has_outcome |= key == "result" || key == "error";
            members.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

/// The id in text that is no message, if it was meant as a response. Python, for one, writes `NaN`
/// in a result.
pub fn id_of_broken_response(text: &str) -> Option<Id> {
    let mut readable = Readable::default();
    let is_json = serde_json::Deserializer::from_str(text)
        .deserialize_map(&mut readable)
        .is_ok();
    let is_response =
        !readable.has_method && (is_json || readable.is_jsonrpc && readable.has_outcome);
    readable.id.filter(|_| is_response)
}
