//! What the handles on one scope share within this process.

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

pub(crate) struct Local {
    pub hint: watch::Sender<()>,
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
                hint: watch::Sender::new(()),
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

    pub fn announce(&self, id: ScopeId, stamp: Stamp) {
        let Some(local) = self.0.lock().get(&id).and_then(Weak::upgrade) else {
            return;
        };
        if local.announced.fetch_max(stamp, Ordering::SeqCst) < stamp {
            local.hint.send_replace(());
        }
    }

    /// For what changes with no commit: a lease that lapses.
    pub fn wake(&self, id: ScopeId) {
        let local = self.0.lock().get(&id).and_then(Weak::upgrade);
        local.inspect(|local| local.hint.send_replace(()));
    }

    /// For when changes may have been missed.
    pub fn announce_all(&self) {
        let locals = Vec::from_iter(self.0.lock().values().filter_map(Weak::upgrade));
        for local in locals {
            local.announced.store(0, Ordering::SeqCst);
            local.hint.send_replace(());
        }
    }

    pub fn forget_unused(&self) {
        self.0.lock().retain(|_, local| local.strong_count() > 0);
    }
}
