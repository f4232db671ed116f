//! Between a protocol object and the WIT record that mirrors it.

use serde::de::DeserializeOwned;
use serde_json::Value;
use vivarium_protocol::{
    json::{self, Object},
    wellformed,
};

use crate::{
    Failure,
    bindings::{inference, types},
    content,
};

/// An object from an agent, taken apart. A member that does not fit its field stays, and so reaches
/// the guest in `extra`.
pub(crate) struct Members(Object);

impl Members {
    pub fn of(object: &Object) -> Self {
        Self(object.clone())
    }

    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        self.take_as(key, |member| T::deserialize(member).ok())
    }

    fn take_as<T>(&mut self, key: &str, read: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
        let member = self.0.get(key)?;
        let taken = read(member);
        if taken.is_some() || member.is_null() {
            self.0.shift_remove(key);
        }
        taken
    }

    /// Fails if a member that was asked for is still there, since it has the wrong type.
    pub fn require_taken(&self, key: &str) -> Result<(), Failure> {
        if self.0.contains_key(key) {
            return Err(Failure::invalid(format!(
                "The agent's `{key}` has the wrong type"
            )));
        }
        Ok(())
    }

    pub fn text(&mut self, key: &str) -> String {
        self.take(key).unwrap_or_default()
    }

    pub fn json(&mut self, key: &str) -> Option<String> {
        self.take::<Object>(key)
            .map(|object| json::to_string(&object))
    }

    pub fn keep_only(&mut self, keys: &[&str]) {
        self.0.retain(|key, _| keys.contains(&key.as_str()));
    }

    /// Returns whatever has not been taken.
    pub fn extra(self) -> types::Extra {
        (!self.0.is_empty()).then(|| json::to_string(&self.0))
    }

    pub fn model(&mut self, key: &str) -> Option<inference::Model> {
        self.take_as(key, |model| Self::of(model.as_object()?).into_model())
    }

    pub fn into_model(mut self) -> Option<inference::Model> {
        let (id, vendor, context_window) = (
            self.take("id")?,
            self.take("vendor"),
            self.take("contextWindow"),
        );
        Some(inference::Model {
            id,
            vendor,
            context_window,
            capabilities: self.take("capabilities").unwrap_or_default(),
            extra: self.extra(),
        })
    }

    pub fn usage(&mut self) -> Option<inference::Usage> {
        let mut usage = Self(self.take("usage")?);
        Some(inference::Usage {
            input_tokens: usage.take("inputTokens"),
            output_tokens: usage.take("outputTokens"),
            extra: usage.extra(),
        })
    }

    /// Takes `content`, which is a list of blocks, one block, or a string that stands for one of
    /// text.
    pub fn content(&mut self) -> Vec<types::Content> {
        let block = |block: &Value| {
            inline(block).unwrap_or_else(|| types::Content::Other(block.to_string()))
        };
        let read = |content: &Value| match content {
            Value::String(text) => Some(vec![types::Content::Text(types::TextContent {
                text: text.clone(),
                extra: None,
            })]),
            Value::Array(blocks) => Some(blocks.iter().map(block).collect()),
            Value::Object(_) => Some(vec![block(content)]),
            _ => None,
        };
        self.take_as("content", read).unwrap_or_default()
    }
}

fn inline(block: &Value) -> Option<types::Content> {
    use base64::{Engine as _, engine::general_purpose::STANDARD};
    let mut block = Members::of(block.as_object()?);
    let kind = match &*block.text("type") {
        "text" => {
            return Some(types::Content::Text(types::TextContent {
                text: block.take("text")?,
                extra: block.extra(),
            }));
        }
        "image" => types::Content::Image,
        "audio" => types::Content::Audio,
        _ => return None,
    };
    let data = STANDARD.decode(block.take::<String>("data")?).ok()?;
    Some(kind(types::MediaContent {
        data,
        mime_type: block.take("mimeType")?,
        extra: block.extra(),
    }))
}

/// Finishes an object for an agent: the guest's `extra` adds members that `object` does not name,
/// and then those that are null are left out.
pub(crate) fn assemble(mut object: Object, extra: types::Extra) -> Result<Object, Failure> {
    json::fill(&mut object, content::extra(extra)?);
    object.retain(|_, value| !value.is_null());
    Ok(object)
}

/// Like [`assemble`], for one of MCP's objects, whose members clients check.
pub(crate) fn assemble_checked(object: Object, extra: types::Extra) -> Result<Object, Failure> {
    let object = assemble(object, extra)?;
    wellformed::members(&object).map_err(content::malformed)?;
    Ok(object)
}

/// Reads an optional JSON object from a guest.
pub(crate) fn optional(what: &str, text: Option<String>) -> Result<Option<Object>, Failure> {
    text.map(|text| content::object(what, &text)).transpose()
}
