//! Replacing a deployment's plugin (MCPL §17) or its secrets under its live sessions.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;

use crate::{Deployment, Secrets, release::Release};

/// How long running calls get to finish on the old plugin.
const PATIENCE: Duration = Duration::from_secs(10);

impl Deployment {
    /// Gives its secrets other values. On return, nothing that was handed an old one takes a new
    /// request.
    pub async fn replace_secrets(&self, secrets: Secrets) {
        self.enclosure.set_secrets(secrets);
        if self.release().kind.is_server() {
            let sessions: Vec<_> = self
                .sessions
                .lock()
                .values()
                .filter_map(std::sync::Weak::upgrade)
                .collect();
            let restarts: Vec<_> = sessions
                .iter()
                .map(|session| session.regrant_server())
                .collect();
            join_all(restarts).await;
        }
    }

    /// Switches to a release that has loaded. Queued calls run on it, and state carries over.
    pub(crate) async fn switch(self: &Arc<Self>, release: Arc<Release>) {
        let _alone = self.switching.lock().await;
        let concurrency = release.offer.manifest().concurrency.get().into();
        self.pool.narrow(concurrency).await;
        // A new policy may be narrower, so it does not wait.
        let patience = if release.offer.policy() == self.offer().policy() {
            PATIENCE
        } else {
            Duration::ZERO
        };
        let paused = tokio::time::timeout(patience, self.pool.pause()).await;
        self.set_release(release);
        self.follow_offering();
        let sessions: Vec<_> = self
            .sessions
            .lock()
            .values()
            .filter_map(std::sync::Weak::upgrade)
            .collect();
        let following: Vec<_> = sessions
            .iter()
            .map(|session| session.follow_release())
            .collect();
        // Their work follows too, but their grants are not stored: a subscriber may have sent a
        // later one.
        let closed: Vec<_> = self
            .lingering
            .lock()
            .iter()
            .filter_map(std::sync::Weak::upgrade)
            .collect();
        closed
            .iter()
            .for_each(|session| drop(session.follow_release()));
        self.restart_background().await;
        self.pool.clear();
        drop(paused);
        self.pool.widen(concurrency);
        join_all(following).await;
    }
}
