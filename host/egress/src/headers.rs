//! The rules for the headers that a plugin sets.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::Error;

/// The most that a plugin may put in one set of headers, or in a URL.
pub const MAX_FIELD_BYTES: usize = 32 * 1024;
const MAX_HEADERS: usize = 256;

const RESERVED: [&str; 8] = [
    "connection",
    "host",
    "http2-settings",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Whether only the host may set a header, because it routes, frames or upgrades the request.
pub fn is_reserved_header(name: &HeaderName) -> bool {
    RESERVED.contains(&name.as_str()) || name.as_str().starts_with("proxy-")
}

/// Reads a list of names and values, by the rules that `wasi:http` applies to its own headers.
pub fn header_map(headers: &[(String, Vec<u8>)]) -> Result<HeaderMap, Error> {
    let size: usize = headers
        .iter()
        .map(|(name, value)| name.len() + value.len())
        .sum();
    if headers.len() > MAX_HEADERS || size > MAX_FIELD_BYTES {
        return Err(Error::InvalidMessage(format!(
            "A request has at most {MAX_HEADERS} headers, of {MAX_FIELD_BYTES} bytes in all"
        )));
    }
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        match (HeaderName::try_from(name), HeaderValue::from_bytes(value)) {
            (Ok(name), _) if is_reserved_header(&name) => return Err(reserved(&name)),
            (Ok(name), Ok(value)) => map.append(name, value),
            _ => {
                return Err(Error::InvalidMessage(format!(
                    "The header {name:.64} has a character that HTTP does not allow"
                )));
            }
        };
    }
    Ok(map)
}

pub(crate) fn reserved(name: &HeaderName) -> Error {
    Error::InvalidMessage(format!("Only the host sets the header {name}"))
}
