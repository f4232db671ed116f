//! The parameters of `tools/call`, read in one pass that copies nothing.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::json::{Text, TextMember};

/// Of a member that stands twice, the last counts.
#[derive(Default)]
pub struct ToolCall<'a> {
    /// This is None unless it is a string.
    pub name: Option<Cow<'a, str>>,
    pub arguments: Option<&'a RawValue>,
    /// Whether it brings anything from an earlier round of questions.
    pub has_answers: bool,
    pub rest: BTreeMap<Text<'a>, &'a RawValue>,
}

impl<'de> Deserialize<'de> for ToolCall<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for ToolCall<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut members: M) -> Result<Self, M::Error> {
        while let Some(key) = members.next_key::<Text>()? {
            match &*key.0 {
                "name" => self.name = members.next_value::<TextMember>()?.0,
                "arguments" => self.arguments = Some(members.next_value()?),
                "inputResponses" | "requestState" => {
                    members.next_value::<IgnoredAny>()?;
                    self.has_answers = true;
                }
                _ => {
                    self.rest.insert(key, members.next_value()?);
                }
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_and_repeated_members_are_read_as_any_parser_would() {
        let text =
            r#"{"name":"a","n\u0061me":"b","request\u0053tate":"s","_meta":{"x":1.50},"k\"":0}"#;
        let call: ToolCall = serde_json::from_str(text).unwrap();
        assert_eq!((call.name.as_deref(), call.has_answers), (Some("b"), true));
        assert!(call.arguments.is_none());
        assert_eq!(
            crate::json::to_string(&call.rest),
            r#"{"_meta":{"x":1.50},"k\"":0}"#
        );
    }
}
