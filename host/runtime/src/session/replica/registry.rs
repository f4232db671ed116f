//! This host's replicas.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use futures_util::future::try_join_all;
use parking_lot::Mutex;

use vivarium_store::{Moment, Result, SessionKey, Store, StoredSession};

use super::{
    Replica, SessionState,
    sync::{Synchronizer, end},
};
use crate::Session;

/// This many sessions are read at once, which leaves the store's queue room for calls.
const READ_TOGETHER: usize = 64;

pub struct Replicas {
    store: Store,
    by_id: Mutex<HashMap<String, Synchronizer>>,
    /// The newest stamp that it has heard, and until when the store is sure to list all that follow
    /// it.
    heard: Mutex<(i64, Moment)>,
    is_leaving: AtomicBool,
}

/// A session in the store, which this host may adopt.
pub struct Found {
    key: SessionKey,
    session: SessionState,
    version: i64,
}

impl Found {
    pub fn subscriber(&self) -> &str {
        &self.session.subscriber
    }

    /// Brings a session that has just been opened to where the stored one stands. Then
    /// [`Replicas::keep`] it.
    pub fn resume(self, session: &Arc<Session>) {
        let replica = Replica::new(self.key, self.session, self.version, true);
        session.resume(replica.into());
    }
}

impl Replicas {
    pub fn new(store: Store) -> Arc<Self> {
        Arc::new(Self {
            store,
            by_id: Mutex::default(),
            heard: Mutex::default(),
            is_leaving: AtomicBool::new(false),
        })
    }

    pub async fn find(&self, key: SessionKey) -> Result<Option<Found>> {
        let Some(StoredSession { version, state, .. }) = self.store.session(&key).await? else {
            return Ok(None);
        };
        Ok(SessionState::parse(&state).map(|session| Found {
            key,
            session,
            version,
        }))
    }

    /// Stores the session's changes and follows other hosts', until it is closed.
    pub fn keep(self: &Arc<Self>, session: &Arc<Session>) {
        let Some(replica) = session.replica().cloned() else {
            return;
        };
        let (sync, all) = (
            Synchronizer {
                store: self.store.clone(),
                replica,
                session: session.clone(),
            },
            self.clone(),
        );
        self.by_id
            .lock()
            .insert(sync.replica.key.id.clone(), sync.clone());
        tokio::spawn(async move {
            let should_end = sync.run().await;
            {
                let (mut by_id, id) = (all.by_id.lock(), &sync.replica.key.id);
                if by_id
                    .get(id)
                    .is_some_and(|kept| Arc::ptr_eq(&kept.replica, &sync.replica))
                {
                    by_id.remove(id);
                }
            }
            if should_end && !all.is_leaving.load(SeqCst) {
                sync.end_everywhere().await;
            }
        });
    }

    /// Ends a session on every host. Gives false if there was none.
    pub async fn end(&self, key: &SessionKey) -> Result<bool> {
        end(&self.store, key).await
    }

    /// From now on a copy that is closed leaves its session for another host to adopt.
    pub fn leave(&self) {
        self.is_leaving.store(true, SeqCst);
    }

    /// Applies what other hosts have changed. Calls of it must not overlap.
    pub async fn hear(&self) -> Result<()> {
        let ((stamp, listed_until), began) = (*self.heard.lock(), Moment::now());
        let changed = self.store.sessions_since(stamp).await?;
        let syncs: Vec<_> = {
            let by_id = self.by_id.lock();
            if Moment::now() < listed_until {
                let listed = changed.iter().filter_map(|(id, _)| by_id.get(id));
                listed.cloned().collect()
            } else {
                by_id.values().cloned().collect()
            }
        };
        for syncs in syncs.chunks(READ_TOGETHER) {
            try_join_all(syncs.iter().map(Synchronizer::hear)).await?;
        }
        let stamp = changed.last().map_or(stamp, |(_, stamp)| *stamp);
        *self.heard.lock() = (stamp, began.after(StoredSession::END_LISTED / 2));
        Ok(())
    }
}
