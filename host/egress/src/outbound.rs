//! The checks on a request that need no I/O.

use std::fmt::Display;

use http::{HeaderMap, HeaderValue, Method, header, uri::PathAndQuery};
use tokio::sync::OwnedSemaphorePermit;
use url::{Position, Url};
use vivarium_policy::{Denial, Destination, LimitReached, Permit};

use crate::{Error, MAX_FIELD_BYTES, Secrets, secrets::Swap};

/// These ask for a body in pieces or in another encoding, where redaction would miss a secret.
const UNREDACTABLE: [&str; 4] = ["range", "if-range", "request-range", "accept-charset"];
pub(crate) const USER_AGENT: &str = concat!("vivarium/", env!("CARGO_PKG_VERSION"));

/// A request that the permit allows, counted against the limits and with its secrets in place.
pub struct Outbound {
    pub(crate) destination: Destination,
    pub(crate) method: Method,
    pub(crate) target: PathAndQuery,
    pub(crate) headers: HeaderMap,
    /// The request counts towards `open-requests` until this is dropped.
    pub(crate) slot: Option<OwnedSemaphorePermit>,
}

impl Outbound {
    /// Everything that is sent comes from the parsed URL, so no other reading of its text matters.
    /// `admit` is called last, so that a request that is refused counts against no limit.
    pub(crate) fn new(
        permit: &Permit,
        secrets: &Secrets,
        method: Method,
        url: &str,
        mut headers: HeaderMap,
        admit: impl FnOnce() -> Result<Option<OwnedSemaphorePermit>, LimitReached>,
    ) -> Result<Self, Error> {
        check_method(permit, &method)?;
        let bad_url = |cause: &dyn Display| {
            Error::InvalidUrl(format!("{url:.200} is not an address: {cause}"))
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

        let swap = Swap::new(secrets, permit, &destination);
        let target = PathAndQuery::try_from(swap.target(&url)?).map_err(|error| bad_url(&error))?;
        for (name, value) in &mut headers {
            swap.header(name, value)?;
        }
        if !secrets.is_empty() {
            for name in UNREDACTABLE {
                headers.remove(name);
            }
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
        // Some services turn away a request that has no user agent.
        headers
            .entry(header::USER_AGENT)
            .or_insert(HeaderValue::from_static(USER_AGENT));
        headers.insert(
            vivarium_protocol::FROM_PLUGIN,
            HeaderValue::from_static("1"),
        );

        Ok(Self {
            destination,
            method,
            target,
            headers,
            slot: admit()?,
        })
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    pub fn method(&self) -> &Method {
        &self.method
    }
}

/// Refuses the methods that would open a tunnel, or have the server echo the request.
pub fn check_method(permit: &Permit, method: &Method) -> Result<(), Denial> {
    let is_method = |refused: &&str| method.as_str().eq_ignore_ascii_case(refused);
    if ["CONNECT", "TRACE", "TRACK"].iter().any(is_method) {
        return Err(permit.deny(format!("send a {method} request"), "No plugin may", None));
    }
    Ok(())
}
