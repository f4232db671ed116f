//! From the text of a token to whoever holds it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::RwLock;
use vivarium_protocol::Digest;
use vivarium_runtime::Caller;
use vivarium_store::RecordKey;

use super::{
    oauth::{OAuth, Provider},
    tokens::{self, Token, identity},
};
use crate::{DeclaredToken, Principal, Result, Right, records::Records};

/// Knows who each token stands for, and which OAuth provider vouches for others.
pub struct Credentials {
    records: Arc<Records>,
    tokens: RwLock<TokenTable>,
    provider: RwLock<Option<Arc<Provider>>>,
}

#[derive(Default)]
struct TokenTable {
    by_hash: HashMap<Digest, Arc<Principal>>,
    /// The hash of each stored token, by its record.
    stored: HashMap<RecordKey, Digest>,
    declared: Vec<DeclaredToken>,
    /// Who every request is from, on a host that asks for no token.
    anyone: Option<Arc<Principal>>,
}

impl TokenTable {
    fn revoke(&mut self, hash: &Digest) {
        if let Some(principal) = self.by_hash.remove(hash) {
            principal.revoked.cancel();
        }
    }
}

impl Credentials {
    pub(crate) fn new(records: &Arc<Records>) -> Arc<Self> {
        Arc::new(Self {
            records: records.clone(),
            tokens: RwLock::default(),
            provider: RwLock::default(),
        })
    }

    /// The holder of a token that this host knows already.
    pub fn authenticate(&self, token: Option<&str>) -> Option<Arc<Principal>> {
        let tokens = self.tokens.read();
        let principal = match &tokens.anyone {
            Some(anyone) => anyone,
            None => tokens.by_hash.get(&Digest::of(token?.as_bytes()))?,
        };
        principal.is_valid().then(|| principal.clone())
    }

    /// The holder of a token, even one that another host has made a moment ago.
    pub async fn authenticate_latest(&self, token: Option<&str>) -> Option<Arc<Principal>> {
        let known = self.authenticate(token);
        if known.is_some() || !token?.starts_with(tokens::PREFIX) {
            return known;
        }
        self.records.wait_for_latest().await;
        self.authenticate(token)
    }

    /// The hash of the token with which a caller opens a deployment.
    pub(super) fn hash_of(&self, caller: &Caller<'_>) -> Option<Digest> {
        let tokens = self.tokens.read();
        let record = tokens::record_of(caller.tenant, caller.identity);
        let declared = tokens.declared.iter().map(|token| &token.hash);
        // A host of one deployment has one token, which is neither stored nor declared.
        let sole = tokens.by_hash.keys().take(1);
        let mut candidates = tokens
            .stored
            .get(&record)
            .into_iter()
            .chain(declared)
            .chain(sole);
        let opens = |who: &Arc<Principal>| {
            who.identity == caller.identity
                && who.may(Right::Call, Some(caller.tenant), Some(caller.deployment))
        };
        let is_its = |hash: &&Digest| tokens.by_hash.get(*hash).is_some_and(opens);
        candidates.find(is_its).copied()
    }

    pub(super) fn holder_of(&self, hash: &Digest) -> Option<Arc<Principal>> {
        self.tokens.read().by_hash.get(hash).cloned()
    }

    /// Whether this host serves without a token.
    pub fn is_open_to_anyone(&self) -> bool {
        self.tokens.read().anyone.is_some()
    }

    pub fn provider(&self) -> Option<Arc<Provider>> {
        self.provider.read().clone()
    }

    /// Admits the holder of `token` as `owner`, or with no token anyone.
    pub(crate) fn admit_only(&self, token: Option<&str>, owner: Principal) {
        let mut tokens = self.tokens.write();
        if let Some(token) = token {
            tokens
                .by_hash
                .insert(Digest::of(token.as_bytes()), owner.into());
        } else {
            tokens.anyone = Some(owner.into());
        }
    }

    /// Replaces the declared tokens. Those that are declared as before keep their sessions.
    pub(crate) fn declare_tokens(&self, declared: &[DeclaredToken]) {
        let mut tokens = self.tokens.write();
        for earlier in std::mem::replace(&mut tokens.declared, declared.to_vec()) {
            if !declared.contains(&earlier) {
                tokens.revoke(&earlier.hash);
            }
        }
        for token in declared {
            tokens.by_hash.entry(token.hash).or_insert_with(|| {
                let identity = identity(token.tenant.as_deref(), &token.name);
                Arc::new(Principal::new(
                    identity,
                    token.tenant.clone(),
                    token.deployment.clone(),
                    token.role,
                ))
            });
        }
    }

    /// Replaces the provider. Any change ends the sessions that the earlier settings admitted.
    pub(crate) fn declare_oauth(&self, settings: Option<&OAuth>) -> Result<()> {
        if self.provider().as_ref().map(|provider| &provider.settings) == settings {
            return Ok(());
        }
        let provider = settings.cloned().map(Provider::new).transpose()?;
        let earlier = std::mem::replace(&mut *self.provider.write(), provider);
        if let Some(earlier) = earlier {
            earlier.withdraw();
        }
        Ok(())
    }

    /// Takes up a change to the record of a stored token.
    pub(crate) fn follow(&self, key: &RecordKey) {
        let token = self.records.read().get::<Token>(&key.tenant, &key.name);
        let token = token.unwrap_or_else(|error| {
            tracing::error!("{error}");
            None
        });
        let mut tokens = self.tokens.write();
        if tokens.stored.get(key) == token.as_ref().map(|token| &token.hash) {
            return;
        }
        if let Some(earlier) = tokens.stored.remove(key) {
            tokens.revoke(&earlier);
        }
        if let Some(token) = token {
            tokens.stored.insert(key.clone(), token.hash);
            tokens
                .by_hash
                .insert(token.hash, token.principal(key).into());
        }
    }
}
