//! The checks on a request that need no I/O.

use std::fmt::Display;

use http::{HeaderMap, HeaderValue, Method, header, uri::PathAndQuery};
use tokio::sync::OwnedSemaphorePermit;
use url::{Position, Url};
use vivarium_policy::{Denial, Destination, LimitReached, Name, Permit};

use crate::{
    CurrentSecrets, Error, MAX_FIELD_BYTES, Secrets,
    http_connection::Head,
    secrets::{SentTokens, Swap, sigv4},
};

/// These ask for a body in pieces or in another encoding, where redaction would miss a secret.
const UNREDACTABLE: [&str; 4] = ["range", "if-range", "request-range", "accept-charset"];
pub(crate) const USER_AGENT: &str = concat!("vivarium/", env!("CARGO_PKG_VERSION"));

/// A request that the permit allows, counted against the limits and with its secrets in place.
pub struct Outbound {
    pub(crate) head: Head,
    /// The secret whose key signs it.
    pub(crate) signer: Option<Name>,
    /// The request as it was given, if it has a grant's placeholder and so awaits a token.
    unswapped: Option<Box<(Url, HeaderMap)>>,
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
        headers: HeaderMap,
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
        let (target, swapped) = fill(&swap, !secrets.is_empty(), &url, headers.clone())?;
        let awaits_token = !swap.into_grants().is_empty();
        let mut signer = None;
        if sigv4::is_wanted(&swapped) {
            signer = permit.signer_at(&destination)?.cloned();
        }
        if signer.is_some() {
            sigv4::require_whole_secrets(&headers, secrets)?;
        }
        Ok(Self {
            head: Head {
                destination,
                method,
                target,
                headers: swapped,
            },
            signer,
            unswapped: awaits_token.then(|| Box::new((url, headers))),
            slot: admit()?,
        })
    }

    /// Puts fresh tokens in place of the placeholders of grants.
    pub(crate) async fn add_tokens(
        &mut self,
        secrets: &CurrentSecrets,
        permit: &Permit,
    ) -> Result<SentTokens, Error> {
        let mut sent = SentTokens::default();
        if let Some(given) = self.unswapped.take() {
            let fill = |swap: &Swap| fill(swap, true, &given.0, given.1.clone());
            let filled = secrets.swap((permit, &self.head.destination), &mut sent, fill);
            (self.head.target, self.head.headers) = filled.await?;
        }
        Ok(sent)
    }

    pub fn destination(&self) -> &Destination {
        &self.head.destination
    }

    pub fn method(&self) -> &Method {
        &self.head.method
    }
}

/// The target and the headers as they are sent.
fn fill(
    swap: &Swap,
    has_secrets: bool,
    url: &Url,
    mut headers: HeaderMap,
) -> Result<(PathAndQuery, HeaderMap), Error> {
    let bad_url = |cause: &dyn Display| {
        Error::InvalidUrl(format!("{:.200} is not an address: {cause}", url.as_str()))
    };
    let target = PathAndQuery::try_from(swap.target(url)?).map_err(|error| bad_url(&error))?;
    for (name, value) in &mut headers {
        swap.header(name, value)?;
    }
    if has_secrets {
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
    Ok((target, headers))
}

/// Refuses the methods that would open a tunnel, or have the server echo the request.
pub fn check_method(permit: &Permit, method: &Method) -> Result<(), Denial> {
    let is_method = |refused: &&str| method.as_str().eq_ignore_ascii_case(refused);
    if ["CONNECT", "TRACE", "TRACK"].iter().any(is_method) {
        return Err(permit.deny(format!("send a {method} request"), "No plugin may", None));
    }
    Ok(())
}
