//! Reading and editing a JSON object whose other members must pass on exactly as they were written.

use std::collections::BTreeMap;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};
use vivarium_protocol::{RpcError, json};

/// An object whose members stay as they were written.
pub(crate) type Members = BTreeMap<String, Box<RawValue>>;

/// The members of an object that the host has built.
pub(crate) fn members(value: Value) -> Members {
    serde_json::from_str(&value.to_string()).unwrap_or_default()
}

/// Looks at a member that is passed on as it stands, or whose absence is an error too. Any other
/// member needs [`read_member`].
pub(crate) fn member<T: DeserializeOwned>(members: &Members, key: &str) -> Option<T> {
    serde_json::from_str(members.get(key)?.get()).ok()
}

/// Reads a parameter that must be a string.
pub(crate) fn text_member(params: &Members, key: &str) -> Result<String, RpcError> {
    member(params, key).ok_or_else(|| {
        RpcError::invalid_params(format!("Invalid params: `{key}` must be a string"))
    })
}

/// Reads a member whole, or says why that cannot be done. Gives None if it is absent or null.
pub(crate) fn read_member<T: DeserializeOwned>(
    members: &Members,
    key: &str,
) -> Result<Option<T>, RpcError> {
    let Some(member) = members.get(key) else {
        return Ok(None);
    };
    json::read_exactly(member.get()).map_err(|cause| unreadable(key, &cause))
}

/// Reads a page of a list, in which an integer beyond 64 bits becomes a double, as a bound in a
/// schema may.
pub(crate) fn read_listings(page: &Members, key: &str) -> Result<Vec<json::Object>, RpcError> {
    let missing = || RpcError::internal(format!("The server's answer has no list of {key}"));
    let listings = serde_json::from_str(page.get(key).ok_or_else(missing)?.get());
    // Go writes an empty list as null.
    listings
        .map(Option::unwrap_or_default)
        .map_err(|cause| unreadable(key, &cause))
}

pub(crate) fn unreadable(key: &str, cause: &serde_json::Error) -> RpcError {
    RpcError::internal(format!(
        "The server's `{key}` cannot be passed on: {:.300}",
        cause.to_string()
    ))
}

pub(crate) fn set_member(members: &mut Members, key: &str, value: impl Serialize) {
    if let Ok(value) = to_raw_value(&value) {
        members.insert(key.into(), value);
    }
}
