//! Waking whoever waits for a scope to change, and what else the handles on one scope share within
//! this process.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::room::BacklogEstimate;
use crate::scope::ScopeId;
use crate::settling::PendingOutcomes;

/// Rises with each of a scope's changes, in commit order.
pub(crate) type Stamp = i64;

/// What has changed in a scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeTopic {
    /// The outbox has new events.
    Events,
    /// A subscriber has come, gone or sent another grant.
    Grants,
    Jobs,
    Leases,
    /// The plugin has changed its tools, resources or channels.
    Offering,
    /// One of the host's own values, such as the approvals, has been replaced.
    Kept,
    /// The record of an MCP task has changed.
    Tasks,
    /// A caller with state of its own has taken up background work.
    Callers,
}

/// A set of topics.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Topics(u8);

impl Topics {
    const ALL: Self = Self(u8::MAX);

    pub fn add(&mut self, topic: ChangeTopic) {
        self.0 |= 1 << topic as u8;
    }

    pub fn merge(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn of(topics: &[ChangeTopic]) -> Self {
        let mut set = Self::default();
        for topic in topics {
            set.add(*topic);
        }
        set
    }
}

/// The stamp that a commit gave a scope, and the one that it had until then.
pub(crate) struct Stamped {
    pub scope: ScopeId,
    pub before: Stamp,
    pub after: Stamp,
}

/// One channel for each set of topics that somebody has waited for.
#[derive(Default)]
pub(crate) struct Waiters(Mutex<Vec<(Topics, watch::Sender<()>)>>);

impl Waiters {
    pub fn subscribe(&self, topics: Topics) -> watch::Receiver<()> {
        let mut channels = self.0.lock();
        if let Some((_, channel)) = channels.iter().find(|(known, _)| *known == topics) {
            return channel.subscribe();
        }
        let (channel, receiver) = watch::channel(());
        channels.push((topics, channel));
        receiver
    }

    fn wake(&self, changed: Topics) {
        for (topics, channel) in &*self.0.lock() {
            if topics.0 & changed.0 != 0 {
                channel.send_replace(());
            }
        }
    }
}

pub(crate) struct Local {
    pub waiters: Waiters,
    /// The writer and the poller both see this host's changes; only the first to see one announces
    /// it.
    announced: AtomicI64,
    /// Bytes in blobs that are not yet committed.
    pub reserved: AtomicU64,
    /// Each open blob that fills a part for a bucket holds a clone.
    pub uploads: Arc<()>,
    /// Each queued write that nobody waits for holds a clone.
    pub queued: Arc<()>,
    pub settling: PendingOutcomes,
    pub room: BacklogEstimate,
}

#[derive(Default)]
pub(crate) struct Scopes(Mutex<HashMap<ScopeId, Weak<Local>>>);

impl Scopes {
    pub fn local(&self, id: ScopeId, stamp: Stamp) -> Arc<Local> {
        let mut scopes = self.0.lock();
        scopes.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let local = Arc::new(Local {
                waiters: Waiters::default(),
                announced: AtomicI64::new(stamp),
                reserved: AtomicU64::new(0),
                uploads: Arc::new(()),
                queued: Arc::new(()),
                settling: PendingOutcomes::default(),
                room: BacklogEstimate::default(),
            });
            scopes.insert(id, Arc::downgrade(&local));
            local
        })
    }

    fn find(&self, id: ScopeId) -> Option<Arc<Local>> {
        self.0.lock().get(&id).and_then(Weak::upgrade)
    }

    /// For a commit of this host, whose topics are known. It wakes everybody if it follows a change
    /// that has yet to be announced, since its stamp hides that change from the poller.
    pub fn announce_own(&self, stamped: &Stamped, topics: Topics) {
        let Some(local) = self.find(stamped.scope) else {
            return;
        };
        let known = local.announced.fetch_max(stamped.after, Ordering::SeqCst);
        if known < stamped.before {
            local.waiters.wake(Topics::ALL);
        } else if known < stamped.after {
            local.waiters.wake(topics);
        }
    }

    /// For a change that was read from the database, which keeps no topics.
    pub fn announce(&self, id: ScopeId, stamp: Stamp) {
        if let Some(local) = self.find(id)
            && local.announced.fetch_max(stamp, Ordering::SeqCst) < stamp
        {
            local.waiters.wake(Topics::ALL);
        }
    }

    /// For what changes with no commit: a lease that lapses.
    pub fn wake(&self, id: ScopeId) {
        if let Some(local) = self.find(id) {
            local.waiters.wake(Topics::ALL);
        }
    }

    /// For when changes may have been missed.
    pub fn announce_all(&self) {
        let locals = Vec::from_iter(self.0.lock().values().filter_map(Weak::upgrade));
        for local in locals {
            local.announced.store(0, Ordering::SeqCst);
            local.waiters.wake(Topics::ALL);
        }
    }

    pub fn forget_unused(&self) {
        self.0.lock().retain(|_, local| local.strong_count() > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_wakes_its_topic_alone_unless_it_hides_another_hosts_change() {
        let scopes = Scopes::default();
        let local = scopes.local(1, 4);
        let [events, jobs] = [ChangeTopic::Events, ChangeTopic::Jobs].map(|it| Topics::of(&[it]));
        let mut waiters = [events, jobs].map(|topics| local.waiters.subscribe(topics));
        let mut woken = || {
            waiters
                .each_mut()
                .map(|waiter| waiter.borrow_and_update().has_changed())
        };
        let commit = |before, after| {
            let stamped = Stamped {
                scope: 1,
                before,
                after,
            };
            scopes.announce_own(&stamped, events);
        };

        commit(4, 5);
        assert_eq!(woken(), [true, false]);
        scopes.announce(1, 5);
        assert_eq!(woken(), [false, false]);
        scopes.announce(1, 6);
        assert_eq!(woken(), [true, true]);
        commit(7, 8);
        assert_eq!(woken(), [true, true]);
    }
}
