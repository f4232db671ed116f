//! Reads a content block (MCPL §19.3, §19.8).

use std::fmt;

use jiff::{Timestamp, civil::DateTime, tz::Offset};
use serde_json::Value;
use vivarium_protocol::Disposition;

const MAX_URI_CHARS: usize = 4096;
const MAX_FIELD_CHARS: usize = 255;
const MAX_EXPIRY_CHARS: usize = 64;
const MAX_SIZE: u64 = (1 << 53) - 1;

#[derive(Clone, Debug, PartialEq)]
pub enum Block {
    Text(String),
    /// `data` is base64.
    Inline {
        mime_type: String,
        data: String,
    },
    Reference(Testimony),
    /// Rejected whole, for this reason.
    Invalid(&'static str),
}

/// What a server claims about a payload. A field that broke its constraint is absent.
#[derive(Clone, PartialEq)]
pub struct Testimony {
    pub uri: String,
    pub name: Option<String>,
    pub mime_type: Option<String>,
    pub size_bytes: Option<u64>,
    /// Kept as text: one that fits the schema but is no hash must fail to verify, not vanish.
    pub digest: Option<String>,
    pub expiry: Expiry,
    pub disposition: Option<Disposition>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expiry {
    Unstated,
    At(Timestamp),
    /// Counts as past (§19.7.2).
    Unreadable,
}

impl Block {
    pub fn parse(block: &Value) -> Self {
        let has = |key: &str| block.get(key).is_some();
        match block["type"].as_str().unwrap_or_default() {
            "text" => block["text"]
                .as_str()
                .map_or(Self::Invalid("it has no text"), |text| {
                    Self::Text(text.into())
                }),
            "image" | "audio" | "resource" | "resource_link" if has("uri") && has("data") => {
                Self::Invalid("it has both an address and inline data")
            }
            "image" | "audio" | "resource" if has("uri") => reference(block, "sizeBytes"),
            "resource_link" => reference(block, "size"),
            "image" | "audio" | "resource" if has("disposition") => {
                Self::Invalid("inline data may not have a disposition")
            }
            "image" | "audio" => inline(block, "data"),
            // MCP's embedded resource.
            "resource" => match block["resource"]["text"].as_str() {
                Some(text) => Self::Text(text.into()),
                None => inline(&block["resource"], "blob"),
            },
            _ => Self::Invalid("its type is unknown"),
        }
    }
}

fn inline(holder: &Value, key: &str) -> Block {
    let Some(data) = holder[key].as_str() else {
        return Block::Invalid("it has neither an address nor data");
    };
    let mime_type =
        bounded(&holder["mimeType"], MAX_FIELD_CHARS).unwrap_or("application/octet-stream");
    Block::Inline {
        mime_type: mime_type.into(),
        data: data.into(),
    }
}

fn reference(block: &Value, size_key: &str) -> Block {
    let Some(uri) = bounded(&block["uri"], MAX_URI_CHARS) else {
        return Block::Invalid("its address is not text of at most 4,096 characters");
    };
    // JSON Schema counts `12.0` as an integer.
    let size = block[size_key]
        .as_f64()
        .filter(|size| size.fract() == 0.0 && (0.0..=MAX_SIZE as f64).contains(size));
    Block::Reference(Testimony {
        uri: uri.into(),
        name: bounded(&block["name"], MAX_FIELD_CHARS).map(String::from),
        mime_type: bounded(&block["mimeType"], MAX_FIELD_CHARS).map(String::from),
        size_bytes: size.map(|size| size as u64),
        digest: block["digest"]
            .as_str()
            .filter(|digest| is_digest(digest))
            .map(String::from),
        expiry: match &block["expiresAt"] {
            Value::Null => Expiry::Unstated,
            stated => bounded(stated, MAX_EXPIRY_CHARS)
                .and_then(instant)
                .map_or(Expiry::Unreadable, Expiry::At),
        },
        disposition: match block["disposition"].as_str() {
            Some("never") => Some(Disposition::Never),
            Some("ref") => Some(Disposition::Ref),
            _ => None,
        },
    })
}

fn bounded(value: &Value, max_chars: usize) -> Option<&str> {
    value
        .as_str()
        .filter(|text| text.chars().nth(max_chars).is_none())
}

fn is_digest(text: &str) -> bool {
    let is_base64url = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    text.strip_prefix("sha256:")
        .is_some_and(|hash| hash.len() == 43 && hash.bytes().all(is_base64url))
}

/// ISO 8601 allows a time without an offset, which is read as UTC.
fn instant(text: &str) -> Option<Timestamp> {
    text.parse()
        .or_else(|_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?))
        .ok()
}

/// Leaves out the address, which may be a capability.
impl fmt::Debug for Testimony {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Testimony")
            .field("name", &self.name)
            .field("size", &self.size_bytes)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn testimony(block: Value) -> Testimony {
        match Block::parse(&block) {
            Block::Reference(testimony) => testimony,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_bad_optional_field_is_dropped_alone() {
        let good = json!({"type": "audio", "uri": "u", "disposition": "never"});
        let long = json!("é".repeat(256));
        let sizes =
            [json!(-2), json!(0.5), json!(1u64 << 53), json!("7")].map(|size| ("sizeBytes", size));
        let others = [
            ("name", long.clone()),
            ("mimeType", long),
            ("name", json!(1)),
            ("digest", json!("sha256:abc")),
        ];
        for (key, value) in sizes.into_iter().chain(others) {
            let mut block = good.clone();
            block[key] = value;
            assert_eq!(testimony(block), testimony(good.clone()), "{key}");
        }
    }

    #[test]
    fn a_resource_link_is_a_reference_with_limits_in_characters() {
        let link = testimony(
            json!({"type": "resource_link", "uri": "é".repeat(4096), "name": "é".repeat(255), "size": MAX_SIZE}),
        );
        assert_eq!(
            (link.name.map(|name| name.len()), link.size_bytes),
            (Some(510), Some(MAX_SIZE))
        );
    }

    #[test]
    fn a_bad_address_or_data_with_a_disposition_voids_the_block() {
        for block in [
            json!({"type": "resource", "uri": "u".repeat(4097)}),
            json!({"type": "resource", "uri": 1}),
            json!({"type": "image", "uri": "u", "data": "AA=="}),
            json!({"type": "image", "data": "AA==", "disposition": "ref"}),
            json!({"type": "resource", "resource": {"uri": "u", "text": "t"}, "disposition": "never"}),
            json!("text"),
        ] {
            assert!(matches!(Block::parse(&block), Block::Invalid(_)), "{block}");
        }
    }
}
