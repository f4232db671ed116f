//! One host's copy of an HTTP session that any host may adopt.
//!
//! What the agent settles is written to the store before it is answered, and a call writes and
//! reads nothing. Other copies hear of a change within
//! [`Freshness::LIFE`](vivarium_store::Freshness::LIFE), or their hosts are stale. A grant is never
//! merged: one that is taken elsewhere ends this copy, and the next request adopts the session
//! anew.

mod registry;
mod resume;
mod state;
mod sync;

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
pub use registry::{Found, Replicas};
pub(crate) use state::Grants;
use state::{MAX_BYTES, SessionState, Update};
use tokio::sync::{Notify, watch};
use vivarium_policy::Grant;
use vivarium_protocol::{Message, Method};
use vivarium_store::{SessionKey, random_id};

const PATIENCE: Duration = Duration::from_secs(15);

pub struct Replica {
    key: SessionKey,
    name: String,
    /// The number of grants that the session had had when this host adopted it. The host that
    /// opened the session has none.
    adopted_at: Option<u64>,
    state: Mutex<State>,
    granting: Mutex<()>,
    noted: Notify,
    saved: watch::Sender<Saved>,
    is_holder: watch::Sender<bool>,
    was_used: AtomicBool,
}

struct State {
    /// The stored state, with `pending` applied.
    session: SessionState,
    version: i64,
    pending: Vec<Update>,
    /// Counts all the changes that were ever pending.
    noted: usize,
}

#[derive(Clone, Copy, Default)]
struct Saved {
    count: usize,
    /// The reason why nothing more will be saved.
    end: Option<Unsaved>,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Unsaved {
    #[error("The session was changed or ended on another host meanwhile; try again")]
    Superseded,
    #[error("A session's capabilities, grant and subscriptions may take {} KiB in all", MAX_BYTES >> 10)]
    TooLarge,
    #[error("The database did not take the change to the session in time; try again")]
    Late,
}

impl Replica {
    /// Its first change creates the session in the store, or claims it.
    fn new(key: SessionKey, mut session: SessionState, version: i64, is_adopted: bool) -> Self {
        let name = random_id();
        session.apply(&Update::Hold, &name);
        Self {
            key,
            name,
            adopted_at: is_adopted.then_some(session.grant_count),
            state: Mutex::new(State {
                session,
                version,
                pending: vec![Update::Hold],
                noted: 1,
            }),
            granting: Mutex::default(),
            noted: Notify::new(),
            saved: watch::Sender::default(),
            is_holder: watch::Sender::new(false),
            was_used: AtomicBool::new(false),
        }
    }

    /// Resolves once the store knows of this copy, so that no grant can be taken elsewhere behind
    /// its back.
    pub async fn ready(&self) -> Result<(), Unsaved> {
        self.was_used.store(true, Relaxed);
        if self.saved.borrow().count > 0 {
            Ok(())
        } else {
            Box::pin(self.reach(1)).await
        }
    }

    /// Notes what a message settles. Gives true if its answer must wait until that is
    /// [saved](Self::saved).
    pub fn note(&self, message: &Message<'_>) -> bool {
        match message {
            Message::Notification { method, .. } => {
                Method::parse(method) == Some(Method::UpdateGrant)
            }
            Message::Request { method, params, .. } => {
                let update = Method::parse(method).and_then(|it| Update::asked_by(it, *params));
                update.is_some_and(|update| self.add(update))
            }
            Message::Response { .. } => {
                self.hold();
                false
            }
        }
    }

    /// Resolves once every change so far is stored, and no other host can act on an earlier grant.
    pub async fn saved(&self) -> Result<(), Unsaved> {
        let noted = self.state.lock().noted;
        self.reach(noted).await
    }

    /// Makes this the copy that speaks first.
    pub fn hold(&self) {
        self.add(Update::Hold);
    }

    /// Resolves when another copy speaks first.
    pub async fn displaced(&self) {
        let _ = self.is_holder.subscribe().wait_for(|is| !is).await;
    }

    pub(super) fn is_holder(&self) -> bool {
        *self.is_holder.borrow()
    }

    pub(super) fn is_adopted(&self) -> bool {
        self.adopted_at.is_some()
    }

    /// Runs `work` whenever this is the copy that speaks first.
    pub(crate) async fn while_holder<F: Future>(&self, work: impl Fn() -> F) {
        while self
            .is_holder
            .subscribe()
            .wait_for(|is_holder| *is_holder)
            .await
            .is_ok()
        {
            tokio::select! {
                _ = work() => return,
                () = self.displaced() => {}
            }
        }
    }

    /// Has the grants stored for other hosts. They are read under a lock, so that the latest to be
    /// read is the last to be stored.
    pub(crate) fn note_grants(&self, read: impl FnOnce() -> Grants) {
        let _in_order = self.granting.lock();
        self.add(Update::Grant(read()));
    }

    pub(crate) fn share_of(&self, scope: i64) -> Option<Grant> {
        self.state.lock().session.grants.shares.get(&scope).cloned()
    }

    fn add(&self, change: Update) -> bool {
        let state = &mut *self.state.lock();
        if state.session.has(&change, &self.name) || self.saved.borrow().end.is_some() {
            return false;
        }
        state.session.apply(&change, &self.name);
        state.pending.push(change);
        state.noted += 1;
        self.follow_holder(state);
        self.noted.notify_one();
        true
    }

    fn follow_holder(&self, state: &State) {
        let is_holder = state.session.holder == self.name && self.saved.borrow().end.is_none();
        self.is_holder
            .send_if_modified(|was| std::mem::replace(was, is_holder) != is_holder);
    }

    async fn reach(&self, count: usize) -> Result<(), Unsaved> {
        let mut saved = self.saved.subscribe();
        let waiting = saved.wait_for(|saved| saved.count >= count || saved.end.is_some());
        let saved = *tokio::time::timeout(PATIENCE, waiting)
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or(Unsaved::Late)?;
        // Changes are no longer counted once it has ended.
        saved.end.map_or(Ok(()), Err)
    }
}
