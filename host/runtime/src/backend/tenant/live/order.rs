//! Keeping the agent's order among messages that wait for a deployment to start.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Weak},
    task::Poll,
};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

type Queue = tokio::sync::Mutex<()>;

/// A queue for each deployment, so that one which is starting holds up only its own messages.
#[derive(Default)]
pub(super) struct Queues(Mutex<HashMap<String, Weak<Queue>>>);

impl Queues {
    /// A queue lasts only as long as a message is in it.
    pub fn of(&self, prefix: &str) -> Arc<Queue> {
        let mut queues = self.0.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let known = queues.entry(prefix.into()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let queue = Arc::default();
            *known = Arc::downgrade(&queue);
            queue
        })
    }
}

/// Runs work whose first poll hands a message over, and lets the next message go after that poll.
pub(super) async fn in_turn<T>(turn: OwnedMutexGuard<()>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    let first = futures_util::poll!(tokio::task::unconstrained(&mut work));
    drop(turn);
    match first {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => work.await,
    }
}
