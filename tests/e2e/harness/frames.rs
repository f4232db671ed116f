//! JSON-RPC messages: those that we send, and checked views of those that we get.

use serde_json::{Value, json};

/// Every message from a host passes through here, on any transport. `request` is the one that it
/// answers, if any.
pub fn check(frame: &Value, request: Option<&Value>) {
    assert_eq!(frame["jsonrpc"], "2.0", "not JSON-RPC: {frame}");
    let kinds = ["method", "result", "error"]
        .iter()
        .filter(|member| frame.get(member).is_some())
        .count();
    assert_eq!(
        kinds, 1,
        "a message is a request, a result or an error: {frame}"
    );
    if let Some(error) = frame.get("error") {
        assert!(
            error["code"].is_i64() && error["message"].is_string(),
            "malformed error: {frame}"
        );
    }
    if let Some(request) = request {
        assert_eq!(
            frame["id"], request["id"],
            "{frame} does not answer {request}"
        );
    }
}

pub fn parse(text: &str) -> Value {
    serde_json::from_str(text)
        .unwrap_or_else(|error| panic!("the host sent something other than JSON ({error}): {text}"))
}

/// A request, or without an id a notification. Null `params` are left out.
pub fn message(id: Option<u64>, method: &str, params: Value) -> Value {
    let mut message = json!({"jsonrpc": "2.0", "method": method});
    if let Some(id) = id {
        message["id"] = id.into();
    }
    if !params.is_null() {
        message["params"] = params;
    }
    message
}

pub fn initialize_params(revision: &str, capabilities: Value) -> Value {
    json!({
        "protocolVersion": revision,
        "capabilities": capabilities,
        "clientInfo": {"name": "vivarium-tests", "version": "1.0.0"},
    })
}

fn text_of(content: &Value) -> String {
    let blocks = content
        .as_array()
        .unwrap_or_else(|| panic!("not a list of content blocks: {content}"));
    blocks
        .iter()
        .filter_map(|block| block["text"].as_str())
        .collect::<Vec<_>>()
        .join("\n")
}

/// A response. Each method panics, showing the frame, if it is of another kind.
#[derive(Debug, Clone)]
pub struct Reply(pub Value);

impl Reply {
    #[track_caller]
    pub fn result(&self) -> &Value {
        assert!(
            self.0.get("result").is_some(),
            "expected a result: {}",
            self.0
        );
        &self.0["result"]
    }

    /// The JSON-RPC error, which must have this code.
    #[track_caller]
    pub fn error(&self, code: i64) -> &Value {
        assert_eq!(
            self.0["error"]["code"], code,
            "expected error {code}: {}",
            self.0
        );
        &self.0["error"]
    }

    /// The text of a tool that succeeded.
    #[track_caller]
    pub fn text(&self) -> String {
        assert!(!self.failed(), "expected success: {}", self.0);
        text_of(&self.result()["content"])
    }

    /// The text of a tool that ran and failed.
    #[track_caller]
    pub fn tool_error(&self) -> String {
        assert_eq!(
            self.result()["isError"],
            true,
            "expected a tool error: {}",
            self.0
        );
        text_of(&self.result()["content"])
    }

    /// Whether it is an error of either kind.
    pub fn failed(&self) -> bool {
        self.0.get("error").is_some() || self.0["result"]["isError"] == true
    }

    /// The first block of a tool's result that has an address.
    #[track_caller]
    pub fn reference(&self) -> &Value {
        let blocks = self.result()["content"].as_array().unwrap();
        let reference = blocks.iter().find(|block| block["uri"].is_string());
        assert!(reference.is_some(), "expected a reference: {}", self.0);
        reference.unwrap()
    }

    /// The names in a `tools/list` result, sorted.
    #[track_caller]
    pub fn tool_names(&self) -> Vec<String> {
        let tools = self.result()["tools"].as_array().unwrap();
        let mut names: Vec<_> = tools
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().to_owned())
            .collect();
        names.sort();
        names
    }
}

/// A `push/event` request.
#[derive(Debug, Clone)]
pub struct Push {
    pub id: Value,
    pub params: Value,
}

impl Push {
    pub fn event_id(&self) -> &str {
        self.params["eventId"]
            .as_str()
            .expect("an event has an id (MCPL §9.2)")
    }

    pub fn text(&self) -> String {
        text_of(&self.params["payload"]["content"])
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.params["tags"]
            .as_array()
            .is_some_and(|tags| tags.iter().any(|other| other == tag))
    }
}
