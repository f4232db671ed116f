//! Streamable HTTP's sessions, which outlive their connections. An id is no credential: it finds a
//! session only for the identity that opened it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use vivarium_policy::Name;
use vivarium_runtime::{Account, Conversation, Deployment};

use crate::auth::{Admitted, Endpoint};

const IDLE: Duration = Duration::from_secs(24 * 3600);

/// By endpoint, and then by id.
#[derive(Default)]
pub(crate) struct Sessions(Mutex<HashMap<Key, HashMap<String, Kept>>>);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    /// Its address in memory, so that one which has restarted has no sessions.
    Deployment(usize),
    Tenant(String),
}

struct Kept {
    session: Conversation,
    identity: String,
    account: Option<Arc<Account>>,
    /// A token for one deployment must not find a session that holds others.
    scope: Option<Name>,
    used: Instant,
}

impl Sessions {
    pub fn close_all(&self) {
        self.0
            .lock()
            .drain()
            .flat_map(|(_, kept)| kept)
            .for_each(|(_, kept)| kept.session.close());
    }

    /// Closes the session on this deployment that has been idle longest, or else an aggregate that
    /// holds one.
    pub fn evict(&self, deployment: &Arc<Deployment>) -> bool {
        let holds =
            |kept: &Kept| matches!(&kept.session, Conversation::Many(all) if all.holds(deployment));
        self.evict_from(&Key::Deployment(Arc::as_ptr(deployment).addr()), |_| true)
            || self.evict_from(&Key::Tenant(deployment.tenant.to_string()), holds)
    }

    /// Closes the tenant's session that has been idle longest, on any of its endpoints.
    pub fn evict_any(&self, account: &Arc<Account>) -> bool {
        let is_own = |kept: &Kept| {
            kept.account
                .as_ref()
                .is_some_and(|own| Arc::ptr_eq(own, account))
        };
        let oldest = {
            let all = self.0.lock();
            let own = all
                .iter()
                .filter(|(_, kept)| kept.values().next().is_some_and(is_own));
            let own = own.flat_map(|(key, kept)| kept.values().map(move |kept| (key, kept)));
            own.filter(|(_, kept)| kept.session.is_idle())
                .min_by_key(|(_, kept)| kept.used)
                .map(|(key, _)| key.clone())
        };
        oldest.is_some_and(|key| self.evict_from(&key, |_| true))
    }

    /// Whether the tenant's endpoint can keep one more. Its deployments' limits do not bound those
    /// that hold none.
    pub fn make_room(&self, tenant: &str, most: usize) -> bool {
        let key = Key::Tenant(tenant.into());
        let count = self.0.lock().get(&key).map_or(0, HashMap::len);
        count < most || self.evict_from(&key, |_| true)
    }

    fn evict_from(&self, key: &Key, would_help: impl Fn(&Kept) -> bool) -> bool {
        let mut all = self.0.lock();
        let Some(kept) = all.get_mut(key) else {
            return false;
        };
        let idle = kept
            .iter()
            .filter(|(_, kept)| kept.session.is_idle() && would_help(kept));
        let oldest = idle
            .min_by_key(|(_, kept)| kept.used)
            .map(|(id, _)| id.clone());
        oldest
            .and_then(|id| kept.remove(&id))
            .inspect(|kept| kept.session.close())
            .is_some()
    }

    fn forget(&self, key: &Key, id: &str, session: &Conversation) {
        let mut all = self.0.lock();
        let Some(kept) = all.get_mut(key) else { return };
        if kept
            .get(id)
            .is_some_and(|kept| kept.session.is_same(session))
        {
            kept.remove(id);
        }
        if kept.is_empty() {
            all.remove(key);
        }
    }

    fn has_lapsed(&self, key: &Key, id: &str) -> bool {
        let all = self.0.lock();
        let kept = all.get(key).and_then(|kept| kept.get(id));
        kept.is_none_or(|kept| kept.used.elapsed() > IDLE && kept.session.is_idle())
    }
}

impl Admitted {
    fn key(&self) -> Key {
        match &self.endpoint {
            Endpoint::Deployment(deployment) => Key::Deployment(Arc::as_ptr(deployment).addr()),
            Endpoint::Tenant(tenant) => Key::Tenant(tenant.to_string()),
        }
    }

    /// Returns the session that is there afterwards, which may be one that got there first.
    pub fn keep_as(&self, id: String, session: Conversation) -> Conversation {
        let (identity, scope) = (self.who.identity.clone(), self.scope().cloned());
        let kept = Kept {
            session: session.clone(),
            identity,
            account: self.account.clone(),
            scope,
            used: Instant::now(),
        };
        let (key, who, shared) = (self.key(), self.who.clone(), self.shared.clone());
        let first = {
            let mut all = shared.sessions.0.lock();
            let by_id = all.entry(key.clone()).or_default();
            if by_id
                .get(&id)
                .is_some_and(|earlier| earlier.session.is_closed())
            {
                by_id.remove(&id);
            }
            by_id.entry(id.clone()).or_insert(kept).session.clone()
        };
        if !first.is_same(&session) {
            session.close();
            return first;
        }
        tokio::spawn(async move {
            let lapsed = async {
                while !shared.sessions.has_lapsed(&key, &id) {
                    tokio::time::sleep(IDLE).await;
                }
            };
            // Expiry does not end it: every request is checked, and the next may bring a fresh
            // token.
            tokio::select! {
                () = session.closed() => {}
                () = who.revoked.cancelled() => {}
                () = lapsed => {}
            }
            session.close();
            shared.sessions.forget(&key, &id, &session);
        });
        first
    }

    pub fn session(&self, id: &str) -> Option<Conversation> {
        let mut all = self.shared.sessions.0.lock();
        let kept = all
            .get_mut(&self.key())?
            .get_mut(id)
            .filter(|kept| !kept.session.is_closed())?;
        (kept.identity == self.who.identity && kept.scope.as_ref() == self.scope()).then_some(())?;
        kept.used = Instant::now();
        Some(kept.session.clone())
    }

    pub fn close_session(&self, id: &str) -> bool {
        let Some(session) = self.session(id) else {
            return false;
        };
        session.close();
        self.shared.sessions.forget(&self.key(), id, &session);
        true
    }
}
