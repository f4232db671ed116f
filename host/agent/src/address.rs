use std::{fmt, str::FromStr};

use serde::Serialize;
use url::{Host, Origin, Position, Url};
use vivarium_protocol::mcpl::Uri;

use crate::Error;

/// Where to dial. It prints without its query, which may hold a credential (MCPL §18.3).
#[derive(Clone)]
pub struct Address {
    url: Url,
    mcpl: Option<Uri>,
}

/// The three values of an `mcpl://` address (MCPL §18.4), each with `…` in place of any query.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AddressForms {
    pub configured_uri: String,
    pub canonical_uri: String,
    pub resolved_transport: String,
}

impl Address {
    /// Gives None for an address of another scheme.
    pub fn forms(&self) -> Option<AddressForms> {
        let uri = self.mcpl.as_ref()?;
        let shown = |form: &str| match form.split_once('?') {
            Some((before, _)) => format!("{before}?…"),
            None => form.into(),
        };
        Some(AddressForms {
            configured_uri: shown(uri.configured()),
            canonical_uri: shown(uri.canonical()),
            resolved_transport: shown(uri.resolved().as_str()),
        })
    }

    /// Names a subscriber, unless the address already does. The rest of the query stays as written.
    pub fn or_subscriber(mut self, name: &str) -> Self {
        if self.parameter("subscriber").is_none() {
            self.url.query_pairs_mut().append_pair("subscriber", name);
        }
        self
    }

    pub(crate) fn url(&self) -> &Url {
        &self.url
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        self.url
            .query_pairs()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into_owned())
    }

    pub(crate) fn is_websocket(&self) -> bool {
        matches!(self.url.scheme(), "ws" | "wss")
    }

    pub(crate) fn is_secure(&self) -> bool {
        matches!(self.url.scheme(), "wss" | "https")
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.url.host().is_some_and(|host| match host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        })
    }

    /// Whether an HTTP address is on the origin that was dialled (MCPL §19.6.1).
    pub fn is_origin_of(&self, other: &Url) -> bool {
        let scheme = if self.is_secure() { "https" } else { "http" };
        let Origin::Tuple(_, host, port) = self.url.origin() else {
            return false;
        };
        other.scheme() == scheme && other.origin() == Origin::Tuple(scheme.into(), host, port)
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = |why: &dyn fmt::Display| Error::Address(why.to_string());
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        match &*scheme.to_ascii_lowercase() {
            "mcpl" => {
                let uri: Uri = text.parse().map_err(|why| invalid(&why))?;
                Ok(Self {
                    url: uri.resolved().clone(),
                    mcpl: Some(uri),
                })
            }
            "ws" | "wss" | "http" | "https" => {
                let url = Url::parse(text).map_err(|why| invalid(&why))?;
                if rest.starts_with(['/', '\\']) {
                    return Err(invalid(&"it names no host"));
                }
                if !url.username().is_empty() || url.password().is_some() {
                    return Err(invalid(
                        &"it may not have a user name or password; give a token instead",
                    ));
                }
                Ok(Self { url, mcpl: None })
            }
            _ => Err(invalid(
                &"it must start with ws://, wss://, http://, https:// or mcpl://",
            )),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.mcpl.is_some() {
            "mcpl"
        } else {
            self.url.scheme()
        };
        write!(
            f,
            "{scheme}://{}",
            &self.url[Position::BeforeHost..Position::AfterPath]
        )
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(text: &str) -> Address {
        text.parse().unwrap()
    }

    #[test]
    fn a_subscriber_is_added_only_where_none_is_named() {
        assert_eq!(
            address("ws://h/?b=%2f&a").or_subscriber("~x").url.query(),
            Some("b=%2f&a&subscriber=%7Ex")
        );
        assert_eq!(
            address("ws://h/?subscriber=me")
                .or_subscriber("~x")
                .url
                .query(),
            Some("subscriber=me")
        );
    }

    #[test]
    fn an_address_prints_without_its_query() {
        assert_eq!(
            address("MCPL://H:9/p?token=s3cret").to_string(),
            "mcpl://h:9/p"
        );
    }

    #[test]
    fn the_origin_is_the_same_host_port_and_security() {
        let on_origin = |other: &str| address("mcpl://h/p").is_origin_of(&other.parse().unwrap());
        assert!(on_origin("https://H:443/blobs/1"));
        for other in [
            "http://h:443/",
            "https://h:444/",
            "https://h.test/",
            "wss://h/",
            "blob:https://h/1",
            "file:///h",
        ] {
            assert!(!on_origin(other), "{other}");
        }
    }
}
