//! What MCP 2026-07-28 puts in every request and result, in place of a handshake.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use crate::{
    Revision, RpcError, code,
    json::{Object, Text},
    jsonrpc::Params,
};

pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
pub const TASKS: &str = "io.modelcontextprotocol/tasks";

/// A request's `_meta`, in any revision.
#[derive(Default)]
pub struct Meta {
    members: BTreeMap<String, Value>,
    /// Why it cannot be read.
    fault: Option<RpcError>,
}

impl Meta {
    pub fn of(params: Params<'_>) -> Self {
        #[derive(Deserialize)]
        struct Holder {
            #[serde(rename = "_meta")]
            members: Option<BTreeMap<String, Value>>,
        }
        // Most requests before 2026-07-28 have none, and are spared the parse.
        if !params.text().contains("_meta") {
            return Self::default();
        }
        match params.parse() {
            Ok(Holder { members }) => Self {
                members: members.unwrap_or_default(),
                fault: None,
            },
            // PHP writes an empty object as an empty list.
            Err(_)
                if params
                    .parse::<Value>()
                    .is_ok_and(|params| params["_meta"] == json!([])) =>
            {
                Self::default()
            }
            Err(RpcError { message, .. }) => {
                let fault =
                    RpcError::invalid_params(format!("{message}, so `_meta` cannot be read"));
                Self {
                    members: BTreeMap::new(),
                    fault: Some(fault),
                }
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.members.get(key)
    }

    /// Whether the request stands by itself. One whose `_meta` cannot be read may, so it is checked
    /// as such, and fails.
    pub fn is_stateless(&self) -> bool {
        self.members.contains_key(PROTOCOL_VERSION) || self.fault.is_some()
    }

    pub fn version(&self) -> Result<&str, RpcError> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        self.get(PROTOCOL_VERSION)
            .and_then(Value::as_str)
            .ok_or_else(|| missing(PROTOCOL_VERSION))
    }

    /// Checks a stateless request, and takes out its client's capabilities.
    pub fn open(&mut self) -> Result<(Revision, Value), RpcError> {
        Ok((
            self.check()?,
            self.members
                .get_mut(CLIENT_CAPABILITIES)
                .map(Value::take)
                .unwrap_or_default(),
        ))
    }

    /// Checks a stateless request.
    pub fn check(&self) -> Result<Revision, RpcError> {
        let requested = self.version()?;
        let Some(revision) = Revision::parse(requested).filter(|revision| revision.is_stateless())
        else {
            let error = RpcError::new(
                code::UNSUPPORTED_VERSION,
                "Unsupported protocol version; those before 2026-07-28 open with `initialize`",
            );
            return Err(error.with_data(
                json!({"supported": Revision::newest_first(), "requested": requested}),
            ));
        };
        let has_capabilities = self.get(CLIENT_CAPABILITIES).is_some_and(Value::is_object);
        has_capabilities
            .then_some(revision)
            .ok_or_else(|| missing(CLIENT_CAPABILITIES))
    }
}

fn missing(key: &str) -> RpcError {
    RpcError::invalid_params(format!("Invalid params: `_meta` needs \"{key}\""))
}

/// Adds what a stateless result needs and does not have.
pub fn seal<'a>(
    result: &'a RawValue,
    is_cacheable: bool,
    server: &'a Value,
) -> Result<impl Serialize + use<'a>, RpcError> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Sealed<'a> {
        #[serde(rename = "_meta")]
        meta: Signed<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        result_type: Option<&'static str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        ttl_ms: Option<u8>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_scope: Option<&'static str>,
        #[serde(flatten)]
        members: BTreeMap<Text<'a>, &'a RawValue>,
    }
    #[derive(Serialize)]
    struct Signed<'a> {
        #[serde(flatten)]
        own: Object,
        #[serde(rename = "io.modelcontextprotocol/serverInfo")]
        server: &'a Value,
    }
    let mut members: BTreeMap<Text, &RawValue> =
        serde_json::from_str(result.get()).map_err(RpcError::internal)?;
    let own = members
        .remove(&Text("_meta".into()))
        .map(|meta| serde_json::from_str(meta.get()))
        .transpose();
    let own = own.map_err(|cause| {
        RpcError::internal(format!("The result's `_meta` cannot be read: {cause}"))
    })?;
    let mut own: Object = own.unwrap_or_default();
    own.shift_remove(SERVER_INFO);
    let lacks = |key: &'static str| !members.contains_key(&Text(key.into()));
    let is_complete = lacks("resultType");
    Ok(Sealed {
        meta: Signed { own, server },
        result_type: is_complete.then_some("complete"),
        // What a plugin offers depends on the token, and can change with any commit.
        ttl_ms: (is_complete && is_cacheable && lacks("ttlMs")).then_some(0),
        cache_scope: (is_complete && is_cacheable && lacks("cacheScope")).then_some("private"),
        members,
    })
}

/// An error in codes that a stateless client may be sent.
pub fn restate(error: RpcError) -> RpcError {
    let is_of_events = (code::CALLBACK_ENDPOINT_ERROR..=code::NOT_FOUND).contains(&error.code);
    if (-32019..=-32000).contains(&error.code) && !is_of_events {
        RpcError {
            code: code::INVALID_PARAMS,
            ..error
        }
    } else {
        error
    }
}

pub fn missing_capability(required: Value, message: impl ToString) -> RpcError {
    RpcError::new(code::MISSING_CLIENT_CAPABILITY, message)
        .with_data(json!({"requiredCapabilities": required}))
}
