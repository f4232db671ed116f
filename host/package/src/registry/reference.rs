//! Where a plugin is: a file, an `oci://` reference, or the address of a remote server.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use super::{Fault, LoadError};
use crate::RemoteAddress;

const SCHEME: &str = "oci://";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    File(PathBuf),
    Registry(Reference),
    Remote(RemoteAddress),
}

impl Source {
    pub fn parse(source: impl AsRef<Path>) -> Result<Self, LoadError> {
        let source = source.as_ref();
        match source.to_str() {
            Some(text) if Reference::is_one(text) => text.parse().map(Self::Registry),
            Some(text) if RemoteAddress::is_one(text) => Ok(Self::Remote(text.parse()?)),
            _ => Ok(Self::File(source.into())),
        }
    }

    /// Whether the text is no path, whatever follows its scheme.
    pub fn is_elsewhere(text: &str) -> bool {
        Reference::is_one(text) || RemoteAddress::is_one(text)
    }
}

/// `oci://REGISTRY/REPOSITORY[:TAG][@sha256:HEX]`. A digest wins over a tag; with neither, the tag
/// is `latest`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference(oci_client::Reference);

impl Reference {
    /// Whether the text has the scheme, whatever follows it.
    pub fn is_one(text: &str) -> bool {
        text.get(..SCHEME.len())
            .is_some_and(|scheme| scheme.eq_ignore_ascii_case(SCHEME))
    }

    /// `HOST[:PORT]`, in lower case.
    pub fn registry(&self) -> &str {
        self.0.registry()
    }

    pub fn repository(&self) -> &str {
        self.0.repository()
    }

    /// The last part of the repository.
    pub fn label(&self) -> &str {
        self.repository().rsplit('/').next().unwrap_or_default()
    }

    pub fn digest(&self) -> Option<&str> {
        self.0.digest()
    }

    /// What all versions share.
    pub fn unversioned(&self) -> String {
        format!("{SCHEME}{}/{}", self.registry(), self.repository())
    }

    /// What its manifest is asked for by.
    pub(super) fn version(&self) -> &str {
        self.0.digest().or(self.0.tag()).unwrap_or("latest")
    }

    /// The host to dial, which for Docker Hub is not the one that is written.
    pub(super) fn authority(&self) -> &str {
        self.0.resolve_registry()
    }
}

impl FromStr for Reference {
    type Err = LoadError;

    fn from_str(text: &str) -> Result<Self, LoadError> {
        let bad = |why: String| Fault::BadReference(why).of(format_args!("{text:.300}"));
        if !Self::is_one(text) {
            return Err(bad(format!("a reference begins with {SCHEME}")));
        }
        // Docker reads a first part with no dot as a user of Docker Hub, where anyone may take that
        // name.
        let (host, rest) = text[SCHEME.len()..].split_once('/').unwrap_or_default();
        let host = host.to_ascii_lowercase();
        if !host.contains(['.', ':']) && host != "localhost" {
            return Err(bad(
                "it names no registry, such as ghcr.io or docker.io".into()
            ));
        }
        let parsed: oci_client::Reference = format!("{host}/{rest}")
            .parse()
            .map_err(|error| bad(format!("{error}")))?;
        if parsed
            .digest()
            .is_some_and(|digest| super::artifact::hex_of(digest).is_none())
        {
            return Err(bad(
                "a digest is `sha256:` and 64 lower-case hex digits".into()
            ));
        }
        Ok(Self(parsed))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}", self.0)
    }
}
