//! The checks on a request that need no I/O.

use http::{HeaderMap, HeaderName, HeaderValue, Method, header, uri::PathAndQuery};
use tokio::sync::OwnedSemaphorePermit;
use url::{Position, Url};
use vivarium_policy::{Denial, Destination, Permit};
use wasmtime_wasi_http::{DEFAULT_FORBIDDEN_HEADERS, Error as Code};

use super::NetError;
use crate::{Enclosure, secrets::Swap};

/// The most that a guest may put in one set of headers, or in a URL.
pub(crate) const MAX_FIELD_BYTES: usize = 32 * 1024;
const MAX_HEADERS: usize = 256;

/// These ask for a body in pieces or in another encoding, where redaction would not know an echo.
const DISGUISES: [&str; 4] = ["range", "if-range", "request-range", "accept-charset"];

/// Whether only the host may set a header: it routes, frames or upgrades the request.
pub(crate) fn is_reserved_header(name: &HeaderName) -> bool {
    DEFAULT_FORBIDDEN_HEADERS.contains(name)
        || [header::TE, header::TRAILER].contains(name)
        || name.as_str().starts_with("proxy-")
}

/// A request that the permit allows, counted against the limits and with its secrets in place.
pub(crate) struct Outbound {
    pub(super) destination: Destination,
    pub(super) method: Method,
    pub(super) target: PathAndQuery,
    pub(super) headers: HeaderMap,
    pub(super) slot: OwnedSemaphorePermit,
}

impl Outbound {
    /// Everything that is sent comes from the parsed URL, so no other reading of its text matters.
    pub fn new(
        enclosure: &Enclosure,
        permit: &Permit,
        method: Method,
        url: &str,
        mut headers: HeaderMap,
    ) -> Result<Self, NetError> {
        check_method(permit, &method)?;
        let bad_url = |cause: &dyn std::fmt::Display| {
            NetError::invalid(
                Code::HttpRequestUriInvalid,
                format!("{url:.200} is not an address: {cause}"),
            )
        };
        if url.len() > MAX_FIELD_BYTES {
            return Err(bad_url(&format!(
                "it is longer than {MAX_FIELD_BYTES} bytes"
            )));
        }
        let url = Url::parse(url).map_err(|error| bad_url(&error))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(bad_url(
                &"a user name or password belongs in the Authorization header",
            ));
        }
        let destination = Destination::of(&url).map_err(|error| bad_url(&error))?;
        permit.require_destination(&destination)?;

        let swap = Swap {
            secrets: &enclosure.secrets(),
            permit,
            destination: &destination,
        };
        let target = swap
            .target(&url)?
            .try_into()
            .map_err(|error| bad_url(&error))?;
        headers
            .iter_mut()
            .try_for_each(|(name, value)| swap.header(name, value))?;
        if !enclosure.secrets().is_empty() {
            DISGUISES.iter().for_each(|name| _ = headers.remove(*name));
            headers.insert(
                header::ACCEPT_ENCODING,
                HeaderValue::from_static("identity"),
            );
        }
        let host = &url[Position::BeforeHost..Position::AfterPort];
        headers.insert(
            header::HOST,
            host.try_into().map_err(|error| bad_url(&error))?,
        );
        // Some services turn away a request that has none.
        let agent = HeaderValue::from_static(concat!("vivarium/", env!("CARGO_PKG_VERSION")));
        headers.entry(header::USER_AGENT).or_insert(agent);
        headers.insert(
            vivarium_protocol::FROM_PLUGIN,
            HeaderValue::from_static("1"),
        );

        let slot = enclosure.net.admit(&enclosure.limits)?;
        Ok(Self {
            destination,
            method,
            target,
            headers,
            slot,
        })
    }

    pub fn method(&self) -> &Method {
        &self.method
    }
}

/// Refuses the methods that would open a tunnel, or have the server echo the request.
pub(crate) fn check_method(permit: &Permit, method: &Method) -> Result<(), Denial> {
    if ["CONNECT", "TRACE", "TRACK"]
        .iter()
        .any(|refused| method.as_str().eq_ignore_ascii_case(refused))
    {
        return Err(permit.deny(format!("send a {method} request"), "No plugin may", None));
    }
    Ok(())
}

/// Reads headers as `wit/` gives them, by the rules that `wasi:http` applies to its own.
pub(crate) fn header_map(headers: &[(String, Vec<u8>)]) -> Result<HeaderMap, NetError> {
    let invalid = |message: String| NetError::invalid(Code::HttpProtocolError, message);
    let size: usize = headers
        .iter()
        .map(|(name, value)| name.len() + value.len())
        .sum();
    if headers.len() > MAX_HEADERS || size > MAX_FIELD_BYTES {
        return Err(invalid(format!(
            "A request has at most {MAX_HEADERS} headers, of {MAX_FIELD_BYTES} bytes in all"
        )));
    }
    let parse = |(name, value): &(String, Vec<u8>)| match (
        HeaderName::try_from(name),
        HeaderValue::from_bytes(value),
    ) {
        (Ok(name), _) if is_reserved_header(&name) => {
            Err(invalid(format!("Only the host sets the header {name}")))
        }
        (Ok(name), Ok(value)) => Ok((name, value)),
        _ => Err(invalid(format!(
            "The header {name:.64} has a character that HTTP does not allow"
        ))),
    };
    headers.iter().map(parse).collect()
}
