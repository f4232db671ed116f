//! What decides which callers of a deployment must run, and which can stop.

use std::sync::Weak;

use vivarium_policy::HandlerKind;
use vivarium_store::Result;

use crate::Deployment;

impl Deployment {
    /// Whether a caller has state of its own in this deployment.
    pub async fn has_caller(&self, identity: &str) -> Result<bool> {
        Ok(self.scope.of_caller(identity).await?.is_some())
    }

    /// Whether a caller has a subscriber in this deployment.
    pub async fn has_subscribed_caller(&self, identity: &str) -> Result<bool> {
        match self.scope.of_caller(identity).await? {
            Some(scope) => Ok(!scope.subscribers().await?.list.is_empty()),
            None => Ok(false),
        }
    }

    /// The callers that have a subscriber.
    pub async fn subscribed_callers(&self) -> Result<Vec<String>> {
        self.scope.subscribed_callers().await
    }

    /// The callers whose background work is due or under way.
    pub async fn due_callers(&self) -> Result<Vec<String>> {
        self.scope.due_callers().await
    }

    /// Whether the plugin does anything that no agent is waiting for.
    pub fn has_background_work(&self) -> bool {
        !self.release().surface.handlers.is_empty()
    }

    /// Whether stopping it would cut something short: a connection, a request, a call or a socket.
    pub fn is_busy(&self) -> bool {
        let sessions: Vec<_> = self
            .sessions
            .lock()
            .values()
            .filter_map(Weak::upgrade)
            .collect();
        if sessions.iter().any(|session| !session.is_idle()) {
            return true;
        }
        let release = self.release();
        // A server counts as one call for as long as it lives, and its sessions have shown that it
        // is idle.
        if !release.kind.is_server() && !self.calls.is_empty() {
            return true;
        }
        let permit = self.background.authority.permit();
        let mut sockets = release.surface.handlers(HandlerKind::Socket);
        !permit.capabilities().is_empty()
            && sockets.any(|socket| permit.enables(socket.feature_set.as_deref()))
    }
}
