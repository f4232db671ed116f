//! Keeps a replica and the store in step, for as long as its session is open.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use vivarium_store::{Error, Freshness, SessionKey, Store, StoredSession};

use super::{Replica, SessionState, Unsaved, Update};
use crate::Session;

/// How often a session that is in use has its expiry put off.
const RENEWAL: Duration = Duration::from_secs(3600);
/// A copy that has lain unused for this many renewals goes, and so none outlasts its session in the
/// store.
const MOST_IDLE: u64 = StoredSession::LIFE.as_secs() / RENEWAL.as_secs() - 1;
const RETRY: Duration = Duration::from_millis(250);
/// After this many tries an ended session is left to expire.
const MOST_ENDINGS: u32 = 240;

#[derive(Clone)]
pub(super) struct Synchronizer {
    pub store: Store,
    pub replica: Arc<Replica>,
    pub session: Arc<Session>,
}

/// Returns whether there was such a session, once no host can serve it any more.
pub(super) async fn end(store: &Store, key: &SessionKey) -> vivarium_store::Result<bool> {
    let ended = store.end_session(key).await?;
    if ended.as_ref().is_some_and(|ended| ended.is_adopted) {
        outwait_other_hosts().await;
    }
    Ok(ended.is_some())
}

/// Waits until no other host can act on what it read before, with a margin for clocks that run at
/// different rates.
async fn outwait_other_hosts() {
    tokio::time::sleep(Freshness::LIFE + Freshness::LIFE / 50).await;
}

impl Synchronizer {
    /// Returns whether the session should end everywhere: the copy that spoke first was closed, or
    /// a grant was lost.
    pub async fn run(&self) -> bool {
        let Self {
            replica, session, ..
        } = self;
        let keeping = async {
            let mut idle = 0;
            while idle < MOST_IDLE {
                match self.save().await {
                    Ok(true) => {}
                    // A large session has no place in the store of a tenant that is over its quota.
                    Ok(false) | Err(Error::Limit(_)) => break,
                    Err(_) => {
                        tokio::time::sleep(RETRY).await;
                        continue;
                    }
                }
                let is_noted = tokio::time::timeout(RENEWAL, replica.noted.notified())
                    .await
                    .is_ok();
                let is_used =
                    is_noted || replica.was_used.swap(false, Relaxed) || !session.is_idle();
                idle = if is_used { 0 } else { idle + 1 };
                if is_used && !is_noted {
                    replica.add(Update::Use);
                }
            }
            self.withdraw();
        };
        tokio::select! {
            biased;
            () = session.closed() => {}
            () = keeping => {}
        }
        let should_end =
            replica.is_holder() || replica.state.lock().pending.iter().any(Update::is_grant);
        replica.stop_saving();
        should_end
    }

    pub async fn end_everywhere(&self) {
        for _ in 0..MOST_ENDINGS {
            if matches!(
                self.store.end_session(&self.replica.key).await,
                Ok(_) | Err(Error::Closed)
            ) {
                return;
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Gives false if this copy cannot go on.
    async fn save(&self) -> vivarium_store::Result<bool> {
        let Self { store, replica, .. } = self;
        let (changes, noted) = {
            let state = replica.state.lock();
            (state.pending.clone(), state.noted)
        };
        if changes.is_empty() {
            return Ok(true);
        }
        let (count, has_grant, is_first) = (
            changes.len(),
            changes.iter().any(Update::is_grant),
            noted == changes.len(),
        );
        let stored = if is_first && !replica.is_adopted() {
            let Some(state) = replica.state.lock().session.text() else {
                return Ok(false);
            };
            store.create_session(&replica.key, state.clone()).await?;
            Some(StoredSession {
                version: 0,
                is_adopted: false,
                state,
            })
        } else {
            let own = replica.clone();
            let change = move |stored: &str| {
                let mut settled =
                    SessionState::parse(stored).filter(|stored| own.has_grant_of(stored))?;
                for change in &changes {
                    settled.apply(change, &own.name);
                }
                settled.text()
            };
            store
                .change_session(&replica.key, replica.is_adopted(), change)
                .await?
        };
        let Some(stored) = stored else {
            return Ok(false);
        };
        self.follow(&stored, count);
        if has_grant && stored.is_adopted {
            outwait_other_hosts().await;
        }
        replica.saved.send_modify(|saved| saved.count = noted);
        Ok(true)
    }

    /// Reads what another host has done to the session. If that ends this copy, its calls are
    /// stopped on return.
    pub async fn hear(&self) -> vivarium_store::Result<()> {
        let is_stored = self.replica.is_adopted() || self.replica.saved.borrow().count > 0;
        match self.store.session(&self.replica.key).await? {
            Some(stored) => self.follow(&stored, 0),
            None if is_stored => self.withdraw(),
            None => {}
        }
        Ok(())
    }

    /// Takes up the stored state, which holds the first `saved` of the pending changes.
    fn follow(&self, stored: &StoredSession, saved: usize) {
        let replica = &self.replica;
        let Some(mut settled) =
            SessionState::parse(&stored.state).filter(|stored| replica.has_grant_of(stored))
        else {
            return self.withdraw();
        };
        let before = {
            let state = &mut *replica.state.lock();
            state.pending.drain(..saved);
            let before = (stored.version > state.version).then(|| {
                for change in &state.pending {
                    settled.apply(change, &replica.name);
                }
                state.version = stored.version;
                std::mem::replace(&mut state.session, settled)
            });
            replica.follow_holder(state);
            before
        };
        if let Some(before) = before {
            self.session.catch_up(replica, &before, false);
        }
    }

    /// Ends this copy alone.
    pub fn withdraw(&self) {
        self.replica.stop_saving();
        self.session.withdraw();
    }
}

impl Replica {
    fn stop_saving(&self) {
        let state = self.state.lock();
        let why = if state.session.text().is_some() {
            Unsaved::Superseded
        } else {
            Unsaved::TooLarge
        };
        self.saved
            .send_modify(|saved| saved.end = saved.end.or(Some(why)));
        self.follow_holder(&state);
    }

    /// Whether the stored grant is one that this copy took itself, or the one that it began with.
    fn has_grant_of(&self, stored: &SessionState) -> bool {
        stored.granter == self.name || stored.grant_count == self.adopted_at.unwrap_or(0)
    }
}
