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
use serde_json::Value;
use vivarium_store::{Moment, Result, SessionKey, Store, StoredSession};

use super::{
    Replica, Standing,
    keeper::{Keeper, end},
};
use crate::Conversation;

/// Sessions that are read at once, which leaves the store's queue room for calls.
const READ_TOGETHER: usize = 64;

pub struct Replicas {
    store: Store,
    by_id: Mutex<HashMap<String, Keeper>>,
    /// The newest stamp that it has heard, and until when the store is sure to list all that follow
    /// it.
    heard: Mutex<(i64, Moment)>,
    is_leaving: AtomicBool,
}

/// A session in the store, which this host may adopt.
pub struct Found {
    key: SessionKey,
    standing: Standing,
    version: i64,
}

impl Found {
    pub fn subscriber(&self) -> &str {
        &self.standing.subscriber
    }

    /// Brings a conversation that has just been opened to where the session stands. Then
    /// [`Replicas::keep`] it.
    pub fn resume(self, conversation: &Conversation) {
        let replica = Arc::new(Replica::new(self.key, self.standing, self.version, true));
        conversation.set_replica(replica.clone());
        conversation.resume(&replica);
    }
}

impl Conversation {
    /// Lets other hosts adopt it, if they can. Call it before `initialize`, and then
    /// [`Replicas::keep`] it.
    pub fn replicate(&self, key: SessionKey, subscriber: String, hello: Value) {
        let standing = Standing {
            subscriber,
            hello,
            ..Standing::default()
        };
        let replica = Replica::new(key, standing, 0, false);
        if self.can_move() && replica.state.lock().standing.text().is_some() {
            self.set_replica(replica.into());
        }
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
        Ok(Standing::parse(&state).map(|standing| Found {
            key,
            standing,
            version,
        }))
    }

    /// Stores the conversation's changes and follows other hosts', until it is closed.
    pub fn keep(self: &Arc<Self>, conversation: &Conversation) {
        let Some(replica) = conversation.replica().cloned() else {
            return;
        };
        let (keeper, all) = (
            Keeper {
                store: self.store.clone(),
                replica,
                conversation: conversation.clone(),
            },
            self.clone(),
        );
        self.by_id
            .lock()
            .insert(keeper.replica.key.id.clone(), keeper.clone());
        tokio::spawn(async move {
            let should_end = keeper.run().await;
            {
                let (mut by_id, id) = (all.by_id.lock(), &keeper.replica.key.id);
                if by_id
                    .get(id)
                    .is_some_and(|kept| Arc::ptr_eq(&kept.replica, &keeper.replica))
                {
                    by_id.remove(id);
                }
            }
            if should_end && !all.is_leaving.load(SeqCst) {
                keeper.end_everywhere().await;
            }
        });
    }

    /// Ends a session on every host. False if there was none.
    pub async fn end(&self, key: &SessionKey) -> Result<bool> {
        end(&self.store, key).await
    }

    /// From now on a copy that is closed leaves its session for another host to adopt.
    pub fn leave(&self) {
        self.is_leaving.store(true, SeqCst);
    }

    /// Applies what other hosts have changed. One caller at a time.
    pub async fn hear(&self) -> Result<()> {
        let ((stamp, listed_until), began) = (*self.heard.lock(), Moment::now());
        let changed = self.store.sessions_since(stamp).await?;
        let keepers: Vec<_> = {
            let by_id = self.by_id.lock();
            match Moment::now() < listed_until {
                true => changed
                    .iter()
                    .filter_map(|(id, _)| by_id.get(id))
                    .cloned()
                    .collect(),
                false => by_id.values().cloned().collect(),
            }
        };
        for keepers in keepers.chunks(READ_TOGETHER) {
            try_join_all(keepers.iter().map(Keeper::hear)).await?;
        }
        let stamp = changed.last().map_or(stamp, |(_, stamp)| *stamp);
        *self.heard.lock() = (stamp, began.after(StoredSession::END_LISTED / 2));
        Ok(())
    }
}
