//! Checks on what a plugin puts in an MCP message. One bad member makes a strict client drop the
//! whole of it.

use std::collections::BTreeSet;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::json::Object;

/// What is wrong, as a phrase.
type Checked = Result<(), String>;

fn require(holds: bool, mistake: &str) -> Checked {
    if holds { Ok(()) } else { Err(mistake.into()) }
}

/// An absolute URI, in the characters that RFC 3986 allows.
pub fn uri(text: &str) -> Checked {
    url::Url::parse(text).map_err(|error| format!("{text:.200} is not a URI: {error}"))?;
    let is_allowed = |c: char| c.is_ascii_graphic() && !r#""<>\^`{|}"#.contains(c);
    text.chars()
        .find(|c| !is_allowed(*c))
        .map_or(Ok(()), |c| Err(format!("a URI must percent-encode {c:?}")))
}

/// An HTTP token (RFC 9110 §5.6.2).
pub(crate) fn is_token(text: &str) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&b))
}

pub fn mime_type(text: &str) -> Checked {
    let essence = text.split(';').next().unwrap_or_default().trim();
    let fits = essence
        .split_once('/')
        .is_some_and(|(kind, subtype)| is_token(kind) && is_token(subtype));
    require(fits, "a `mimeType` has the form type/subtype")
}

/// The optional members that listings, blocks and results share.
pub fn members(object: &Object) -> Checked {
    object
        .iter()
        .try_for_each(|(key, value)| match key.as_str() {
            "title" | "description" if !value.is_string() => {
                Err(format!("`{key}` must be a string"))
            }
            "mimeType" => mime_type(value.as_str().unwrap_or_default()),
            "size" => require(value.is_u64(), "`size` must be a whole number"),
            "annotations" => annotations(value),
            "icons" => require(
                value
                    .as_array()
                    .is_some_and(|icons| icons.iter().all(|icon| icon["src"].is_string())),
                "`icons` must be a list of objects with a `src`",
            ),
            "_meta" => meta(value),
            _ => Ok(()),
        })
}

/// What a result says of how long it may be kept, and by whom.
pub fn caching(result: &Object) -> Checked {
    require(
        result.get("ttlMs").is_none_or(Value::is_u64),
        "`ttlMs` must be a whole number",
    )?;
    let is_scope = |scope: &Value| scope == "private" || scope == "public";
    require(
        result.get("cacheScope").is_none_or(is_scope),
        "`cacheScope` is private or public",
    )
}

fn annotations(value: &Value) -> Checked {
    let is_role = |role: &Value| role == "user" || role == "assistant";
    value
        .as_object()
        .ok_or("`annotations` must be an object")?
        .iter()
        .try_for_each(|(key, value)| {
            let fits = match key.as_str() {
                "audience" => value
                    .as_array()
                    .is_some_and(|roles| roles.iter().all(is_role)),
                "priority" => value
                    .as_f64()
                    .is_some_and(|priority| (0.0..=1.0).contains(&priority)),
                "title" | "lastModified" => value.is_string(),
                "readOnlyHint" | "destructiveHint" | "idempotentHint" | "openWorldHint" => {
                    value.is_boolean()
                }
                _ => true,
            };
            if fits {
                Ok(())
            } else {
                Err(format!(
                    "`annotations.{key}` has a value that MCP does not allow"
                ))
            }
        })
}

pub fn meta(value: &Value) -> Checked {
    let is_word = |text: &str, inner: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric();
        text.starts_with(is_plain)
            && text.ends_with(is_plain)
            && text.chars().all(|c| is_plain(c) || inner.contains(c))
    };
    let is_label =
        |label: &str| is_word(label, "-") && !label.starts_with(|c: char| c.is_ascii_digit());
    let is_key = |key: &str| {
        let (prefix, name) = key
            .split_once('/')
            .map_or((None, key), |(prefix, name)| (Some(prefix), name));
        prefix.is_none_or(|prefix| prefix.split('.').all(is_label))
            && (name.is_empty() || is_word(name, "-_."))
    };
    match value
        .as_object()
        .ok_or("`_meta` must be an object")?
        .keys()
        .find(|key| !is_key(key))
    {
        Some(key) => Err(format!(
            "the `_meta` key {key:.100} must look like com.example/name"
        )),
        None => Ok(()),
    }
}

/// A content block. One of a type that MCP does not have is left to the [`Edge`](crate::Edge).
pub fn block(block: &Object) -> Checked {
    match text(block, "type")? {
        "text" => text(block, "text").map(drop)?,
        "image" | "audio" => text(block, "mimeType").and(base64(block, "data"))?,
        "resource_link" => text(block, "name").and(text(block, "uri")).and_then(uri)?,
        "resource" => {
            let contents = block
                .get("resource")
                .and_then(Value::as_object)
                .ok_or("`resource` must be an object")?;
            uri(text(contents, "uri")?)?;
            if contents.contains_key("blob") {
                base64(contents, "blob")?
            } else {
                text(contents, "text").map(drop)?
            }
            members(contents)?;
        }
        _ => return Ok(()),
    }
    members(block)
}

fn text<'a>(object: &'a Object, key: &str) -> Result<&'a str, String> {
    object
        .get(key)
        .and_then(Value::as_str)
        .ok_or_else(|| format!("`{key}` must be a string"))
}

fn base64(object: &Object, key: &str) -> Checked {
    STANDARD
        .decode(text(object, key)?)
        .map(drop)
        .map_err(|_| format!("`{key}` must be base64"))
}

/// The messages of a request to sample, and whether they use tools. The message after one that does
/// must hold the result of each use, and nothing else.
pub fn sampling(messages: &[Value]) -> Result<bool, String> {
    let (mut awaited, mut uses_tools) = (BTreeSet::new(), false);
    for message in messages {
        let (content, is_user) = (&message["content"], message["role"] == "user");
        let mut due = std::mem::take(&mut awaited);
        let is_answer = !due.is_empty();
        for block in content
            .as_array()
            .map_or(std::slice::from_ref(content), Vec::as_slice)
        {
            let fits = match (block["type"].as_str(), is_answer) {
                (Some("text" | "image" | "audio"), false) => true,
                (Some("tool_use"), false) => {
                    let is_new = block["id"].as_str().is_some_and(|id| awaited.insert(id));
                    !is_user && is_new && block["name"].is_string() && block["input"].is_object()
                }
                (Some("tool_result"), true) => {
                    is_user
                        && block["toolUseId"].as_str().is_some_and(|id| due.remove(id))
                        && block["content"].is_array()
                }
                _ => false,
            };
            require(
                fits,
                "each is text, an image, a sound, or the assistant's `tool_use` and then its `tool_result`",
            )?;
        }
        require(
            due.is_empty(),
            "each `tool_use` needs its `tool_result` in the next message",
        )?;
        uses_tools |= is_answer;
    }
    require(
        awaited.is_empty(),
        "the last `tool_use` needs its `tool_result`",
    )
    .map(|()| uses_tools)
}
