//! One place that a connection goes to.

use std::{fmt, net::IpAddr};

use url::{Host, Url};

use super::{InvalidRule, is_name};
use crate::address;

/// How a destination is spoken to. WebSockets count as the HTTP that opens them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
    /// A `tcp://` connection, whose bytes the host does not read.
    Raw,
}

impl Scheme {
    pub(super) fn of_web(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "https" | "wss" => Some(Self::Https),
            "http" | "ws" => Some(Self::Http),
            _ => None,
        }
    }

    pub(super) fn default_port(self) -> Option<u16> {
        match self {
            Self::Http => Some(80),
            Self::Https => Some(443),
            Self::Raw => None,
        }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http => "http",
            Self::Https => "https",
            Self::Raw => "tcp",
        })
    }
}

/// Where a request, a WebSocket or a TCP connection goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub scheme: Scheme,
    pub host: Host,
    pub port: u16,
}

impl Destination {
    /// Where a request or a WebSocket for this URL goes.
    pub fn of(url: &Url) -> Result<Self, InvalidRule> {
        let scheme = Scheme::of_web(url.scheme()).ok_or(InvalidRule::WebScheme)?;
        let host = url.host_str().ok_or(InvalidRule::Host)?;
        Self::new(scheme, host, url.port_or_known_default().unwrap_or(0))
    }

    pub fn new(scheme: Scheme, host: &str, port: u16) -> Result<Self, InvalidRule> {
        if port == 0 {
            return Err(InvalidRule::Nowhere);
        }
        let host = parse_host(host)?;
        Ok(Self { scheme, host, port })
    }

    pub fn is_raw(&self) -> bool {
        self.scheme == Scheme::Raw
    }

    pub fn has_tls(&self) -> bool {
        self.scheme == Scheme::Https
    }

    /// The address, when the URL gave one instead of a name.
    pub fn literal(&self) -> Option<IpAddr> {
        match self.host {
            Host::Domain(_) => None,
            Host::Ipv4(v4) => Some(v4.into()),
            Host::Ipv6(v6) => Some(v6.into()),
        }
    }

    /// The same scheme and port at an address.
    pub fn at(&self, address: IpAddr) -> Self {
        let host = host_at(address);
        Self { host, ..*self }
    }

    /// The same host and port under another scheme.
    pub fn with_scheme(&self, scheme: Scheme) -> Self {
        Self {
            scheme,
            ..self.clone()
        }
    }
}

pub(super) fn host_at(address: IpAddr) -> Host {
    match address::real(address) {
        IpAddr::V4(v4) => Host::Ipv4(v4),
        IpAddr::V6(v6) => Host::Ipv6(v6),
    }
}

/// Reads a name or an IP address. An IPv6 address may go without its brackets.
pub fn parse_host(text: &str) -> Result<Host, InvalidRule> {
    if let Ok(v6) = text.parse() {
        return Ok(Host::Ipv6(v6));
    }
    match Host::parse(text) {
        // A URL may have `*` for its host, and a denial would then advise the operator to allow
        // every host.
        Ok(Host::Domain(name)) if !is_name(name.strip_suffix('.').unwrap_or(&name)) => {
            Err(InvalidRule::Nowhere)
        }
        parsed => parsed.map_err(|_| InvalidRule::Nowhere),
    }
}

/// Writes the narrowest rule that allows it.
impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.host)?;
        if Some(self.port) != self.scheme.default_port() {
            write!(f, ":{}", self.port)?;
        }
        Ok(())
    }
}
