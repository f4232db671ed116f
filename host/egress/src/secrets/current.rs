//! A deployment's secrets as they are now, with the tokens that its grants have given.

use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use vivarium_policy::{Destination, Name, Permit};
use vivarium_store::Scope;

use super::{Secrets, Swap};
use crate::{Error, grants::Grant};

/// A handle on a deployment's secrets, which may be replaced while requests are under way.
#[derive(Clone)]
pub struct CurrentSecrets(Arc<Shared>);

struct Shared {
    secrets: RwLock<Arc<Secrets>>,
    token_scope: OnceLock<Scope>,
}

/// The access tokens that one request carries.
#[derive(Default)]
pub(crate) struct SentTokens(Vec<(Arc<Grant>, String)>);

impl SentTokens {
    /// Hears that the request was answered with 401.
    pub fn note_refusal(&self) {
        for (grant, token) in &self.0 {
            grant.note_refusal(token);
        }
    }
}

impl CurrentSecrets {
    pub fn new(secrets: Secrets) -> Self {
        Self(Arc::new(Shared {
            secrets: RwLock::new(Arc::new(secrets)),
            token_scope: OnceLock::new(),
        }))
    }

    /// Says where refresh tokens are kept. All who have the same grant must name the same scope.
    pub fn keep_tokens_in(&self, scope: Scope) {
        let _ = self.0.token_scope.set(scope);
    }

    pub fn get(&self) -> Arc<Secrets> {
        self.0.secrets.read().clone()
    }

    /// The earlier values are no longer sent, but are still redacted.
    pub fn replace(&self, secrets: Secrets) {
        let mut current = self.0.secrets.write();
        *current = Arc::new(secrets.after(&current));
    }

    /// Has `fill` swap in secrets. If it met grants in places that the permit allows, it runs again
    /// once their tokens are fresh.
    pub(crate) async fn swap<T>(
        &self,
        (permit, destination): (&Permit, &Destination),
        sent: &mut SentTokens,
        fill: impl Fn(&Swap) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut secrets = self.get();
        let swap = Swap::new(&secrets, permit, destination);
        let filled = fill(&swap)?;
        let grants = swap.into_grants();
        if grants.is_empty() {
            return Ok(filled);
        }
        for (name, grant) in grants {
            let token = Box::pin(grant.token(&name, self.0.token_scope.get(), permit)).await?;
            secrets = self.with_token(&name, &grant, &token)?;
            sent.0.push((grant, token));
        }
        fill(&Swap::new(&secrets, permit, destination))
    }

    fn with_token(
        &self,
        name: &Name,
        grant: &Arc<Grant>,
        token: &str,
    ) -> Result<Arc<Secrets>, Error> {
        let mut current = self.0.secrets.write();
        let secret = current.values.get(name);
        let secret = secret.filter(|it| it.grant.as_ref().is_some_and(|it| Arc::ptr_eq(it, grant)));
        let Some(secret) = secret else {
            let message = format!("The secret {name} changed while its token was being obtained");
            return Err(Error::InvalidSecret(message));
        };
        if secret.sent() != token {
            *current = Arc::new(current.with_token(name, token));
        }
        Ok(current.clone())
    }
}
