//! Network rules: `[scheme://]host[:port]`.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use url::{Host, Url};

use crate::address;

/// Where a request or a socket goes. WebSockets count as the HTTP that opens them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
}

impl Destination {
    pub fn of(url: &Url) -> Result<Self, InvalidRule> {
        let tls = uses_tls(url.scheme())?;
        let host = url.host().ok_or(InvalidRule::Host)?.to_owned();
        // A URL may have `*` for its host, and a denial would then advise the operator to allow
        // every host.
        if url
            .domain()
            .is_some_and(|name| !is_name(name.strip_suffix('.').unwrap_or(name)))
            || url.port() == Some(0)
        {
            return Err(InvalidRule::Nowhere);
        }
        Ok(Self {
            tls,
            host,
            port: url.port().unwrap_or(default_port(tls)),
        })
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
        let host = match address::real(address) {
            IpAddr::V4(v4) => Host::Ipv4(v4),
            IpAddr::V6(v6) => Host::Ipv6(v6),
        };
        Self { host, ..*self }
    }
}

/// Writes the narrowest rule that allows it.
impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}://{}",
            if self.tls { "https" } else { "http" },
            self.host
        )?;
        if self.port == default_port(self.tls) {
            Ok(())
        } else {
            write!(f, ":{}", self.port)
        }
    }
}

/// A set of destinations. With no scheme it has both; with neither scheme nor port, every port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetRule {
    tls: Option<bool>,
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    Any,
    Name(String),
    /// The subdomains of a name, which is kept with its leading dot and is not itself included.
    Under(String),
    Range(IpNet),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidRule {
    #[error("the scheme must be http, https, ws or wss")]
    Scheme,
    #[error("the host must be a name, `*.` and a name, an IP address, a CIDR range or `*`")]
    Host,
    #[error("the port must be a number from 1 to 65535, or `*`")]
    Port,
    #[error("a rule covers a whole host: leave out the path, query and user name")]
    Path,
    #[error(
        "a host's name has only letters, digits, `-` and `_`, with single dots between them, and no port is 0"
    )]
    Nowhere,
}

fn is_name(name: &str) -> bool {
    name.split('.').all(|label| {
        !label.is_empty()
            && label
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    })
}

fn uses_tls(scheme: &str) -> Result<bool, InvalidRule> {
    match scheme.to_ascii_lowercase().as_str() {
        "https" | "wss" => Ok(true),
        "http" | "ws" => Ok(false),
        _ => Err(InvalidRule::Scheme),
    }
}

fn default_port(tls: bool) -> u16 {
    if tls { 443 } else { 80 }
}

impl FromStr for NetRule {
    type Err = InvalidRule;

    fn from_str(text: &str) -> Result<Self, InvalidRule> {
        let (tls, authority) = match text.trim().split_once("://") {
            Some((scheme, rest)) => (
                Some(uses_tls(scheme)?),
                rest.strip_suffix('/').unwrap_or(rest),
            ),
            None => (None, text.trim()),
        };
        let is_bare_v6 = authority.matches(':').count() > 1 && !authority.starts_with('[');
        let (hosts, port) = match authority.rsplit_once(':') {
            Some((hosts, port)) if !is_bare_v6 && !port.contains(']') => (hosts, Some(port)),
            _ => (authority, None),
        };
        let hosts = hosts.parse()?;
        let port = match port {
            None => tls.map(default_port),
            Some("*") => None,
            Some(port) if port.contains(['/', '?', '#', '@']) => return Err(InvalidRule::Path),
            Some(port) => Some(
                port.parse()
                    .ok()
                    .filter(|port| *port != 0)
                    .ok_or(InvalidRule::Port)?,
            ),
        };
        Ok(Self { tls, hosts, port })
    }
}

impl FromStr for Hosts {
    type Err = InvalidRule;

    fn from_str(text: &str) -> Result<Self, InvalidRule> {
        let unbracketed = text.replacen('[', "", 1).replacen(']', "", 1);
        if let Ok(range) = unbracketed
            .parse::<IpNet>()
            .or_else(|_| unbracketed.parse::<IpAddr>().map(IpNet::from))
        {
            let is_single = range.prefix_len() == range.max_prefix_len();
            return Ok(Self::Range(if is_single {
                address::real(range.addr()).into()
            } else {
                range.trunc()
            }));
        }
        if text == "*" {
            return Ok(Self::Any);
        }
        if text.contains(['/', '?', '#', '@']) {
            return Err(InvalidRule::Path);
        }
        let parent = text.strip_prefix("*.");
        // Other spellings of an address, such as `0x7f.1`, are refused here rather than guessed at.
        let Ok(Host::Domain(name)) = Host::parse(parent.unwrap_or(text)) else {
            return Err(InvalidRule::Host);
        };
        let name = name.strip_suffix('.').unwrap_or(&name);
        match parent {
            _ if !is_name(name) => Err(InvalidRule::Host),
            Some(_) => Ok(Self::Under(format!(".{name}"))),
            None => Ok(Self::Name(name.into())),
        }
    }
}

impl NetRule {
    /// Reads a rule from a manifest, where a setting may have supplied a whole URL.
    pub(crate) fn parse_need(text: &str) -> Result<Self, InvalidRule> {
        match text.parse() {
            Err(InvalidRule::Path) => {
                let url = Url::parse(text).map_err(|_| InvalidRule::Path)?;
                uses_tls(url.scheme())?;
                url.origin().ascii_serialization().parse()
            }
            parsed => parsed,
        }
    }

    /// Whether the destination fits, whatever its class of address.
    pub(crate) fn matches(&self, destination: &Destination) -> bool {
        let host_fits = match (&self.hosts, &destination.host, destination.literal()) {
            (Hosts::Any, ..) => true,
            (Hosts::Range(range), _, Some(literal)) => range.contains(&address::real(literal)),
            (hosts, Host::Domain(name), _) => {
                hosts.has_name(name.strip_suffix('.').unwrap_or(name))
            }
            _ => false,
        };
        host_fits
            && self.tls.is_none_or(|tls| tls == destination.tls)
            && self.port.is_none_or(|port| port == destination.port)
    }

    /// Whether the rule names this address, which is not public. `*` and `0.0.0.0/0` name none.
    pub(crate) fn names(&self, destination: &Destination, address: IpAddr) -> bool {
        match &self.hosts {
            Hosts::Range(range) => {
                address::is_special(range) && self.matches(&destination.at(address))
            }
            Hosts::Name(name) => {
                name == "localhost"
                    && address::real(address).is_loopback()
                    && self.matches(destination)
            }
            Hosts::Any | Hosts::Under(_) => false,
        }
    }

    /// Whether this rule allows everything that `other` does. Only a rule that names a private
    /// address covers one.
    pub fn covers(&self, other: &Self) -> bool {
        let is_private = |hosts: &Hosts| match hosts {
            Hosts::Range(range) => address::is_special(range),
            Hosts::Name(name) => name == "localhost",
            Hosts::Any | Hosts::Under(_) => false,
        };
        self.hosts.includes(&other.hosts)
            && (is_private(&self.hosts) || !is_private(&other.hosts))
            && (self.tls.is_none() || self.tls == other.tls)
            && (self.port.is_none() || self.port == other.port)
    }

    /// Whether some destination fits both rules.
    pub fn overlaps(&self, other: &Self) -> bool {
        fn agree<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
            a.is_none() || b.is_none() || a == b
        }
        let hosts = self.hosts.includes(&other.hosts) || other.hosts.includes(&self.hosts);
        hosts && agree(self.tls, other.tls) && agree(self.port, other.port)
    }

    pub(crate) fn is_one_host(&self) -> bool {
        match &self.hosts {
            Hosts::Name(_) => true,
            Hosts::Range(range) => range.prefix_len() == range.max_prefix_len(),
            Hosts::Any | Hosts::Under(_) => false,
        }
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.tls == Some(false)
    }
}

impl Hosts {
    fn has_name(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Name(own) => own == name,
            Self::Under(suffix) => name.ends_with(suffix),
            Self::Range(_) => false,
        }
    }

    fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any, _) => true,
            (Self::Range(own), Self::Range(range)) => own.contains(range),
            (_, Self::Name(name) | Self::Under(name)) => self.has_name(name),
            _ => false,
        }
    }
}

impl fmt::Display for NetRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(tls) = self.tls {
            f.write_str(if tls { "https://" } else { "http://" })?;
        }
        match &self.hosts {
            Hosts::Any => f.write_str("*")?,
            Hosts::Name(name) => f.write_str(name)?,
            Hosts::Under(suffix) => write!(f, "*{suffix}")?,
            Hosts::Range(range) => {
                let text = range.to_string();
                let text = if range.prefix_len() == range.max_prefix_len() {
                    range.addr().to_string()
                } else {
                    text
                };
                if range.addr().is_ipv6() {
                    write!(f, "[{text}]")?
                } else {
                    f.write_str(&text)?
                }
            }
        }
        match self.port {
            port if port == self.tls.map(default_port) => Ok(()),
            Some(port) => write!(f, ":{port}"),
            None => f.write_str(":*"),
        }
    }
}

#[cfg(test)]
mod tests;
