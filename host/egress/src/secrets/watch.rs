//! The secrets whose values an instance or a connection was given, and goes on using after they
//! have changed.

use std::collections::BTreeMap;

use futures_util::future::select_all;
use percent_encoding::percent_decode_str;
use tokio_util::sync::CancellationToken;
use vivarium_policy::{Environment, Name, Variable};

use super::{Secrets, swap::basic_credentials};

/// Tells when one of a set of secrets changes. Make it before their values are read, so that no
/// change is missed.
#[derive(Clone, Default)]
pub struct SecretWatch(BTreeMap<Name, CancellationToken>);

impl SecretWatch {
    /// Watches the secrets that a guest finds in its variables.
    pub fn in_environment(secrets: &Secrets, environment: &Environment) -> Self {
        let mut watch = Self::default();
        for variable in environment.variables.values() {
            if let Variable::Secret(name) = variable
                && let Some(secret) = secrets.values.get(name)
            {
                watch.0.insert(name.clone(), secret.outdated.clone());
            }
        }
        watch
    }

    /// Watches every secret.
    pub fn of_all(secrets: &Secrets) -> Self {
        let all = secrets.values.iter();
        Self(
            all.map(|(name, it)| (name.clone(), it.outdated.clone()))
                .collect(),
        )
    }

    /// Watches the secrets that the head of a request may carry: those that it names, and those
    /// that its guest could read.
    pub(crate) fn in_request(
        secrets: &Secrets,
        environment: &Environment,
        url: &str,
        headers: &[(String, Vec<u8>)],
    ) -> Self {
        let mut watch = Self::in_environment(secrets, environment);
        watch.add_named_in(secrets, &percent_decode_str(url).decode_utf8_lossy());
        for (_, value) in headers {
            let value = String::from_utf8_lossy(value);
            watch.add_named_in(
                secrets,
                basic_credentials(&value).as_deref().unwrap_or(&value),
            );
        }
        watch
    }

    /// Adds the secrets whose placeholders are in the text.
    pub(crate) fn add_named_in(&mut self, secrets: &Secrets, text: &str) {
        for (name, secret) in secrets.named_in(text) {
            self.0
                .entry(name.clone())
                .or_insert_with(|| secret.outdated.clone());
        }
    }

    pub fn is_outdated(&self) -> bool {
        self.0.values().any(CancellationToken::is_cancelled)
    }

    /// Resolves when one of the secrets has another value, or none.
    pub(crate) async fn outdated(&self) {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        select_all(
            self.0
                .values()
                .map(|outdated| Box::pin(outdated.cancelled())),
        )
        .await;
    }
}
