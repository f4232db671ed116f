//! The headers in which MCP 2026-07-28 repeats parts of a request on HTTP.

use std::collections::HashMap;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use serde_json::Value;
use vivarium_protocol::{Method, Mirrored, json::Object};

use crate::{
    backend::relay::link::Headers,
    members::{Members, member},
};

/// The arguments that each tool wants in headers, as the server last listed them.
#[derive(Default)]
pub(in crate::backend::relay) struct MirroredArguments(Mutex<HashMap<String, Vec<Mirrored>>>);

impl MirroredArguments {
    /// Takes a new list of tools, and removes those whose wishes are invalid. Returns their names,
    /// each with the fault.
    pub fn learn(&self, tools: &mut Vec<Object>) -> Vec<(String, String)> {
        let (mut known, mut invalid) = (HashMap::new(), Vec::new());
        tools.retain(|tool| {
            let name = tool.get("name").and_then(Value::as_str).unwrap_or_default();
            match Mirrored::all_in(tool.get("inputSchema").unwrap_or(&Value::Null)) {
                Ok(mirrored) if mirrored.is_empty() => {}
                Ok(mirrored) => {
                    known.insert(name.to_owned(), mirrored);
                }
                Err(fault) => {
                    invalid.push((name.to_owned(), fault));
                    return false;
                }
            }
            true
        });
        *self.0.lock() = known;
        invalid
    }

    pub fn headers(&self, method: Method, params: &Members) -> Headers {
        let mut headers = vec![("mcp-method".into(), method.name().into())];
        let Some(name): Option<String> = member(params, "name").or_else(|| member(params, "uri"))
        else {
            return headers;
        };
        let known = self.0.lock();
        if let Some(mirrored) = known.get(&name).filter(|_| method == Method::CallTool) {
            let arguments: Value = member(params, "arguments").unwrap_or_default();
            for Mirrored { header, path } in mirrored {
                let text = match path.iter().fold(&arguments, |value, key| &value[key]) {
                    Value::String(text) => text.clone(),
                    value @ (Value::Number(_) | Value::Bool(_)) => value.to_string(),
                    _ => continue,
                };
                headers.push((format!("mcp-param-{header}").into(), header_value(text)));
            }
        }
        headers.push(("mcp-name".into(), header_value(name)));
        headers
    }
}

/// What a header cannot hold is spelled in base64.
fn header_value(text: String) -> String {
    let is_plain = |byte: u8| byte.is_ascii_graphic() || byte == b' ';
    if text.bytes().all(is_plain) && text.trim() == text && !text.starts_with("=?") {
        text
    } else {
        format!("=?base64?{}?=", STANDARD.encode(text))
    }
}
