use serde::{Deserialize, Serialize};
use serde_json::Value;

/// JSON-RPC error codes.
pub mod code {
    pub const PARSE_ERROR: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL_ERROR: i64 = -32603;

    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CLIENT_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;

    /// These five are from the draft of MCP Events.
    pub const NOT_FOUND: i64 = -32011;
    pub const FORBIDDEN: i64 = -32012;
    pub const RESOURCE_EXHAUSTED: i64 = -32013;
    pub const UNSUPPORTED: i64 = -32014;
    pub const CALLBACK_ENDPOINT_ERROR: i64 = -32015;

    /// What MCPL agents answer while they are busy or stopping.
    pub const AGENT_BUSY: i64 = -32000;
    pub const FEATURE_SET_NOT_ENABLED: i64 = -32001;
    pub const CAPABILITY_DENIED: i64 = -32002;
    pub const UNKNOWN_FEATURE_SET: i64 = -32003;
    pub const CHECKPOINT_NOT_FOUND: i64 = -32005;
    pub const CHANNEL_NOT_PERMITTED: i64 = -32017;
    pub const UNKNOWN_CHANNEL: i64 = -32023;
    pub const CHANNEL_OPEN_FAILED: i64 = -32024;
    /// From MCPL's draft on structured refusals.
    pub const AGENT_UNAVAILABLE: i64 = -32030;

    /// Ours, outside the reserved range: a limit refused the request, which may be sent again
    /// later.
    pub const OVERLOADED: i64 = 1429;
}

/// The `error` member of a response.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub struct RpcError {
    pub code: i64,
    #[serde(default)]
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<Value>>,
}

/// The code follows the first line, since a later one may be a command to paste.
impl std::fmt::Display for RpcError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let end = self.message.find('\n').unwrap_or(self.message.len());
        let (first, rest) = self.message.split_at(end);
        write!(f, "{first} (error {}){rest}", self.code)
    }
}

impl RpcError {
    pub fn new(code: i64, message: impl ToString) -> Self {
        Self {
            code,
            message: message.to_string(),
            data: None,
        }
    }

    pub fn with_data(self, data: Value) -> Self {
        Self {
            data: Some(Box::new(data)),
            ..self
        }
    }

    pub fn invalid_request(message: impl ToString) -> Self {
        Self::new(code::INVALID_REQUEST, message)
    }

    pub fn invalid_params(message: impl ToString) -> Self {
        Self::new(code::INVALID_PARAMS, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(code::INTERNAL_ERROR, message)
    }

    pub fn method_not_found(method: &str) -> Self {
        Self::new(
            code::METHOD_NOT_FOUND,
            format!("Unknown method {method:.100}"),
        )
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        let said = self
            .data
            .as_ref()
            .and_then(|data| data.get("retryable"))
            .and_then(Value::as_bool);
        said.unwrap_or(matches!(
            self.code,
            code::AGENT_BUSY | code::AGENT_UNAVAILABLE | code::OVERLOADED
        ))
    }
}
