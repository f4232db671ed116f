//! Making single messages, posting them, and reading what comes back.

use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::Carried;
use crate::{
    harness::Http,
    mcp::{CAPABILITIES, STATELESS, VERSION},
};

pub fn tool_call(tool: &str, arguments: Value) -> Value {
    json!({"name": tool, "arguments": arguments})
}

/// A stateless request, from a client with no capabilities.
pub fn stateless(method: &str, mut params: Value) -> Value {
    params["_meta"] = json!({VERSION: STATELESS, CAPABILITIES: {}});
    json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})
}

/// A POST with the headers that repeat a stateless body.
pub fn post(http: &Http, frame: &Value) -> RequestBuilder {
    let (request, params) = (http.post(frame.to_string()), &frame["params"]);
    let Some(version) = params["_meta"][VERSION].as_str() else {
        return request;
    };
    let request = request
        .header("mcp-protocol-version", version)
        .header("mcp-method", frame["method"].as_str().unwrap());
    let name = ["name", "uri", "taskId"]
        .iter()
        .find_map(|key| params[key].as_str());
    name.into_iter()
        .fold(request, |request, name| request.header("mcp-name", name))
}

/// Passes on each message of a body as it comes.
pub async fn forward(
    mut response: Response,
    carrier: Option<u64>,
    sender: UnboundedSender<Carried>,
) {
    let pass = |text: &[u8]| drop(sender.send((serde_json::from_slice(text).unwrap(), carrier)));
    if response.headers()["content-type"] == "application/json" {
        return pass(&response.bytes().await.unwrap());
    }
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let mut unread = Vec::new();
    while let Ok(Some(chunk)) = response.chunk().await {
        unread.extend(chunk);
        while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            unread
                .drain(..=end)
                .as_slice()
                .strip_prefix(b"data:")
                .into_iter()
                .for_each(pass);
        }
    }
}
