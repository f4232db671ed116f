//! The permit in force, and the work that still runs under earlier ones.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};
use vivarium_policy::Permit;

/// A session has one, and so has a deployment's background work.
pub(crate) struct Authority(Mutex<Terms>);

struct Terms {
    current: Arc<Term>,
    earlier: Vec<Arc<Term>>,
}

/// The time for which one permit was in force.
pub(crate) struct Term {
    pub permit: Arc<Permit>,
    /// Cancelled once a later permit lacks something that this one has.
    pub revoked: CancellationToken,
    work: TaskTracker,
}

/// Held by work for as long as it can do I/O or commit. A narrowing waits for it.
pub(crate) struct Ticket {
    pub term: Arc<Term>,
    _token: TaskTrackerToken,
}

impl Term {
    fn new(permit: Arc<Permit>) -> Arc<Self> {
        Arc::new(Self {
            permit,
            revoked: CancellationToken::new(),
            work: TaskTracker::new(),
        })
    }
}

impl Authority {
    pub fn new(permit: Arc<Permit>) -> Self {
        Self(Mutex::new(Terms {
            current: Term::new(permit),
            earlier: Vec::new(),
        }))
    }

    pub fn permit(&self) -> Arc<Permit> {
        self.0.lock().current.permit.clone()
    }

    pub fn ticket(&self) -> Ticket {
        let terms = self.0.lock();
        Ticket {
            term: terms.current.clone(),
            _token: terms.current.work.token(),
        }
    }

    /// Puts a permit in force at once, and tells the work that loses by it to stop.
    /// The future resolves, to whether anything was lost, when all of that work has ended.
    pub fn replace(&self, permit: Arc<Permit>) -> impl Future<Output = bool> + Send + use<> {
        let mut terms = self.0.lock();
        terms.earlier.retain(|term| !term.work.is_empty());
        if !(permit.within(&terms.current.permit) && terms.current.permit.within(&permit)) {
            let ended = std::mem::replace(&mut terms.current, Term::new(permit.clone()));
            ended.work.close();
            terms.earlier.push(ended);
        }
        let revoked: Vec<_> = terms
            .earlier
            .iter()
            .filter(|term| !term.permit.within(&permit))
            .cloned()
            .collect();
        revoked.iter().for_each(|term| term.revoked.cancel());
        async move {
            for term in &revoked {
                term.work.wait().await;
            }
            !revoked.is_empty()
        }
    }
}
