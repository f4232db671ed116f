//! Secrets: a guest holds placeholders, the host swaps them on the way out and redacts on the way
//! in.

mod handed;
mod redact;
mod swap;

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use http::{HeaderMap, HeaderValue};
use secrecy::{ExposeSecret as _, SecretString};
use tokio_util::sync::CancellationToken;
use vivarium_policy::Name;
use vivarium_protocol::Digest;

pub use self::handed::HandedSecrets;
use self::redact::Redactor;
pub(crate) use self::{redact::Sieve, swap::Swap};

const REMEMBERED: usize = 16;

/// The values of one deployment's secrets. They live only in memory.
#[derive(Default)]
pub struct Secrets {
    values: BTreeMap<Name, Secret>,
    /// Values that were replaced, newest first, which a response or a socket may still echo.
    earlier: Vec<Secret>,
    redactor: OnceLock<Option<Arc<Redactor>>>,
}

#[derive(Clone)]
struct Secret {
    value: SecretString,
    placeholder: String,
    /// Cancelled once the secret has another value, or none.
    outdated: CancellationToken,
}

impl Secrets {
    pub fn insert(&mut self, name: Name, value: String) {
        let placeholder = Self::placeholder(&name);
        self.values.insert(
            name,
            Secret {
                value: value.into(),
                placeholder,
                outdated: CancellationToken::new(),
            },
        );
        self.redactor.take();
    }

    /// What a guest holds instead. It is the same after a restart, so a guest may store it.
    pub fn placeholder(name: &str) -> String {
        format!(
            "vivarium-secret-{:.16}",
            Digest::of(name.as_bytes()).to_hex()
        )
    }

    /// About how many bytes of memory the values take, with what finds their echoes.
    pub fn weight(&self) -> usize {
        const BYTES_FOR_EACH: usize = 16;
        self.all()
            .map(|secret| BYTES_FOR_EACH * secret.value.expose_secret().len())
            .sum()
    }

    pub fn expose(&self, name: &str) -> Option<&str> {
        self.values
            .get(name)
            .map(|secret| secret.value.expose_secret())
    }

    /// Takes the place of other secrets, and tells whatever was [handed](HandedSecrets) a value
    /// that has changed.
    pub(crate) fn after(mut self, replaced: &Self) -> Self {
        for (name, old) in &replaced.values {
            match self.values.get_mut(name) {
                Some(new) if new.value.expose_secret() == old.value.expose_secret() => {
                    new.outdated = old.outdated.clone();
                }
                _ => old.outdated.cancel(),
            }
        }
        let is_kept = |old: &Secret| {
            self.values
                .values()
                .any(|new| new.value.expose_secret() == old.value.expose_secret())
        };
        self.earlier = replaced
            .all()
            .filter(|old| !is_kept(old))
            .take(REMEMBERED)
            .cloned()
            .collect();
        self.redactor.take();
        self
    }

    fn all(&self) -> impl Iterator<Item = &Secret> {
        self.values.values().chain(&self.earlier)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    /// The secrets whose placeholders are in the text.
    fn named_in(&self, text: &str) -> impl Iterator<Item = (&Name, &Secret)> {
        self.values
            .iter()
            .filter(move |(_, secret)| text.contains(&secret.placeholder))
    }

    fn redactor(&self) -> Option<&Arc<Redactor>> {
        let secrets = self
            .all()
            .map(|secret| (secret.value.expose_secret(), &*secret.placeholder));
        self.redactor
            .get_or_init(|| Redactor::new(secrets).map(Arc::new))
            .as_ref()
    }

    /// Turns each secret in the text back into its placeholder.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.redact_bytes(text.as_bytes()) {
            Cow::Borrowed(_) => text.into(),
            Cow::Owned(clean) => String::from_utf8_lossy(&clean).into_owned().into(),
        }
    }

    pub fn redact_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.redactor()
            .map_or(bytes.into(), |redactor| redactor.redact(bytes))
    }

    pub(crate) fn redact_headers(&self, headers: HeaderMap) -> HeaderMap {
        if self.is_empty() {
            return headers;
        }
        // Names arrive in lower case.
        let lowered: Vec<_> = self
            .all()
            .map(|secret| secret.value.expose_secret().to_lowercase())
            .collect();
        headers
            .iter()
            .filter(|(name, _)| {
                !lowered
                    .iter()
                    .any(|value| !value.is_empty() && name.as_str().contains(value))
            })
            .filter_map(|(name, value)| {
                Some((
                    name.clone(),
                    HeaderValue::from_bytes(&self.redact_bytes(value.as_bytes())).ok()?,
                ))
            })
            .collect()
    }

    /// None if there is nothing to redact.
    pub(crate) fn sieve(&self) -> Option<Sieve> {
        self.redactor().cloned().map(Sieve::new)
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.keys()).finish()
    }
}
