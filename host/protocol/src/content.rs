//! Content blocks, and how each kind of session receives them.

use std::sync::Arc;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Digest, Revision, json::Object, object};

/// Starts the address of a blob until it reaches a session, and on stdio, which has no origin.
pub const BLOB_SCHEME: &str = "vivarium://blobs/";

/// Stands in for the address of a blob where the model must not see that.
const WITHHELD: &str = "vivarium://withheld";
/// The longest `name` that a reference may have (MCPL §19.8).
const MAX_NAME_CHARS: usize = 255;

/// A content block in the newest MCP shape, or an MCPL reference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Block {
    /// The common case, without the cost of a map.
    #[serde(skip_deserializing)]
    Text { text: String },
    #[serde(untagged)]
    Other(Object),
}

/// MCPL §19.3.1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Disposition {
    Ref,
    Never,
}

/// What the host testifies about one of its blobs (MCPL §19.3).
pub struct Reference<'a> {
    pub id: &'a str,
    pub name: Option<&'a str>,
    pub mime_type: &'a str,
    pub size: u64,
    pub digest: Digest,
    pub expires: i64,
    pub disposition: Disposition,
}

/// ISO 8601 for milliseconds since 1970, held within the years that it can write.
pub fn timestamp(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis.max(0))
        .unwrap_or(jiff::Timestamp::MAX)
        .to_string()
}

impl Block {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    /// An `image` or `audio` block.
    pub fn media(kind: &str, data: &[u8], mime_type: &str) -> Self {
        Self::Other(object! { "type": kind, "data": STANDARD.encode(data), "mimeType": mime_type })
    }

    pub fn reference(reference: &Reference<'_>) -> Self {
        let mut block = object! {
            "type": "resource",
            "uri": format!("{BLOB_SCHEME}{}", reference.id),
            "mimeType": reference.mime_type,
            "sizeBytes": reference.size,
            "digest": reference.digest.to_string(),
            "expiresAt": timestamp(reference.expires),
            "disposition": reference.disposition,
        };
        if let Some(name) = reference.name {
            block.insert("name".into(), format!("{name:.MAX_NAME_CHARS$}").into());
        }
        Self::Other(block)
    }

    /// Raises the `expiresAt` of a reference to one of our blobs, if it is earlier than this.
    pub fn outlast(&mut self, millis: i64) {
        let Self::Other(block) = self else { return };
        let stated = text_of(block, "expiresAt").parse::<jiff::Timestamp>();
        if text_of(block, "uri").starts_with(BLOB_SCHEME)
            && stated.is_ok_and(|time| time.as_millisecond() < millis)
        {
            block.insert("expiresAt".into(), timestamp(millis).into());
        }
    }

    pub fn into_object(self) -> Object {
        match self {
            Self::Text { text } => object! { "type": "text", "text": text },
            Self::Other(object) => object,
        }
    }

    /// Whether this is a block in `uri` form (MCPL §19.3).
    pub fn is_reference(&self) -> bool {
        matches!(self, Self::Other(block) if block.contains_key("uri") && text_of(block, "type") != "resource_link")
    }
}

/// What one session can read.
#[derive(Clone, Debug)]
pub struct Edge {
    pub revision: Revision,
    pub mcpl: bool,
    /// Where this agent fetches blobs: an address on the origin that it dialled, ending in `/`.
    pub blob_base: Arc<str>,
}

impl Edge {
    /// Whether structured results, and schemas for them, of this kind can be sent.
    pub fn carries_structured(&self, is_object: bool) -> bool {
        self.revision.is_stateless()
            || is_object && (self.mcpl || self.revision >= Revision::V2025_06_18)
    }

    /// A tool, prompt or resource without the members that this revision does not have.
    pub fn listing(&self, mut listing: Object) -> Object {
        listing.retain(|key, member| match key.as_str() {
            "outputSchema" => self.carries_structured(member["type"] == "object"),
            // MCPL agents name the oldest revision, yet read tool classes and hints.
            _ if self.mcpl => true,
            "icons" => self.revision >= Revision::V2025_11_25,
            "title" | "_meta" => self.revision >= Revision::V2025_06_18,
            "annotations" => self.revision >= Revision::V2025_03_26,
            _ => true,
        });
        listing
    }

    /// Whether [`Self::adapt`] would change no block in this JSON, which we wrote. It may say no
    /// when unsure.
    pub fn takes_unchanged(&self, json: &str) -> bool {
        self.mcpl && !json.contains("\"uri\"") && !json.contains("\"resource_link\"")
    }

    /// Adapts each block of a JSON list of them.
    pub fn adapt_all(&self, content: Option<&mut Value>) {
        for object in content
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
        {
            let mut block = Block::Other(std::mem::take(object));
            self.adapt(&mut block);
            *object = block.into_object();
        }
    }

    /// Rewrites a block that the session could not read, or that needs its origin.
    pub fn adapt(&self, block: &mut Block) {
        let is_reference = block.is_reference();
        let Block::Other(object) = block else { return };
        if is_reference {
            let id = text_of(object, "uri").trim_start_matches(BLOB_SCHEME);
            object.insert("uri".into(), format!("{}{id}", self.blob_base).into());
            if self.mcpl {
                object.insert("resource".into(), embedded_stub(object).into());
                return;
            }
            // MCP has no way to keep an address from the model, so the address stays behind.
            if is_withheld(object) {
                *block = Block::text(withheld_text(object));
                return;
            }
            *object = link(std::mem::take(object));
        }
        match text_of(object, "type") {
            "resource_link" if self.revision < Revision::V2025_06_18 => {
                *block = Block::text(link_text(object));
            }
            "audio" if self.revision < Revision::V2025_03_26 && !self.mcpl => {
                *block = Block::text(format!(
                    "[{} is sound, which MCP {} cannot carry]",
                    label(object),
                    self.revision
                ));
            }
            "text" | "image" | "audio" | "resource" | "resource_link" => {}
            kind if !self.mcpl => {
                *block = Block::text(format!(
                    "[A block of the type {kind:.100}, which MCP does not have]"
                ))
            }
            _ => {}
        }
    }
}

/// The member that makes a reference an embedded resource as well. MCP's SDKs refuse a `resource`
/// block without it, and MCPL has agents ignore members that they do not know (§19.8).
fn embedded_stub(reference: &Object) -> Object {
    let (uri, text) = if is_withheld(reference) {
        (WITHHELD, withheld_text(reference))
    } else {
        (text_of(reference, "uri"), link_text(reference))
    };
    object! { "uri": uri, "mimeType": "text/plain", "text": text }
}

fn is_withheld(reference: &Object) -> bool {
    text_of(reference, "disposition") == "never"
}

fn withheld_text(reference: &Object) -> String {
    format!("[{} is withheld from the model]", label(reference))
}

fn link_text(block: &Object) -> String {
    let uri = text_of(block, "uri");
    format!("[{} is the resource {uri}]", label(block))
}

/// A reference as MCP's `resource_link`.
fn link(mut reference: Object) -> Object {
    let mut link = object! { "type": "resource_link", "name": "attachment" };
    for key in ["uri", "name", "mimeType", "annotations", "_meta"] {
        link.extend(reference.remove(key).map(|value| (key.into(), value)));
    }
    link.extend(
        reference
            .remove("sizeBytes")
            .map(|size| ("size".into(), size)),
    );
    link
}

fn label(block: &Object) -> String {
    let name = block
        .get("name")
        .and_then(Value::as_str)
        .unwrap_or("An attachment");
    let size = block
        .get("size")
        .or(block.get("sizeBytes"))
        .map(|size| format!(", {size} bytes"))
        .unwrap_or_default();
    match text_of(block, "mimeType") {
        "" => name.to_owned(),
        mime_type => format!("{name} ({mime_type}{size})"),
    }
}

fn text_of<'a>(block: &'a Object, key: &str) -> &'a str {
    block.get(key).and_then(Value::as_str).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn adapted(revision: Revision, mcpl: bool, disposition: Disposition) -> Value {
        let (id, name, mime_type) = ("b1", Some("a.bin"), "application/zip");
        let reference = Reference {
            id,
            name,
            mime_type,
            size: 3,
            digest: Digest::of(b"abc"),
            expires: 0,
            disposition,
        };
        let stored = crate::json::to_string(&Block::reference(&reference));
        let mut block: Block = serde_json::from_str(&stored).unwrap();
        Edge {
            revision,
            mcpl,
            blob_base: "http://h/blobs/".into(),
        }
        .adapt(&mut block);
        serde_json::to_value(block).unwrap()
    }

    #[test]
    fn an_mcpl_agent_gets_a_reference_on_its_own_origin() {
        let block = adapted(Revision::V2024_11_05, true, Disposition::Ref);
        assert_eq!(
            (&block["type"], &block["uri"]),
            (&json!("resource"), &json!("http://h/blobs/b1"))
        );
        assert_eq!(
            block["digest"],
            "sha256:ungWv48Bz-pBQUDeXa4iI7ADYaOWF3qctBD_YfIAFa0"
        );
    }

    #[test]
    fn a_long_name_is_cut_to_what_mcpl_allows() {
        let block = Block::reference(&Reference {
            id: "b1",
            name: Some(&"é".repeat(300)),
            mime_type: "a/b",
            size: 0,
            digest: Digest::of(b""),
            expires: 0,
            disposition: Disposition::Ref,
        });
        assert_eq!(block.into_object()["name"], "é".repeat(255));
    }

    #[test]
    fn a_plain_client_gets_a_link_or_text_that_its_revision_can_read() {
        let link = json!({"type": "resource_link", "name": "a.bin", "uri": "http://h/blobs/b1", "mimeType": "application/zip", "size": 3});
        assert_eq!(
            adapted(Revision::V2025_06_18, false, Disposition::Ref),
            link
        );
        let text = "[a.bin (application/zip, 3 bytes) is the resource http://h/blobs/b1]";
        assert_eq!(
            adapted(Revision::V2025_03_26, false, Disposition::Ref),
            json!({"type": "text", "text": text})
        );
    }

    #[test]
    fn a_plain_client_never_learns_the_address_of_a_withheld_blob() {
        assert!(
            !adapted(Revision::V2025_11_25, false, Disposition::Never)
                .to_string()
                .contains("b1")
        );
    }
}
