//! What HTTP adds to MCP 2026-07-28: headers that repeat the body, and statuses for errors.

use std::borrow::Cow;

use axum::http::{HeaderMap, StatusCode};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use vivarium_protocol::{
    Method, Revision, RpcError, Subject, ToolCall, code, envelope::Meta, jsonrpc::Params,
};

use crate::auth::Admitted;

pub(crate) const PROTOCOL_VERSION: &str = "mcp-protocol-version";

/// Past this, different integers compare as equal.
const MAX_SAFE_INTEGER: f64 = ((1_u64 << 53) - 1) as f64;

/// Whether the header names a revision that needs no session.
pub(crate) fn is_announced(headers: &HeaderMap) -> bool {
    headers
        .get(PROTOCOL_VERSION)
        .and_then(|version| Revision::parse(version.to_str().ok()?))
        .is_some_and(Revision::is_stateless)
}

pub(crate) fn status(error: Option<i64>) -> StatusCode {
    match error {
        Some(
            code::HEADER_MISMATCH | code::MISSING_CLIENT_CAPABILITY | code::UNSUPPORTED_VERSION,
        ) => StatusCode::BAD_REQUEST,
        Some(code::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        _ => StatusCode::OK,
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Named {
    name: Value,
    uri: Value,
    task_id: Value,
    /// Naming it makes a request that has it twice fail, since a proxy might read the other one.
    #[serde(rename = "arguments")]
    _arguments: IgnoredAny,
}

/// Refuses a request whose headers a proxy could read differently from its body, or whose `_meta`
/// is bad.
pub(crate) fn check(
    admitted: &Admitted,
    headers: &HeaderMap,
    method: &str,
    params: Params<'_>,
    meta: &Meta,
) -> Result<(), RpcError> {
    let version = meta.version()?;
    require(headers, PROTOCOL_VERSION, |text| text == version)?;
    meta.check()?;
    require(headers, "mcp-method", |text| text == method)?;
    let named: Named = params.parse()?;
    let method = Method::parse(method).filter(|method| method.is_agent_request(true));
    let name = match method.and_then(Method::subject) {
        Some(Subject::Tool | Subject::Prompt) => &named.name,
        Some(Subject::Resource) => &named.uri,
        Some(Subject::Task) => &named.task_id,
        Some(Subject::FeatureSet) | None => return Ok(()),
    };
    expect(headers, "mcp-name", name)?;
    let mirrored = name
        .as_str()
        .filter(|_| method == Some(Method::CallTool))
        .map(|tool| admitted.mirrored_arguments(tool))
        .unwrap_or_default();
    if mirrored.is_empty() {
        return Ok(());
    }
    let call: ToolCall = params.parse()?;
    let arguments: Value = serde_json::from_str(call.arguments.map_or("null", RawValue::get))
        .map_err(|cause| {
            RpcError::invalid_params(format!("Invalid params: in `arguments`, {cause}"))
        })?;
    for mirrored in &mirrored {
        let argument = mirrored
            .path
            .iter()
            .fold(&arguments, |value, key| &value[key]);
        expect(headers, &format!("mcp-param-{}", mirrored.header), argument)?;
    }
    Ok(())
}

/// A header must appear once and equal the value, or be absent if that is null.
fn expect(headers: &HeaderMap, name: &str, value: &Value) -> Result<(), RpcError> {
    if value.is_null() && !headers.contains_key(name) {
        return Ok(());
    }
    require(headers, name, |text| {
        decode(text).is_some_and(|text| match value {
            Value::String(value) => text == *value,
            Value::Bool(value) => text.parse() == Ok(*value),
            Value::Number(value) => text.parse().is_ok_and(|number: f64| {
                Some(number) == value.as_f64() && number.abs() <= MAX_SAFE_INTEGER
            }),
            _ => false,
        })
    })
}

/// A header must appear once, and agree with the body.
fn require(
    headers: &HeaderMap,
    name: &str,
    agrees: impl FnOnce(&str) -> bool,
) -> Result<(), RpcError> {
    let mut given = headers.get_all(name).iter();
    if let (Some(header), None) = (given.next(), given.next())
        && header.to_str().is_ok_and(|text| agrees(text.trim()))
    {
        return Ok(());
    }
    let message = format!("The {name:.100} header is missing, malformed or differs from the body");
    Err(RpcError::new(code::HEADER_MISMATCH, message))
}

/// A value that no header could hold comes in base64, between markers.
fn decode(text: &str) -> Option<Cow<'_, str>> {
    let encoded = text.strip_prefix("=?base64?");
    match encoded.and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => Some(
            String::from_utf8(STANDARD.decode(encoded).ok()?)
                .ok()?
                .into(),
        ),
        None => Some(text.into()),
    }
}
