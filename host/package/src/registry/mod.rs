//! Plugins in OCI registries: pushing, pulling, and checking cosign's signatures.
//!
//! [`Fetcher::load`] is the way in, for a file as for a reference.

mod artifact;
mod cache;
mod credentials;
mod dial;
mod error;
mod keys;
mod pull;
mod push;
mod reference;
mod signature;
mod transport;

use std::{path::PathBuf, sync::Arc};

pub use credentials::Credentials;
pub use dial::{client_for, is_loopback};
pub use error::{Fault, LoadError};
pub use keys::TrustedKeys;
pub use reference::{Reference, Source};

use crate::Plugin;

/// Told how many bytes of a plugin have moved, and how many it has.
pub type Transfer = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// How registries are reached, and on whose behalf.
pub struct Fetcher {
    pub credentials: Credentials,
    /// The cache folder. What it holds is served to whoever knows its digest, with no registry
    /// asked.
    pub cache: Option<PathBuf>,
    /// Refuses loopback and private addresses, wherever a registry redirects.
    pub public_only: bool,
    pub progress: Option<Transfer>,
}

#[derive(Debug)]
pub struct Loaded {
    pub plugin: Plugin,
    /// This is `None` for a plugin that came from a file.
    pub origin: Option<Origin>,
}

/// The artifact that a plugin came from.
#[derive(Clone, Debug)]
pub struct Origin {
    pub reference: Reference,
    /// The digest of the artifact's manifest, as `sha256:HEX`. This is what is signed.
    pub digest: String,
    /// Whether a trusted key signed it. With no key trusted, no signature is looked for.
    pub signed: bool,
}

impl Origin {
    /// A reference that will never name anything else.
    pub fn pinned(&self) -> String {
        format!("{}@{}", self.reference.unversioned(), self.digest)
    }
}

impl Fetcher {
    pub fn for_operator(cache: Option<PathBuf>) -> Self {
        Self {
            credentials: Credentials::Docker,
            cache,
            public_only: false,
            progress: None,
        }
    }

    /// Makes a fetcher with none of the operator's credentials, downloads or network.
    pub fn for_tenant() -> Self {
        Self {
            credentials: Credentials::Anonymous,
            cache: None,
            public_only: true,
            progress: None,
        }
    }

    /// If any key is trusted, only an artifact that one of them signed is loaded.
    pub async fn load(&self, source: &Source, trusted: &TrustedKeys) -> Result<Loaded, LoadError> {
        match source {
            Source::File(path) if trusted.is_empty() => Ok(Loaded {
                plugin: Plugin::open(path)?,
                origin: None,
            }),
            Source::File(path) => Err(Fault::UnsignedFile.of(path.display())),
            Source::Remote(address) if trusted.is_empty() => Ok(Loaded {
                plugin: Plugin::at(address),
                origin: None,
            }),
            Source::Remote(address) => Err(Fault::UnsignedServer.of(address)),
            Source::Registry(reference) => pull::pull(self, reference, trusted)
                .await
                .map_err(|fault| fault.of(reference)),
        }
    }

    /// The same plugin always gets the same digest, so pushing it again keeps its signatures.
    pub async fn push(&self, plugin: Plugin, reference: &Reference) -> Result<Origin, LoadError> {
        let digest = push::push(self, &plugin, plugin.bytes()?.into(), reference)
            .await
            .map_err(|fault| fault.of(reference))?;
        Ok(Origin {
            reference: reference.clone(),
            digest,
            signed: false,
        })
    }
}
