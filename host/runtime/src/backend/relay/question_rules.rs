//! What MCP requires of a question. The host is the client's server, so it keeps these rules for a
//! third-party server too.

use serde::de::DeserializeOwned;
use serde_json::Value;
use vivarium_protocol::{Method, RpcError, json, wellformed};
use vivarium_store::random_id;

use crate::members::{Members, member, set_member};

/// Refuses a question that is malformed, or that a client with these capabilities cannot take.
pub(super) fn check(method: Method, params: &Members, client: &Value) -> Result<(), RpcError> {
    match method {
        Method::CreateMessage => check_sampling(params, &client["sampling"]),
        Method::Elicit => check_elicitation(params, &client["elicitation"]),
        _ => Ok(()),
    }
}

/// In a session, a page to visit needs an id. A server that speaks only MCP 2026-07-28 gives none.
pub(super) fn add_page_id(method: Method, params: &mut Members) {
    let is_page =
        method == Method::Elicit && read::<String>(params, "mode").as_deref() == Some("url");
    if is_page && !params.contains_key("elicitationId") {
        set_member(params, "elicitationId", random_id());
    }
}

fn check_sampling(params: &Members, declared: &Value) -> Result<(), RpcError> {
    let messages: Vec<Value> =
        read(params, "messages").ok_or_else(|| malformed("`messages` must be a list"))?;
    if !messages
        .iter()
        .all(|message| message["role"] == "user" || message["role"] == "assistant")
    {
        return Err(malformed(
            "the `role` of a message to sample from is `user` or `assistant`",
        ));
    }
    let uses_tools = wellformed::sampling(&messages)
        .map_err(|mistake| malformed(&format!("in the messages to sample from, {mistake}")))?;
    let offers_tools = ["tools", "toolChoice"]
        .iter()
        .any(|key| read::<Value>(params, key).is_some());
    if (uses_tools || offers_tools) && declared.get("tools").is_none() {
        return Err(unsupported("sampling with tools"));
    }
    Ok(())
}

fn check_elicitation(params: &Members, declared: &Value) -> Result<(), RpcError> {
    if read::<String>(params, "message").is_none() {
        return Err(malformed("`message` must be a string"));
    }
    let takes_pages = declared.get("url").is_some();
    let mode = read::<Value>(params, "mode").unwrap_or_else(|| "form".into());
    match mode.as_str() {
        // A client that names no mode takes forms.
        Some("form") if takes_pages && declared.get("form").is_none() => {
            Err(unsupported("elicitation by form"))
        }
        Some("form") if read::<json::Object>(params, "requestedSchema").is_none() => {
            Err(malformed("a form needs a `requestedSchema`"))
        }
        Some("url") if !takes_pages => Err(unsupported("elicitation by URL")),
        Some("url") if read::<url::Url>(params, "url").is_none() => {
            Err(malformed("`url` must be an absolute URL"))
        }
        Some("form" | "url") => Ok(()),
        _ => Err(malformed("`mode` is `form` or `url`")),
    }
}

/// Gives None if the member is absent, null or of another type.
fn read<T: DeserializeOwned>(params: &Members, key: &str) -> Option<T> {
    member::<Option<T>>(params, key).flatten()
}

fn malformed(mistake: &str) -> RpcError {
    RpcError::invalid_params(format!("The server's question is malformed: {mistake}"))
}

fn unsupported(what: &str) -> RpcError {
    RpcError::invalid_params(format!(
        "The server's question needs {what}, which the client does not support"
    ))
}
