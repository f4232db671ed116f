//! One host's copy of an HTTP session that any host may adopt.
//!
//! What the agent settles is written to the store before it is answered, and a call writes and
//! reads nothing. Other copies hear of a change within
//! [`Freshness::LIFE`](vivarium_store::Freshness::LIFE), or their hosts are stale. A grant is never
//! merged: one that is taken elsewhere ends this copy, and the next request adopts the session
//! anew.

mod keeper;
mod registry;
mod resume;
mod standing;

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
pub use registry::{Found, Replicas};
pub(super) use standing::Grants;
use standing::{Change, MAX_BYTES, Standing};
use tokio::sync::{Notify, watch};
use vivarium_policy::Grant;
use vivarium_protocol::Message;
use vivarium_store::{SessionKey, random_id};

const PATIENCE: Duration = Duration::from_secs(15);

pub struct Replica {
    key: SessionKey,
    name: String,
    /// The number of grants that the session had had when this host adopted it. None on the host
    /// that opened it.
    adopted_at: Option<u64>,
    state: Mutex<State>,
    noted: Notify,
    saved: watch::Sender<Saved>,
    is_holder: watch::Sender<bool>,
    was_used: AtomicBool,
}

struct State {
    /// The store's, with `pending` applied.
    standing: Standing,
    version: i64,
    pending: Vec<Change>,
    /// Counts all the changes that were ever pending.
    noted: usize,
}

#[derive(Clone, Copy, Default)]
struct Saved {
    count: usize,
    /// Why there will be no more.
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
    fn new(key: SessionKey, mut standing: Standing, version: i64, is_adopted: bool) -> Self {
        let name = random_id();
        standing.apply(&Change::Hold, &name);
        Self {
            key,
            name,
            adopted_at: is_adopted.then_some(standing.grant_count),
            state: Mutex::new(State {
                standing,
                version,
                pending: vec![Change::Hold],
                noted: 1,
            }),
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

    /// Notes what a message settles. True means that its answer must wait until that is
    /// [saved](Self::saved).
    pub fn note(&self, message: &Message<'_>) -> bool {
        match message {
            Message::Notification { method, .. } => method == "featureSets/update",
            Message::Request { method, params, .. } => {
                Change::asked_by(method, *params).is_some_and(|change| self.add(change))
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
        self.add(Change::Hold);
    }

    /// Resolves when another copy speaks first.
    pub async fn displaced(&self) {
        self.is_holder
            .subscribe()
            .wait_for(|is_holder| !is_holder)
            .await
            .ok();
    }

    pub(super) fn is_holder(&self) -> bool {
        *self.is_holder.borrow()
    }

    pub(super) fn is_adopted(&self) -> bool {
        self.adopted_at.is_some()
    }

    /// Runs `work` whenever this is the copy that speaks first.
    pub(super) async fn while_holder<F: Future>(&self, work: impl Fn() -> F) {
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

    /// Call it under the lock that guards those grants, so that the latest is the last.
    pub(super) fn note_grants(&self, grants: Grants) {
        self.add(Change::Grant(grants));
    }

    pub(super) fn share_of(&self, scope: i64) -> Option<Grant> {
        self.state
            .lock()
            .standing
            .grants
            .shares
            .get(&scope)
            .cloned()
    }

    fn add(&self, change: Change) -> bool {
        let state = &mut *self.state.lock();
        if state.standing.has(&change, &self.name) || self.saved.borrow().end.is_some() {
            return false;
        }
        state.standing.apply(&change, &self.name);
        state.pending.push(change);
        state.noted += 1;
        self.follow_holder(state);
        self.noted.notify_one();
        true
    }

    fn follow_holder(&self, state: &State) {
        let is_holder = state.standing.holder == self.name && self.saved.borrow().end.is_none();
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
