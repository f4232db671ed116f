//! Counting the reasons for a site to look at its plan again, and how many have been dealt with.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::sync::{Notify, futures::Notified, watch};

#[derive(Default)]
pub(crate) struct Revisits {
    /// The number of the latest request.
    requested: AtomicU64,
    requested_again: Notify,
    /// The latest request whose losses are in force. What it adds may still be compiling.
    narrowed: watch::Sender<u64>,
    /// The latest request that has been applied, or has failed.
    done: watch::Sender<u64>,
}

impl Revisits {
    pub fn request(&self) {
        self.requested.fetch_add(1, SeqCst);
        self.requested_again.notify_waiters();
    }

    pub fn latest(&self) -> u64 {
        self.requested.load(SeqCst)
    }

    /// Resolves at the first request after this call, even if it is first polled later.
    pub fn next_request(&self) -> Notified<'_> {
        self.requested_again.notified()
    }

    pub fn is_done(&self, request: u64) -> bool {
        *self.done.borrow() == request
    }

    pub fn note_narrowed(&self, request: u64) {
        self.narrowed
            .send_modify(|narrowed| *narrowed = request.max(*narrowed));
    }

    pub fn note_done(&self, request: u64) {
        self.note_narrowed(request);
        self.done.send_replace(request);
    }

    /// Resolves once whatever the requests so far have taken away is gone.
    pub async fn all_narrowed(&self) {
        reached(&self.narrowed, self.latest()).await;
    }

    /// Resolves once the requests so far are done.
    pub async fn all_done(&self) {
        reached(&self.done, self.latest()).await;
    }
}

async fn reached(counter: &watch::Sender<u64>, request: u64) {
    if *counter.borrow() < request {
        let _ = counter.subscribe().wait_for(|now| *now >= request).await;
    }
}
