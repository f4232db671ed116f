//! The permit in force, and the work that still runs under earlier ones.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};
use vivarium_policy::Permit;

use crate::stop_signal::StopSignal;

/// Holds the permit of one session, or of one deployment's background work.
pub(crate) struct Authority(Mutex<Epochs>);

struct Epochs {
    current: Arc<Epoch>,
    earlier: Vec<Arc<Epoch>>,
}

/// The time for which one permit was in force.
pub(crate) struct Epoch {
    permit: Arc<Permit>,
    revoked: StopSignal,
    work: TaskTracker,
}

/// Work holds a ticket for as long as it can do I/O or commit, and a narrowing waits for it.
pub(crate) struct Ticket {
    epoch: Arc<Epoch>,
    _token: TaskTrackerToken,
}

impl Epoch {
    fn new(permit: Arc<Permit>) -> Arc<Self> {
        Arc::new(Self {
            permit,
            revoked: StopSignal::default(),
            work: TaskTracker::new(),
        })
    }

    /// A token that is cancelled once a later permit lacks something that this epoch's has.
    pub fn revoked(&self) -> &CancellationToken {
        self.revoked.token()
    }
}

impl Ticket {
    pub fn permit(&self) -> &Arc<Permit> {
        &self.epoch.permit
    }

    pub fn epoch(&self) -> &Arc<Epoch> {
        &self.epoch
    }

    pub fn revoked(&self) -> &CancellationToken {
        self.epoch.revoked()
    }

    pub fn is_revoked(&self) -> bool {
        self.epoch.revoked.is_raised()
    }
}

impl Authority {
    pub fn new(permit: Arc<Permit>) -> Self {
        Self(Mutex::new(Epochs {
            current: Epoch::new(permit),
            earlier: Vec::new(),
        }))
    }

    pub fn permit(&self) -> Arc<Permit> {
        self.0.lock().current.permit.clone()
    }

    /// Looks at the permit, for a check that is too short to be worth a copy.
    pub fn with_permit<T>(&self, look: impl FnOnce(&Permit) -> T) -> T {
        look(&self.0.lock().current.permit)
    }

    pub fn ticket(&self) -> Ticket {
        let epochs = self.0.lock();
        Ticket {
            epoch: epochs.current.clone(),
            _token: epochs.current.work.token(),
        }
    }

    /// Puts a permit in force at once, and tells the work that loses by it to stop.
    pub fn replace(&self, permit: Arc<Permit>) -> Revoked {
        let mut epochs = self.0.lock();
        epochs.earlier.retain(|epoch| !epoch.work.is_empty());
        if !(permit.within(&epochs.current.permit) && epochs.current.permit.within(&permit)) {
            let ended = std::mem::replace(&mut epochs.current, Epoch::new(permit.clone()));
            ended.work.close();
            epochs.earlier.push(ended);
        }
        let mut revoked = epochs.earlier.clone();
        revoked.retain(|epoch| !epoch.permit.within(&permit));
        for epoch in &revoked {
            epoch.revoked.raise();
        }
        Revoked(revoked)
    }
}

/// The work that a new permit has told to stop.
pub(crate) struct Revoked(Vec<Arc<Epoch>>);

impl Revoked {
    /// Resolves when all of that work has ended, to whether the new permit lacks anything.
    pub async fn ended(self) -> bool {
        for epoch in &self.0 {
            epoch.work.wait().await;
        }
        !self.0.is_empty()
    }
}
