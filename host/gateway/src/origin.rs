//! Which origin an agent dialled, and keeping web pages from other origins out.

use std::{
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use axum::http::{HeaderMap, StatusCode, Uri, header, uri::Authority};
use url::Url;

use crate::{Tls, refusal::Refusal};

/// What stands between agents and a listener. The default is nothing.
#[derive(Clone, Default)]
pub struct Exposure {
    pub tls: Option<Tls>,
    pub public_origin: Option<PublicOrigin>,
    /// How long a balancer needs to stop sending requests. The default is none, unless the database
    /// is shared.
    pub shutdown_delay: Option<std::time::Duration>,
}

/// The origin that agents dial, where the listener cannot know it. Its scheme is `http` or `https`.
#[derive(Clone, Debug)]
pub struct PublicOrigin(Url);

impl FromStr for PublicOrigin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = |why: &str| {
            format!("{why}; give a scheme and a host, such as https://plugins.example.com")
        };
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let scheme = match &*scheme.to_ascii_lowercase() {
            "http" | "ws" => "http",
            "https" | "wss" | "mcpl" => "https",
            _ => return Err(invalid("it must start with https:// or http://")),
        };
        let url = Url::parse(&format!("{scheme}://{rest}"))
            .map_err(|error| invalid(&error.to_string()))?;
        if url.as_str().strip_suffix('/') != Some(&url.origin().ascii_serialization()) {
            return Err(invalid("an origin has no path, query or user name"));
        }
        Ok(Self(url))
    }
}

impl std::fmt::Display for PublicOrigin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

impl PublicOrigin {
    fn is(&self, origin: &str) -> bool {
        Url::parse(origin).is_ok_and(|url| url.origin() == self.0.origin())
    }

    /// Proxies often pass the name on without its port.
    fn is_named_by(&self, host: &Authority) -> bool {
        self.0
            .host_str()
            .is_some_and(|name| name.eq_ignore_ascii_case(host.host()))
    }
}

/// How a listener is reached.
pub(crate) struct Origins {
    is_loopback: bool,
    scheme: &'static str,
    public: Option<PublicOrigin>,
    /// The origin that the host tells the operator.
    pub advertised: String,
}

impl Origins {
    pub fn new(address: SocketAddr, exposure: &Exposure) -> Self {
        let scheme = if exposure.tls.is_some() {
            "https"
        } else {
            "http"
        };
        let advertised = match &exposure.public_origin {
            Some(public) => public.to_string(),
            None => format!("{scheme}://{}", dialable(address, exposure.tls.as_ref())),
        };
        Self {
            is_loopback: address.ip().is_loopback(),
            scheme,
            public: exposure.public_origin.clone(),
            advertised,
        }
    }

    /// Refuses DNS rebinding, and any request that a page from another origin made.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = host(headers)?;
        let public = self.public.as_ref();
        if self.is_loopback
            && !is_local(&host)
            && !public.is_some_and(|public| public.is_named_by(&host))
        {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "This host listens on loopback, and answers only to `localhost` and loopback addresses. \
                 Behind a proxy, start it with --public-origin",
            ));
        }
        let Some(origin) = headers.get(header::ORIGIN) else {
            return Ok(());
        };
        if let Some(public) = public {
            // Pages on loopback are the visitor's own here, and a proxy may have rewritten Host.
            if !origin.to_str().is_ok_and(|page| public.is(page)) {
                return Err(foreign_page());
            }
            return Ok(());
        }
        let page = Uri::try_from(origin.as_bytes())
            .ok()
            .filter(|page| page.scheme().is_some());
        match page.as_ref().and_then(Uri::authority) {
            Some(page) if *page == host || self.is_loopback && is_local(page) => Ok(()),
            _ => Err(foreign_page()),
        }
    }

    /// The origin as the agent spelled it, since that is the only one it will send its token to.
    pub fn dialled(&self, headers: &HeaderMap) -> Result<String, Refusal> {
        match self.public {
            Some(_) => Ok(self.advertised.clone()),
            None => Ok(format!("{}://{}", self.scheme, host(headers)?)),
        }
    }
}

fn foreign_page() -> Refusal {
    Refusal::new(
        StatusCode::FORBIDDEN,
        "Pages from that Origin may not use this host",
    )
}

/// Returns the authority to advertise. Nobody can dial "every interface", nor a name that the
/// certificate lacks.
fn dialable(address: SocketAddr, tls: Option<&Tls>) -> String {
    let ip = address.ip();
    let covers = |name: &str| tls.is_none_or(|tls| tls.covers(name));
    let by_name =
        ip.is_unspecified() || ip.is_loopback() && !covers(&ip.to_string()) && covers("localhost");
    let name = if by_name {
        "localhost".into()
    } else {
        ip.to_string()
    };
    if !covers(&name) {
        tracing::warn!(
            "The certificate is not for {name}. To print the name that agents dial: --public-origin URL"
        );
    }
    if by_name {
        format!("{name}:{}", address.port())
    } else {
        address.to_string()
    }
}

fn host(headers: &HeaderMap) -> Result<Authority, Refusal> {
    let host = headers
        .get(header::HOST)
        .map(|host| host.as_bytes())
        .filter(|host| host.len() <= 260 && !host.contains(&b'@'));
    host.and_then(|host| host.try_into().ok())
        .ok_or_else(|| Refusal::bad_request("The Host header is missing or malformed"))
}

fn is_local(authority: &Authority) -> bool {
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost")
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}
