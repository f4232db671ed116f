//! Streamable HTTP's sessions, which outlive their connections. An id is no credential: it finds a
//! session only for the identity that opened it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use vivarium_control::Principal;
use vivarium_policy::Name;
use vivarium_quota::Account;
use vivarium_runtime::{Deployment, Session};

use crate::auth::Endpoint;

/// A session ends once it has gone unused for this long.
const MAX_IDLE: Duration = Duration::from_secs(24 * 3600);

/// The sessions of this host, by endpoint and then by id.
#[derive(Clone, Default)]
pub(crate) struct SessionTable(Arc<Mutex<HashMap<Key, HashMap<String, Entry>>>>);

/// Whoever opens a session or asks for one, and where.
#[derive(Clone, Copy)]
pub(crate) struct Holder<'a> {
    pub endpoint: &'a Endpoint,
    pub who: &'a Arc<Principal>,
    /// The one deployment to which the token confines a tenant's endpoint. Such a token must not
    /// find a session that holds others.
    pub scope: Option<&'a Name>,
    pub account: Option<&'a Arc<Account>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    /// A deployment is known by its address in memory, so one that has restarted has no sessions.
    Deployment(usize),
    Tenant(String),
}

impl Key {
    fn of(endpoint: &Endpoint) -> Self {
        match endpoint {
            Endpoint::Deployment(deployment) => Self::of_deployment(deployment),
            Endpoint::Tenant(tenant) => Self::Tenant(tenant.to_string()),
        }
    }

    fn of_deployment(deployment: &Arc<Deployment>) -> Self {
        Self::Deployment(Arc::as_ptr(deployment).addr())
    }
}

struct Entry {
    session: Arc<Session>,
    identity: String,
    account: Option<Arc<Account>>,
    scope: Option<Name>,
    used: Instant,
}

impl SessionTable {
    /// Returns the session that has the id afterwards, which may be one that got there first.
    pub fn insert(&self, holder: Holder<'_>, id: String, session: Arc<Session>) -> Arc<Session> {
        let key = Key::of(holder.endpoint);
        let entry = Entry {
            session: session.clone(),
            identity: holder.who.identity.clone(),
            account: holder.account.cloned(),
            scope: holder.scope.cloned(),
            used: Instant::now(),
        };
        let first = {
            let mut all = self.0.lock();
            let by_id = all.entry(key.clone()).or_default();
            if by_id
                .get(&id)
                .is_some_and(|earlier| earlier.session.is_closed())
            {
                by_id.remove(&id);
            }
            by_id.entry(id.clone()).or_insert(entry).session.clone()
        };
        if Arc::ptr_eq(&first, &session) {
            tokio::spawn(
                self.clone()
                    .remove_at_end(key, id, session, holder.who.clone()),
            );
        } else {
            session.close();
        }
        first
    }

    pub fn get(&self, holder: Holder<'_>, id: &str) -> Option<Arc<Session>> {
        let mut all = self.0.lock();
        let entry = all.get_mut(&Key::of(holder.endpoint))?.get_mut(id)?;
        let is_own = entry.identity == holder.who.identity && entry.scope.as_ref() == holder.scope;
        if !is_own || entry.session.is_closed() {
            return None;
        }
        entry.used = Instant::now();
        Some(entry.session.clone())
    }

    /// Returns whether the holder had such a session.
    pub fn close(&self, holder: Holder<'_>, id: &str) -> bool {
        let Some(session) = self.get(holder, id) else {
            return false;
        };
        session.close();
        self.remove(&Key::of(holder.endpoint), id, &session);
        true
    }

    pub fn close_all(&self) {
        let mut all = self.0.lock();
        for entry in all.drain().flat_map(|(_, by_id)| by_id.into_values()) {
            entry.session.close();
        }
    }

    /// Closes the session on this deployment that has been idle longest, or else a session at the
    /// tenant's endpoint that holds one.
    pub fn evict(&self, deployment: &Arc<Deployment>) -> bool {
        let holds = |entry: &Entry| entry.session.holds(deployment);
        self.evict_from(&Key::of_deployment(deployment), |_| true)
            || self.evict_from(&Key::Tenant(deployment.tenant.to_string()), holds)
    }

    /// Closes the tenant's session that has been idle longest, on any of its endpoints.
    pub fn evict_any(&self, account: &Arc<Account>) -> bool {
        let is_own = |entry: &Entry| {
            entry
                .account
                .as_ref()
                .is_some_and(|own| Arc::ptr_eq(own, account))
        };
        let oldest = self
            .0
            .lock()
            .iter()
            .filter(|(_, by_id)| by_id.values().next().is_some_and(is_own))
            .flat_map(|(key, by_id)| by_id.values().map(move |entry| (key, entry)))
            .filter(|(_, entry)| entry.session.is_idle())
            .min_by_key(|(_, entry)| entry.used)
            .map(|(key, _)| key.clone());
        oldest.is_some_and(|key| self.evict_from(&key, |_| true))
    }

    /// Returns whether the tenant's endpoint can keep one more session. Its deployments' limits do
    /// not bound the sessions that hold none of them.
    pub fn make_room(&self, tenant: &str, most: usize) -> bool {
        let key = Key::Tenant(tenant.into());
        let count = self.0.lock().get(&key).map_or(0, HashMap::len);
        count < most || self.evict_from(&key, |_| true)
    }

    fn evict_from(&self, key: &Key, would_help: impl Fn(&Entry) -> bool) -> bool {
        let mut all = self.0.lock();
        let Some(by_id) = all.get_mut(key) else {
            return false;
        };
        let oldest = by_id
            .iter()
            .filter(|(_, entry)| entry.session.is_idle() && would_help(entry))
            .min_by_key(|(_, entry)| entry.used)
            .map(|(id, _)| id.clone());
        let Some(entry) = oldest.and_then(|id| by_id.remove(&id)) else {
            return false;
        };
        entry.session.close();
        true
    }

    async fn remove_at_end(self, key: Key, id: String, session: Arc<Session>, who: Arc<Principal>) {
        let lapsed = async {
            while !self.has_lapsed(&key, &id) {
                tokio::time::sleep(MAX_IDLE).await;
            }
        };
        // A token's expiry does not end the session: every request is checked, and the next may
        // bring a fresh token.
        tokio::select! {
            () = session.closed() => {}
            () = who.revoked.cancelled() => {}
            () = lapsed => {}
        }
        session.close();
        self.remove(&key, &id, &session);
    }

    fn remove(&self, key: &Key, id: &str, session: &Arc<Session>) {
        let mut all = self.0.lock();
        let Some(by_id) = all.get_mut(key) else {
            return;
        };
        if by_id
            .get(id)
            .is_some_and(|entry| Arc::ptr_eq(&entry.session, session))
        {
            by_id.remove(id);
        }
        if by_id.is_empty() {
            all.remove(key);
        }
    }

    fn has_lapsed(&self, key: &Key, id: &str) -> bool {
        let all = self.0.lock();
        let entry = all.get(key).and_then(|by_id| by_id.get(id));
        entry.is_none_or(|entry| entry.used.elapsed() > MAX_IDLE && entry.session.is_idle())
    }
}
