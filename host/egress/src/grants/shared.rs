//! A refresh token that hosts share through the store. A provider may replace it at each use, and
//! revoke the grant if an old one comes again, so only one host uses it at a time.
//!
//! What is stored is sealed with a key that comes from the secret's own refresh token. So it is as
//! safe as that secret, and of no use once the secret has been deleted.

use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use vivarium_store::{Millis, Scope};

use super::{
    AccessToken,
    document::GrantDocument,
    endpoint::{REQUEST_TIME, TokenEndpoint},
};

/// A host that has died while refreshing holds up the others for this long.
const LEASE: Duration = REQUEST_TIME.saturating_add(Duration::from_secs(10));
const POLL: Duration = Duration::from_millis(50);
/// How long a new refresh token is offered to a store that is failing.
const SAVING_TIME: Duration = Duration::from_secs(300);

#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    /// The newest refresh token, if that is not the secret's own.
    refresh_token: Option<String>,
    access_token: Option<String>,
    /// The scope and the resource that the access token was asked for. Several secrets may have one
    /// refresh token.
    asked_for: [Option<String>; 2],
    good_until: Millis,
    /// Until then, some host is refreshing.
    leased_until: Millis,
}

/// The place of one grant in the store.
struct Row<'a> {
    scope: &'a Scope,
    name: String,
    key: RandomizedNonceKey,
}

/// Gives the stored access token, or a new one if that has expired or is the one that was `refused`.
pub(super) async fn refresh(
    scope: &Scope,
    document: &GrantDocument,
    endpoint: &TokenEndpoint,
    refused: Option<&str>,
) -> Result<AccessToken, String> {
    let (row, began) = (Row::of(scope, document)?, Instant::now());
    let wanted = [document.scope.clone(), document.resource.clone()];
    let (mut state, lease) = loop {
        let (stored, mut state) = row.read().await?;
        let now = scope.now();
        let text = state
            .access_token
            .clone()
            .filter(|_| state.asked_for == wanted);
        if let Some(text) = text.filter(|it| state.good_until > now && Some(&**it) != refused) {
            let good_for = Duration::from_millis((state.good_until - now).unsigned_abs());
            return Ok(AccessToken { text, good_for });
        }
        if state.leased_until <= now {
            state.leased_until = now + LEASE.as_millis() as Millis;
            let lease = row.seal(&state)?;
            let leased = scope.swap_kept(&row.name, stored, lease.clone()).await;
            if leased.map_err(store_failed)? {
                break (state, lease);
            }
        } else if began.elapsed() > 2 * LEASE {
            return Err("another host is still refreshing it".into());
        }
        sleep(POLL).await;
    };

    let mut document = document.clone();
    document.refresh_token = state.refresh_token.clone().or(document.refresh_token);
    let asked = scope.now();
    let issued = endpoint.ask(&document).await;
    state.leased_until = 0;
    let issued = match issued {
        Ok(issued) => issued,
        Err(cause) => {
            // Another host may have saved a newer token meanwhile. If this fails, the lease lapses.
            let _ = scope
                .migrate_kept(&row.name, lease, row.seal(&state)?)
                .await;
            return Err(cause);
        }
    };
    state.refresh_token = issued.refresh_token.or(state.refresh_token);
    state.access_token = Some(issued.access.text.clone());
    state.asked_for = wanted;
    state.good_until = asked + issued.access.good_for.as_millis() as Millis;
    // The new refresh token is durable before its access token is used.
    row.write(&state).await?;
    Ok(issued.access)
}

impl<'a> Row<'a> {
    fn of(scope: &'a Scope, document: &GrantDocument) -> Result<Self, String> {
        let key = document.derive("key");
        Ok(Self {
            scope,
            name: format!("grant/{:.32}", document.derive("name").to_hex()),
            key: RandomizedNonceKey::new(&AES_256_GCM, key.as_bytes()).map_err(unsealable)?,
        })
    }

    async fn read(&self) -> Result<(Option<Vec<u8>>, State), String> {
        let stored = self.scope.kept(&self.name).await.map_err(store_failed)?;
        let state = stored.clone().and_then(|sealed| self.open(sealed));
        Ok((stored, state.unwrap_or_default()))
    }

    /// Replaces the state that this host leased, even if the tenant's `storage` is full.
    async fn write(&self, state: &State) -> Result<(), String> {
        let (sealed, began) = (self.seal(state)?, Instant::now());
        loop {
            let writing = async {
                let Some(stored) = self.scope.kept(&self.name).await? else {
                    // The deployment has been deleted.
                    return Ok(true);
                };
                self.scope
                    .migrate_kept(&self.name, stored, sealed.clone())
                    .await
            };
            match writing.await {
                Ok(true) => return Ok(()),
                Err(cause) if began.elapsed() > SAVING_TIME => return Err(store_failed(cause)),
                Ok(false) | Err(_) => sleep(10 * POLL).await,
            }
        }
    }

    fn seal(&self, state: &State) -> Result<Vec<u8>, String> {
        let mut bytes = vivarium_protocol::json::to_string(state).into_bytes();
        let nonce = self.key.seal_in_place_append_tag(Aad::empty(), &mut bytes);
        Ok([&nonce.map_err(unsealable)?.as_ref()[..], &bytes].concat())
    }

    fn open(&self, mut sealed: Vec<u8>) -> Option<State> {
        let (nonce, rest) = sealed.split_at_mut_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        serde_json::from_slice(self.key.open_in_place(nonce, Aad::empty(), rest).ok()?).ok()
    }
}

fn unsealable(_: aws_lc_rs::error::Unspecified) -> String {
    "its state cannot be sealed".into()
}

/// The cause may name the host's own files, so only the log has it.
fn store_failed(cause: vivarium_store::Error) -> String {
    tracing::error!("Cannot keep a grant's tokens: {cause}");
    "the store failed; the host's log says why".into()
}
