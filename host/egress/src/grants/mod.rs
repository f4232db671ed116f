//! Secrets that are OAuth grants. The host trades each for access tokens, and sends the current one
//! wherever a guest puts the secret's placeholder.

mod document;
mod endpoint;
mod jwt;
mod shared;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use vivarium_policy::Permit;
use vivarium_store::Scope;

pub use self::document::GrantDocument;
use self::{document::InvalidGrant, endpoint::TokenEndpoint};
use crate::Error;

/// A token that is refused this soon after it came is not at fault, and a failure stands this long.
/// So no guest can make the host flood a provider.
const PAUSE: Duration = Duration::from_secs(2);

/// One grant, and what this host has from it.
pub(crate) struct Grant {
    document: Result<GrantDocument, InvalidGrant>,
    latest: Mutex<Option<Outcome>>,
    /// The one task that is asking for a token holds this lock.
    asking: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
struct Outcome {
    at: Instant,
    token: Result<AccessToken, String>,
    is_refused: bool,
}

#[derive(Clone)]
struct AccessToken {
    text: String,
    /// How long after it came it should be replaced.
    good_for: Duration,
}

impl Grant {
    /// Gives None for a value that is an ordinary secret.
    pub fn in_value(value: &str) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            document: GrantDocument::parse(value)?,
            latest: Mutex::default(),
            asking: Arc::default(),
        }))
    }

    /// The texts in the grant that must never be shown.
    pub fn private_parts(&self) -> Vec<&str> {
        let document = self.document.iter();
        document.flat_map(GrantDocument::private_parts).collect()
    }

    /// An access token that has not expired. `name` is the secret's, and `scope` is where a refresh
    /// token is kept for every host and caller that has the grant.
    pub async fn token(
        self: &Arc<Self>,
        name: &str,
        scope: Option<&Scope>,
        permit: &Permit,
    ) -> Result<String, Error> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::InvalidSecret(format!("No token for the secret {name}: {cause}"))
        };
        let document = self.document.as_ref().map_err(|cause| failed(cause))?;
        let endpoint = TokenEndpoint::of(document, name, permit)?;
        if let Some(known) = self.known() {
            return known.map_err(|cause| failed(&cause));
        }
        let turn = self.asking.clone().lock_owned().await;
        if let Some(known) = self.known() {
            return known.map_err(|cause| failed(&cause));
        }
        // A provider may spend a refresh token as it answers, so the work outlasts its caller.
        let (grant, document, scope) = (self.clone(), document.clone(), scope.cloned());
        let asking = tokio::spawn(async move {
            let _turn = turn;
            let (at, refused) = (Instant::now(), grant.refused());
            let token = match &scope {
                Some(scope) if document.refresh_token.is_some() => {
                    shared::refresh(scope, &document, &endpoint, refused.as_deref()).await
                }
                _ => endpoint.ask(&document).await.map(|issued| issued.access),
            };
            *grant.latest.lock() = Some(Outcome {
                at: if token.is_ok() { at } else { Instant::now() },
                token: token.clone(),
                is_refused: false,
            });
            token
        });
        let token = asking.await.map_err(|cause| failed(&cause))?;
        token.map(|it| it.text).map_err(|cause| failed(&cause))
    }

    fn known(&self) -> Option<Result<String, String>> {
        let latest = self.latest.lock().clone()?;
        let age = latest.at.elapsed();
        match latest.token {
            Ok(token) => (age < token.good_for && !latest.is_refused).then_some(Ok(token.text)),
            Err(cause) => (age < PAUSE).then_some(Err(cause)),
        }
    }

    fn refused(&self) -> Option<String> {
        let latest = self.latest.lock().clone().filter(|it| it.is_refused)?;
        Some(latest.token.ok()?.text)
    }

    /// Hears that a server has answered 401 to this token, which may have been revoked.
    pub fn note_refusal(&self, token: &str) {
        if let Some(latest) = &mut *self.latest.lock()
            && latest.token.as_ref().is_ok_and(|it| it.text == token)
            && latest.at.elapsed() >= PAUSE
        {
            latest.is_refused = true;
        }
    }
}
