//! Where the host may send a deployment's events, as POSTs of its own.

use std::{
    net::{IpAddr, Ipv4Addr},
    str::FromStr,
    sync::{Arc, LazyLock},
};

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::{Denial, Destination, NetRule, address, offer::quoted};

const MAX_URL_BYTES: usize = 2048;

/// An `http` or `https` URL that takes events. Its path and query may hold a secret, so a log or an
/// error names only its [`destination`](Self::destination).
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CallbackUrl {
    url: Url,
    destination: Destination,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidCallbackUrl {
    #[error("the URL must start with https:// or http://")]
    Scheme,
    #[error("the URL cannot be read: {0}")]
    Malformed(String),
    #[error("the URL may have no user name or password; the signature shows who sends")]
    Credentials,
    #[error("the URL may have at most {MAX_URL_BYTES} bytes")]
    TooLong,
}

impl FromStr for CallbackUrl {
    type Err = InvalidCallbackUrl;

    fn from_str(text: &str) -> Result<Self, InvalidCallbackUrl> {
        let mut url = match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
                return Err(InvalidCallbackUrl::Scheme);
            }
            Err(cause) => return Err(InvalidCallbackUrl::Malformed(cause.to_string())),
        };
        url.set_fragment(None);
        if url.as_str().len() > MAX_URL_BYTES {
            return Err(InvalidCallbackUrl::TooLong);
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(InvalidCallbackUrl::Credentials);
        }
        let destination = Destination::of(&url)
            .map_err(|cause| InvalidCallbackUrl::Malformed(cause.to_string()))?;
        Ok(Self { url, destination })
    }
}

impl TryFrom<String> for CallbackUrl {
    type Error = InvalidCallbackUrl;

    fn try_from(text: String) -> Result<Self, InvalidCallbackUrl> {
        text.parse()
    }
}

impl From<CallbackUrl> for String {
    fn from(callback: CallbackUrl) -> Self {
        callback.url.into()
    }
}

impl CallbackUrl {
    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }
}

/// The addresses that events may be sent to, by who has chosen them.
#[derive(Clone, Debug, PartialEq)]
pub enum CallbackNet {
    /// The operator wrote the URL, so it needs no rule.
    Anywhere,
    /// The operator's rules for the URLs that a deployment's clients give.
    Flags(Arc<[NetRule]>),
    /// The rules of a tenant's ceiling.
    Ceiling(Arc<[NetRule]>),
}

/// Every public address, and no other.
impl Default for CallbackNet {
    fn default() -> Self {
        static PUBLIC: LazyLock<Arc<[NetRule]>> =
            LazyLock::new(|| ["*".parse().expect("`*` is a rule")].into());
        Self::Flags(PUBLIC.clone())
    }
}

impl CallbackNet {
    /// Checks a destination as the URL spells it. [`Self::require_address`] must follow, after DNS.
    pub fn require_destination(&self, destination: &Destination) -> Result<(), Denial> {
        if !self.has_rule(|rule| rule.matches(destination)) {
            return Err(self.deny(destination, None));
        }
        match destination.known_address() {
            Some(address) => self.require_address(destination, address),
            None => Ok(()),
        }
    }

    /// Checks an address that a destination resolved to. One that is not public needs a rule that
    /// names it.
    pub fn require_address(
        &self,
        destination: &Destination,
        address: IpAddr,
    ) -> Result<(), Denial> {
        if address::is_public(address) || self.has_rule(|rule| rule.names(destination, address)) {
            return Ok(());
        }
        Err(self.deny(destination, Some(address)))
    }

    fn has_rule(&self, fits: impl Fn(&NetRule) -> bool) -> bool {
        match self {
            Self::Anywhere => true,
            Self::Flags(rules) | Self::Ceiling(rules) => rules.iter().any(fits),
        }
    }

    fn deny(&self, destination: &Destination, private: Option<IpAddr>) -> Denial {
        let (rules, flag) = match self {
            Self::Ceiling(_) => ("the tenant's ceiling", "vivarium tenant set TENANT --net"),
            _ => ("the host", "--callback-net"),
        };
        let (reason, rule) = match private {
            Some(address) => (
                format!("{address} is not a public address, and no rule of {rules} names it"),
                destination.at(address),
            ),
            None => (format!("No rule of {rules} allows it"), destination.clone()),
        };
        Denial {
            remedy: Some(format!("{flag} {}", quoted(rule))),
            ..Denial::of_callback(destination, reason)
        }
    }
}

impl Denial {
    /// A refusal to send events somewhere, for which there is no remedy.
    pub fn of_callback(destination: &Destination, reason: impl Into<String>) -> Self {
        Self {
            refused: format!("Events may not go to {destination}"),
            action: format!("deliver to {destination}"),
            reason: reason.into(),
            remedy: None,
        }
    }
}

impl Destination {
    /// The address, if it takes no lookup to know it.
    pub fn known_address(&self) -> Option<IpAddr> {
        match &self.host {
            Host::Domain(name) if name == "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
            _ => self.literal(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(net: &CallbackNet, url: &str) -> bool {
        let url: CallbackUrl = url.parse().unwrap();
        net.require_destination(url.destination()).is_ok()
    }

    #[test]
    fn a_private_address_needs_a_rule_that_names_it() {
        let public = CallbackNet::default();
        assert!(allows(&public, "https://example.com:8443/a"));
        for url in ["https://localhost/", "https://10.0.0.1/", "https://[::1]/"] {
            assert!(!allows(&public, url), "{url}");
            assert!(allows(&CallbackNet::Anywhere, url), "{url}");
        }
        let named = CallbackNet::Ceiling(["10.0.0.0/8".parse().unwrap()].into());
        assert!(allows(&named, "https://10.0.0.1/"));
        assert!(!allows(&named, "https://example.com/"));
    }

    #[test]
    fn a_public_name_does_not_open_the_private_address_that_it_resolves_to() {
        let url: CallbackUrl = "https://example.com/".parse().unwrap();
        let resolved = |address: &str| {
            CallbackNet::default().require_address(url.destination(), address.parse().unwrap())
        };
        assert!(resolved("1.1.1.1").is_ok());
        assert!(resolved("10.0.0.1").is_err() && resolved("::ffff:127.0.0.1").is_err());
    }
}
