//! Secrets: a guest holds placeholders, the host swaps them on the way out and redacts on the way
//! in.

mod current;
mod redact;
pub(crate) mod sigv4;
mod stray;
mod swap;
mod watch;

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

use self::redact::Redactor;
pub use self::{
    current::CurrentSecrets,
    stray::{StrayWatch, stray_placeholder},
    watch::SecretWatch,
};
pub(crate) use self::{current::SentTokens, redact::StreamRedactor, swap::Swap};
use crate::grants::Grant;

/// This many replaced values go on being redacted.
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
    /// This is cancelled once the secret has another value, or none.
    outdated: CancellationToken,
    /// What the value stands for, if it is not itself to be sent.
    grant: Option<Arc<Grant>>,
    /// The latest access token from that grant.
    token: Option<SecretString>,
}

impl Secret {
    /// What takes the place of the placeholder.
    fn sent(&self) -> &str {
        match &self.grant {
            Some(_) => self.token.as_ref().map_or("", |it| it.expose_secret()),
            None => self.value.expose_secret(),
        }
    }

    /// The texts whose echoes are redacted.
    fn private_parts(&self) -> Vec<&str> {
        let mut parts = self
            .grant
            .as_ref()
            .map_or(Vec::new(), |it| it.private_parts());
        parts.push(self.value.expose_secret());
        parts.extend(self.token.as_ref().map(|it| it.expose_secret()));
        parts
    }
}

impl Secrets {
    pub fn insert(&mut self, name: Name, value: String) {
        let placeholder = Self::placeholder(&name);
        self.values.insert(
            name,
            Secret {
                grant: Grant::in_value(&value),
                token: None,
                value: value.into(),
                placeholder,
                outdated: CancellationToken::new(),
            },
        );
        self.redactor.take();
    }

    /// Returns the text that a guest holds in place of a secret. It is the same after a restart, so
    /// a guest may store it.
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

    /// Takes the place of other secrets, and tells whatever was given a value that has changed,
    /// through its [`SecretWatch`].
    fn after(mut self, replaced: &Self) -> Self {
        for (name, old) in &replaced.values {
            match self.values.get_mut(name) {
                Some(new) if new.value.expose_secret() == old.value.expose_secret() => {
                    *new = old.clone();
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

    /// These secrets with a grant's new access token. The one before it is still redacted.
    fn with_token(&self, name: &Name, token: &str) -> Self {
        let (mut values, mut earlier) = (self.values.clone(), self.earlier.clone());
        if let Some(secret) = values.get_mut(name)
            && let Some(old) = secret.token.replace(token.into())
        {
            let old = Secret {
                value: old,
                grant: None,
                token: None,
                ..secret.clone()
            };
            earlier.insert(0, old);
            earlier.truncate(REMEMBERED);
        }
        Self {
            values,
            earlier,
            redactor: OnceLock::new(),
        }
    }

    /// Whether a secret is a grant, whose tokens the host obtains.
    pub fn is_grant(&self, name: &str) -> bool {
        self.values.get(name).is_some_and(|it| it.grant.is_some())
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

    /// The names of the secrets whose placeholders are among these bytes.
    pub fn placeholders_in(&self, bytes: &[u8]) -> Vec<Name> {
        if self.values.is_empty() {
            return Vec::new();
        }
        let text = String::from_utf8_lossy(bytes);
        self.named_in(&text).map(|(name, _)| name.clone()).collect()
    }

    fn redactor(&self) -> Option<&Arc<Redactor>> {
        let secrets = self.all().flat_map(|secret| {
            let parts = secret.private_parts().into_iter();
            parts.map(move |part| (part, &*secret.placeholder))
        });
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
        // The names of headers arrive in lower case.
        let lowered: Vec<_> = self
            .all()
            .flat_map(Secret::private_parts)
            .map(str::to_lowercase)
            .collect();
        let mut clean = HeaderMap::new();
        for (name, value) in &headers {
            let is_in_name = |secret: &String| !secret.is_empty() && name.as_str().contains(secret);
            if !lowered.iter().any(is_in_name)
                && let Ok(value) = HeaderValue::from_bytes(&self.redact_bytes(value.as_bytes()))
            {
                clean.append(name, value);
            }
        }
        clean
    }
    /// Returns `None` if there is nothing to redact.
    pub(crate) fn stream_redactor(&self) -> Option<StreamRedactor> {
        self.redactor().cloned().map(StreamRedactor::new)
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.keys()).finish()
    }
}
