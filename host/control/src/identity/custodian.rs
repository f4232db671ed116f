//! What a deployment's webhook subscriptions need of the control plane: whether their clients'
//! tokens still hold, and a key for their secrets.

use std::{
    future::pending,
    sync::{Arc, Weak},
};

use futures_util::{FutureExt as _, future::BoxFuture};
use vivarium_runtime::{Caller, Credential, Custodian};

use super::oauth::IDENTITY_PREFIX;
use crate::{Control, Right};

/// It holds the control plane weakly, since that holds the runtime which holds this.
pub struct TokenCustodian(Weak<Control>);

impl TokenCustodian {
    pub fn new(control: &Arc<Control>) -> Self {
        Self(Arc::downgrade(control))
    }
}

impl Custodian for TokenCustodian {
    fn credential(&self, caller: &Caller<'_>) -> Option<Credential> {
        let credentials = &self.0.upgrade()?.credentials;
        if caller.identity.starts_with(IDENTITY_PREFIX) {
            return credentials.provider().map(|_| Credential::Provider);
        }
        credentials.hash_of(caller).map(Credential::Token)
    }

    fn can_watch(&self, _: Credential) -> bool {
        true
    }

    fn watch<'a>(
        &'a self,
        caller: &'a Caller<'a>,
        credential: Credential,
    ) -> BoxFuture<'a, Option<BoxFuture<'static, ()>>> {
        Box::pin(async move {
            // A host that is stopping, or asks for no token, cannot tell that one has ended.
            let control = self.0.upgrade();
            let Some(control) = control.filter(|it| !it.credentials.is_open_to_anyone()) else {
                return Some(pending().boxed());
            };
            let hash = match credential {
                Credential::Token(hash) => hash,
                Credential::Provider => return Some(control.credentials.provider()?.ended()),
                Credential::Process => return (!control.is_managed()).then(|| pending().boxed()),
            };
            if control.credentials.holder_of(&hash).is_none() {
                // Another host may have just made the token.
                control.read_latest().await;
            }
            let who = control.credentials.holder_of(&hash)?;
            let may_call = who.may(Right::Call, Some(caller.tenant), Some(caller.deployment));
            may_call.then(|| async move { who.ended().await }.boxed())
        })
    }

    /// A host of one deployment has no key, and keeps a secret as it keeps its own token.
    fn seal<'a>(
        &'a self,
        caller: &'a Caller<'a>,
        purpose: &'a str,
        secret: &'a str,
    ) -> BoxFuture<'a, Option<String>> {
        Box::pin(async move {
            let control = self.0.upgrade()?;
            if !control.is_managed() {
                return Some(secret.into());
            }
            let sealed = control.keys.seal_for(caller, purpose, secret).await;
            sealed.inspect_err(|error| tracing::error!("{error}")).ok()
        })
    }

    fn open<'a>(
        &'a self,
        caller: &'a Caller<'a>,
        purpose: &'a str,
        sealed: &'a str,
    ) -> BoxFuture<'a, Option<String>> {
        Box::pin(async move {
            let control = self.0.upgrade()?;
            if !control.is_managed() {
                return Some(sealed.into());
            }
            if let Some(secret) = control.keys.open_for(caller, purpose, sealed) {
                return Some(secret);
            }
            // Another host may have just made the tenant's key.
            control.read_latest().await;
            control.keys.open_for(caller, purpose, sealed)
        })
    }
}
