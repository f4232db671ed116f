//! From the text of a token to whoever holds it.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use vivarium_policy::Name;
use vivarium_protocol::Digest;
use vivarium_store::RecordKey;

use crate::{Control, DeclaredToken, Principal, tokens::Token};

/// Who each token stands for.
#[derive(Default)]
pub(crate) struct Credentials {
    by_hash: HashMap<Digest, Arc<Principal>>,
    stored: HashMap<RecordKey, Digest>,
    declared: Vec<DeclaredToken>,
    anyone: Option<Arc<Principal>>,
}

impl Credentials {
    pub fn only(token: Option<&str>, owner: Principal) -> Self {
        match token {
            Some(token) => Self {
                by_hash: [(Digest::of(token.as_bytes()), owner.into())].into(),
                ..Self::default()
            },
            None => Self {
                anyone: Some(owner.into()),
                ..Self::default()
            },
        }
    }

    fn revoke(&mut self, hash: &Digest) {
        self.by_hash
            .remove(hash)
            .inspect(|principal| principal.revoked.cancel());
    }

    /// Tokens that are declared as before keep their sessions.
    pub fn declare(&mut self, tokens: &[DeclaredToken]) {
        let earlier = std::mem::replace(&mut self.declared, tokens.to_vec());
        earlier
            .iter()
            .filter(|token| !tokens.contains(token))
            .for_each(|token| self.revoke(&token.hash));
        for DeclaredToken {
            tenant,
            name,
            deployment,
            role,
            hash,
        } in tokens
        {
            let principal = || {
                Principal::new(
                    identity(tenant.as_deref(), name),
                    tenant.clone(),
                    deployment.clone(),
                    *role,
                )
            };
            self.by_hash
                .entry(*hash)
                .or_insert_with(|| principal().into());
        }
    }
}

/// A name has no colon, so a tenant's token cannot pass for the operator's.
pub(crate) fn identity(tenant: Option<&str>, name: &str) -> String {
    tenant.map_or_else(|| format!("operator:{name}"), |_| name.into())
}

impl Control {
    pub fn authenticate(&self, token: Option<&str>) -> Option<Arc<Principal>> {
        let credentials = self.credentials.read();
        let held = || credentials.by_hash.get(&Digest::of(token?.as_bytes()));
        credentials
            .anyone
            .as_ref()
            .or_else(held)
            .filter(|principal| principal.is_valid())
            .cloned()
    }

    /// The same, for a token that another host may have made a moment ago.
    pub async fn authenticate_anew(&self, token: Option<&str>) -> Option<Arc<Principal>> {
        let known = self.authenticate(token);
        if known.is_some() || !token?.starts_with("viv_") {
            return known;
        }
        self.hear_latest().await;
        self.authenticate(token)
    }

    /// Whether this host serves without a token.
    pub fn is_open_to_anyone(&self) -> bool {
        self.credentials.read().anyone.is_some()
    }

    pub(crate) fn follow_token(&self, key: &RecordKey) {
        let token = self.registry.read().get::<Token>(&key.tenant, &key.name);
        let token = token
            .inspect_err(|error| tracing::error!("{error}"))
            .unwrap_or_default();
        let mut credentials = self.credentials.write();
        if credentials.stored.get(key) == token.as_ref().map(|token| &token.hash) {
            return;
        }
        if let Some(earlier) = credentials.stored.remove(key) {
            credentials.revoke(&earlier);
        }
        let Some(Token {
            hash,
            role,
            deployment,
            expires,
            ..
        }) = token
        else {
            return;
        };
        let tenant: Option<Name> = key.tenant.parse().ok();
        let expires = expires.map(|at| Timestamp::from_millisecond(at).unwrap_or_default());
        let principal = Principal::new(
            identity(tenant.as_deref(), &key.name),
            tenant,
            deployment,
            role,
        );
        credentials.by_hash.insert(
            hash,
            Principal {
                expires,
                ..principal
            }
            .into(),
        );
        credentials.stored.insert(key.clone(), hash);
    }
}
