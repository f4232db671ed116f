//! Ending a deployment, or one identity's part in it, while the host goes on.

mod callers;

use std::{sync::Weak, time::Duration};

use vivarium_store::Scope;

use crate::Deployment;

/// Stopped calls end within a tick, unless they are in a write to a file.
const PATIENCE: Duration = Duration::from_secs(10);

impl Deployment {
    /// Stops its calls and closes its sessions. Its state stays.
    pub(crate) async fn retire(&self) {
        self.calls.close();
        self.draining.cancel();
        self.halted.cancel();
        let sessions: Vec<_> = self
            .sessions
            .lock()
            .values()
            .filter_map(Weak::upgrade)
            .collect();
        sessions.iter().for_each(|session| session.close());
        tokio::time::timeout(PATIENCE, self.calls.wait()).await.ok();
        self.end_background().await;
        self.pool.clear();
    }

    /// Whether it has stopped taking calls, for good.
    pub fn is_retired(&self) -> bool {
        self.halted.is_cancelled()
    }

    /// Whether it has stopped, or is about to because its host is.
    pub fn is_stopping(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// Resolves once [`Self::is_stopping`] holds.
    pub async fn stopping(&self) {
        self.draining.cancelled().await;
    }

    /// Removes an identity's subscribers, and with them their grants and their claim on events.
    pub async fn dismiss(&self, identity: &str) -> vivarium_store::Result<()> {
        unsubscribe(&self.scope, identity).await?;
        match self.scope.of_caller(identity).await? {
            Some(isolated) => unsubscribe(&isolated, identity).await,
            None => Ok(()),
        }
    }
}

async fn unsubscribe(scope: &Scope, identity: &str) -> vivarium_store::Result<()> {
    for subscriber in scope
        .subscribers()
        .await?
        .list
        .iter()
        .filter(|subscriber| subscriber.id.identity == identity)
    {
        scope.unsubscribe(&subscriber.id);
    }
    Ok(())
}
