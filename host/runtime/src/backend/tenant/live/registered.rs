//! The channels that the agent has been told of, and withdrawing those that have lost their
//! deployment.
//!
//! At a deployment's own endpoint its channels go with the connection, or with the grant of
//! `channels.register`. Here both of those outlast any one deployment.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde_json::json;
use vivarium_protocol::{Method, mcpl::Capability};
use vivarium_quota::Held;

use crate::{
    backend::tenant::children::Children,
    session::{Agent, Binding},
};

/// About what an entry takes besides its id.
const ENTRY_OVERHEAD: usize = 64;

pub(in crate::backend::tenant) struct RegisteredChannels {
    agent: Arc<Agent>,
    state: Mutex<State>,
}

struct State {
    /// The channels by their ids at this endpoint, each with the session that last named it.
    owners: BTreeMap<String, Weak<Binding>>,
    bytes: usize,
    /// Counts `owners` towards the tenant's `memory`.
    memory: Held,
}

/// One child's way to the [`RegisteredChannels`].
pub(in crate::backend::tenant) struct OwnChannels {
    all: Arc<RegisteredChannels>,
    owner: Weak<Binding>,
}

impl OwnChannels {
    pub fn new(all: &Arc<RegisteredChannels>, owner: &Arc<Binding>) -> Self {
        Self {
            all: all.clone(),
            owner: Arc::downgrade(owner),
        }
    }

    /// Notes what the agent is about to be told, and says whether it knew of any channel before.
    /// A channel that the tenant has no memory to note still works, but is never withdrawn.
    pub(super) fn note(&self, present: Vec<String>, removed: &[String]) -> bool {
        let state = &mut *self.all.state.lock();
        let had_channels = !state.owners.is_empty();
        state.forget(removed);
        for id in present {
            let bytes = state.bytes + id.len() + ENTRY_OVERHEAD;
            if let Some(owner) = state.owners.get_mut(&id) {
                *owner = self.owner.clone();
            } else if state.memory.try_cover(bytes) {
                state.owners.insert(id, self.owner.clone());
                state.bytes = bytes;
            }
        }
        had_channels
    }
}

impl RegisteredChannels {
    pub fn new(agent: &Arc<Agent>) -> Arc<Self> {
        Arc::new(Self {
            agent: agent.clone(),
            state: Mutex::new(State {
                owners: BTreeMap::new(),
                bytes: 0,
                memory: agent.account.hold(),
            }),
        })
    }

    /// Withdraws channels for as long as it is polled.
    pub(super) async fn keep_current(&self, children: &Children) {
        let mut changes = children.changes();
        while changes.changed().await.is_ok() {
            if !self.state.lock().orphans().is_empty() {
                self.withdraw(children).await;
            }
        }
    }

    async fn withdraw(&self, children: &Children) {
        let Agent { peer, receipts, .. } = &*self.agent;
        let (slot, granted) = loop {
            // An agent that no longer grants channels has forgotten them all by itself.
            if !children.granted().has(Capability::ChannelsRegister) {
                let mut state = self.state.lock();
                let orphans = state.orphans();
                return state.forget(&orphans);
            }
            receipts.all_paid().await;
            let (slot, granted) = (peer.reserve().await, children.granted());
            if receipts.owed() == 0 {
                break (slot, granted);
            }
        };
        // The lock is held while sending, so that this cannot overtake a successor's registration.
        let mut state = self.state.lock();
        let removed = state.orphans();
        state.forget(&removed);
        if granted.has(Capability::ChannelsRegister) && !removed.is_empty() {
            let params = json!({"added": [], "removed": removed, "updated": []});
            peer.request(slot, Method::ChannelsChanged, params, |_| {});
        }
    }
}

impl State {
    /// The channels whose session has closed, or is no longer granted any.
    fn orphans(&self) -> Vec<String> {
        let can_speak = |owner: Arc<Binding>| {
            !owner.agent.closed.is_cancelled()
                && owner.guard.check(Method::RegisterChannels).is_ok()
        };
        let all = self.owners.iter();
        all.filter(|(_, owner)| !owner.upgrade().is_some_and(can_speak))
            .map(|(id, _)| id.clone())
            .collect()
    }

    fn forget(&mut self, ids: &[String]) {
        for id in ids {
            if self.owners.remove(id).is_some() {
                self.bytes -= id.len() + ENTRY_OVERHEAD;
            }
        }
        self.memory.shrink_to(self.bytes);
    }
}
