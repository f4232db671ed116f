use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde::Serialize;
use serde_json::{Map, Value, json};

pub use crate::host::types::Disposition;
use crate::{
    Result,
    blobs::Blob,
    exports::resources::Body,
    host::types,
    resources::{Contents, Entry},
};

/// One block of a tool's result or an event. Strings and [`Blob`]s convert to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Content(pub(crate) types::Content);

impl Content {
    pub fn text(text: impl Into<String>) -> Self {
        Self(types::Content::Text(types::TextContent {
            text: text.into(),
            extra: None,
        }))
    }

    /// An image that is small enough to travel in the message. Put a large one in a blob.
    pub fn image(data: impl Into<Vec<u8>>, mime_type: impl Into<String>) -> Self {
        Self(types::Content::Image(types::MediaContent {
            data: data.into(),
            mime_type: mime_type.into(),
            extra: None,
        }))
    }

    /// A sound that is small enough to travel in the message. Put a large one in a blob.
    pub fn audio(data: impl Into<Vec<u8>>, mime_type: impl Into<String>) -> Self {
        Self(types::Content::Audio(types::MediaContent {
            data: data.into(),
            mime_type: mime_type.into(),
            extra: None,
        }))
    }

    /// A reference to the blob that has this id.
    pub fn blob(id: impl Into<String>, disposition: Disposition) -> Self {
        Self(types::Content::Blob(types::BlobContent {
            id: id.into(),
            disposition,
            extra: None,
        }))
    }

    /// The contents of the resource at `uri`, inside the message.
    pub fn resource(uri: impl Into<String>, Contents(contents): Contents) -> Self {
        let (key, body) = match contents.body {
            Body::Text(text) => ("text", text),
            Body::Binary(bytes) => ("blob", BASE64_STANDARD.encode(bytes)),
        };
        let resource = object([
            ("uri", Some(uri.into())),
            ("mimeType", contents.mime_type),
            (key, Some(body)),
        ]);
        Self(types::Content::Other(
            json!({"type": "resource", "resource": resource}).to_string(),
        ))
    }

    /// A link to a resource, which the agent may read.
    pub fn link(Entry(entry): Entry) -> Self {
        let link = object([
            ("type", Some("resource_link".into())),
            ("uri", Some(entry.uri)),
            ("name", Some(entry.name)),
            ("description", entry.description),
            ("mimeType", entry.mime_type),
        ]);
        Self(types::Content::Other(link.to_string()))
    }

    /// Any other MCP content block, as an object with a `type`.
    pub fn other(block: &impl Serialize) -> Result<Self> {
        Ok(Self(types::Content::Other(serde_json::to_string(block)?)))
    }

    /// The text, if it is a block of text.
    pub fn as_text(&self) -> Option<&str> {
        if let types::Content::Text(block) = &self.0 {
            Some(&block.text)
        } else {
            None
        }
    }

    /// The bytes and their MIME type, if it is an inline image or sound.
    pub fn as_media(&self) -> Option<(&[u8], &str)> {
        match &self.0 {
            types::Content::Image(block) | types::Content::Audio(block) => {
                Some((&block.data, &block.mime_type))
            }
            _ => None,
        }
    }

    /// Sets further members of the block, such as `annotations`, from an object.
    pub fn extra(mut self, members: &impl Serialize) -> Result<Self> {
        let extra = match &mut self.0 {
            types::Content::Text(block) => &mut block.extra,
            types::Content::Image(block) | types::Content::Audio(block) => &mut block.extra,
            types::Content::Blob(block) => &mut block.extra,
            types::Content::Other(block) => {
                let mut merged: Map<String, Value> =
                    serde_json::from_value(serde_json::to_value(members)?)?;
                merged.extend(serde_json::from_str::<Map<String, Value>>(block)?);
                return Self::other(&merged);
            }
        };
        *extra = Some(serde_json::to_string(members)?);
        Ok(self)
    }
}

fn object<const N: usize>(members: [(&str, Option<String>); N]) -> Value {
    members
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect()
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

impl From<Blob> for Content {
    fn from(blob: Blob) -> Self {
        Self::blob(blob.id, Disposition::Reference)
    }
}
