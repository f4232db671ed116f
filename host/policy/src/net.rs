//! Network rules: `[scheme://]host[:port]`.

mod destination;

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use url::{Host, Url};

pub use self::destination::{Destination, Scheme, parse_host};
use crate::address;

/// A set of destinations. With no scheme it has HTTP and HTTPS but never TCP, and with neither
/// scheme nor port it has every port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetRule {
    scheme: Option<Scheme>,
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
    #[error("the scheme must be http, https, ws, wss or tcp")]
    Scheme,
    #[error("the scheme must be http, https, ws or wss")]
    WebScheme,
    #[error("a tcp:// rule needs a port, as in tcp://db.example.com:5432")]
    NoPort,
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

fn parse_scheme(name: &str) -> Result<Scheme, InvalidRule> {
    if name.eq_ignore_ascii_case("tcp") {
        return Ok(Scheme::Raw);
    }
    Scheme::of_web(name).ok_or(InvalidRule::Scheme)
}

impl FromStr for NetRule {
    type Err = InvalidRule;

    fn from_str(text: &str) -> Result<Self, InvalidRule> {
        let (scheme, authority) = match text.trim().split_once("://") {
            Some((scheme, rest)) => (
                Some(parse_scheme(scheme)?),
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
            None if scheme == Some(Scheme::Raw) => return Err(InvalidRule::NoPort),
            None => scheme.and_then(Scheme::default_port),
            Some("*") => None,
            Some(port) if port.contains(['/', '?', '#', '@']) => return Err(InvalidRule::Path),
            Some(port) => Some(
                port.parse()
                    .ok()
                    .filter(|port| *port != 0)
                    .ok_or(InvalidRule::Port)?,
            ),
        };
        Ok(Self {
            scheme,
            hosts,
            port,
        })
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
                Scheme::of_web(url.scheme()).ok_or(InvalidRule::Path)?;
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
        host_fits && self.has_scheme(Some(destination.scheme)) && self.has_port(destination.port)
    }

    fn has_scheme(&self, scheme: Option<Scheme>) -> bool {
        self.scheme == scheme || self.scheme.is_none() && scheme != Some(Scheme::Raw)
    }

    pub(crate) fn has_port(&self, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
    }

    /// Whether the rule has this name, under any scheme and at any port.
    pub(crate) fn has_name(&self, name: &str) -> bool {
        self.hosts.has_name(name.strip_suffix('.').unwrap_or(name))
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
            && self.has_scheme(other.scheme)
            && (self.port.is_none() || self.port == other.port)
    }

    /// Whether some destination fits both rules.
    pub fn overlaps(&self, other: &Self) -> bool {
        let hosts = self.hosts.includes(&other.hosts) || other.hosts.includes(&self.hosts);
        let schemes = self.has_scheme(other.scheme) || other.has_scheme(self.scheme);
        hosts && schemes && other.port.is_none_or(|port| self.has_port(port))
    }

    /// The rule for the destinations that fit both, if there are any.
    pub(crate) fn intersection(&self, other: &Self) -> Option<Self> {
        let narrower = if self.hosts.includes(&other.hosts) {
            other
        } else {
            self
        };
        self.overlaps(other).then(|| Self {
            scheme: self.scheme.or(other.scheme),
            hosts: narrower.hosts.clone(),
            port: self.port.or(other.port),
        })
    }

    /// The rule's name or the first address of its range. A wildcard has neither.
    pub(crate) fn first_host(&self) -> Option<Host> {
        match &self.hosts {
            Hosts::Name(name) => Some(Host::Domain(name.clone())),
            Hosts::Range(range) => Some(destination::host_at(range.addr())),
            Hosts::Any | Hosts::Under(_) => None,
        }
    }

    pub(crate) fn is_one_host(&self) -> bool {
        match &self.hosts {
            Hosts::Name(_) => true,
            Hosts::Range(range) => range.prefix_len() == range.max_prefix_len(),
            Hosts::Any | Hosts::Under(_) => false,
        }
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.scheme == Some(Scheme::Http)
    }

    /// Whether it is a `tcp://` rule.
    pub fn is_raw(&self) -> bool {
        self.scheme == Some(Scheme::Raw)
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
        if let Some(scheme) = self.scheme {
            write!(f, "{scheme}://")?;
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
            None if self.scheme.is_none() => Ok(()),
            Some(port) if self.scheme.and_then(Scheme::default_port) == Some(port) => Ok(()),
            Some(port) => write!(f, ":{port}"),
            None => f.write_str(":*"),
        }
    }
}

#[cfg(test)]
mod tests;
