//! A server that runs elsewhere. Its plugin file is an empty component that holds its address, so
//! that it is stored, copied, compared and backed up as any other.

use std::{fmt, str::FromStr};

use url::{Host, Position, Url};
use vivarium_policy::{Destination, Manifest};
use vivarium_protocol::mcpl::Uri;
use wasm_encoder::{Component, CustomSection};

use crate::{Error, Problem};

pub(crate) const SECTION: &str = "vivarium:remote";
const SCHEMES: [&str; 5] = ["http", "https", "ws", "wss", "mcpl"];
const MAX_BYTES: usize = 8 << 10;
/// A longer segment of a path may be a key.
const MAX_SHOWN_SEGMENT: usize = 15;
/// The first label of a host's name that is none of these names the server.
const PLAIN_LABELS: [&str; 4] = ["api", "mcp", "server", "www"];

/// It prints without what may be a key.
#[derive(Clone, PartialEq, Eq)]
pub struct RemoteAddress {
    url: Url,
    destination: Destination,
}

impl RemoteAddress {
    /// Whether the text has one of the schemes, whatever follows it.
    pub fn is_one(text: &str) -> bool {
        let scheme = text.trim_start().split_once("://").unwrap_or_default().0;
        SCHEMES.iter().any(|it| it.eq_ignore_ascii_case(scheme))
    }

    /// What is dialled. An `mcpl://` address has become the `wss://` one that it stands for.
    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn is_socket(&self) -> bool {
        matches!(self.url.scheme(), "ws" | "wss")
    }

    /// The narrowest network rule that reaches it.
    pub fn rule(&self) -> String {
        self.destination.to_string()
    }

    /// A name for the server, such as `linear` for `https://mcp.linear.app/mcp`.
    pub fn label(&self) -> &str {
        let Host::Domain(name) = &self.destination.host else {
            return "remote";
        };
        let mut labels = name.split('.').filter(|it| !PLAIN_LABELS.contains(it));
        labels.next().unwrap_or("remote")
    }

    /// Takes the parts of the address that may be keys out of a text, such as a server's error.
    pub fn mask(&self, text: &str) -> String {
        let parts = self.url[Position::BeforePath..].split(['/', '?', '&', '=']);
        let keys = parts.filter(|part| part.len() > MAX_SHOWN_SEGMENT);
        keys.fold(text.into(), |text, key| text.replace(key, "…"))
    }

    pub(crate) fn file(&self) -> Vec<u8> {
        let mut component = Component::new();
        component.section(&CustomSection {
            name: SECTION.into(),
            data: self.url.as_str().as_bytes().into(),
        });
        component.finish()
    }

    /// Takes the address from a file's section. The file must hold nothing else.
    pub(crate) fn in_file(section: &[u8], file: &[u8]) -> Option<Self> {
        let address: Self = str::from_utf8(section).ok()?.parse().ok()?;
        (address.file() == file).then_some(address)
    }

    pub(crate) fn manifest(&self, label: &str) -> Manifest {
        let name = if label.is_empty() {
            self.label()
        } else {
            label
        };
        let mut manifest = Manifest::stand_in(name);
        manifest.description = format!("The remote server at {self}");
        manifest.needs.net = vec![self.rule()];
        manifest.is_remote = true;
        manifest
    }
}

impl FromStr for RemoteAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = |why: &dyn fmt::Display| Error::from(Problem::BadAddress(why.to_string()));
        let text = text.trim();
        if text.len() > MAX_BYTES {
            return Err(bad(&format!("it is longer than {MAX_BYTES} bytes")));
        }
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let mut url = if scheme.eq_ignore_ascii_case("mcpl") {
            let uri: Uri = text.parse().map_err(|why| bad(&why))?;
            uri.resolved().clone()
        } else if rest.starts_with(['/', '\\']) {
            return Err(bad(&"it names no host"));
        } else {
            Url::parse(text).map_err(|why| bad(&why))?
        };
        if !url.username().is_empty() || url.password().is_some() {
            return Err(bad(
                &"it may have no user name or password. Give those with --secret",
            ));
        }
        if url.path().to_ascii_lowercase().ends_with(".wasm") {
            return Err(Problem::FileAtAddress.into());
        }
        url.set_fragment(None);
        let destination = Destination::of(&url).map_err(|why| bad(&why))?;
        Ok(Self { url, destination })
    }
}

impl fmt::Display for RemoteAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url[..Position::BeforePath])?;
        for segment in self.url.path_segments().into_iter().flatten() {
            let is_short = segment.len() <= MAX_SHOWN_SEGMENT;
            write!(f, "/{}", if is_short { segment } else { "…" })?;
        }
        f.write_str(if self.url.query().is_some() {
            "?…"
        } else {
            ""
        })
    }
}

impl fmt::Debug for RemoteAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(text: &str) -> RemoteAddress {
        text.parse().unwrap()
    }

    #[test]
    fn an_address_as_people_paste_it_is_the_same_server() {
        let clean = address("https://mcp.linear.app/mcp");
        assert_eq!(address(" HTTPS://MCP.Linear.app:443/mcp#top\r\n"), clean);
        assert_eq!(
            (clean.label(), &*clean.rule()),
            ("linear", "https://mcp.linear.app")
        );
        assert_eq!(address("mcpl://h.test/p").url().as_str(), "wss://h.test/p");
    }

    #[test]
    fn it_prints_nothing_that_may_be_a_key() {
        let keyed = address("https://h.test/s/0123456789abcdef0123/mcp?key=s3cret");
        assert_eq!(keyed.to_string(), "https://h.test/s/…/mcp?…");
        let quoted = keyed.mask("No route /s/0123456789abcdef0123/mcp");
        assert_eq!(quoted, "No route /s/…/mcp");
        let refusal = "https://ann:s3cret@h.test/".parse::<RemoteAddress>();
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains("--secret") && !refusal.contains("s3cret"));
    }
}
