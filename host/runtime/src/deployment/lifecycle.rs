//! Ending a deployment while the host goes on, and what decides which of its callers must run.

use std::time::Duration;

use vivarium_store::{ChangeTopic, Result, Scope, SubscriberId};

use super::Deployment;
use crate::delivery::ServerChannels;

/// Stopped calls end within a tick, unless they are in a write to a file.
const PATIENCE: Duration = Duration::from_secs(10);

impl Deployment {
    /// Stops its calls and closes its sessions. Its state stays.
    pub(crate) async fn retire(&self) {
        self.context.shutdown.halt();
        for session in self.sessions.open() {
            session.close();
        }
        self.context.shutdown.wait(PATIENCE).await;
        self.background.end().await;
        self.dispatcher.pool.clear();
    }

    /// Whether it has stopped taking calls, for good.
    pub fn is_retired(&self) -> bool {
        self.context.shutdown.is_halted()
    }

    /// Whether it has stopped, or is about to because its host is.
    pub fn is_stopping(&self) -> bool {
        self.context.shutdown.draining.is_cancelled()
    }

    /// Resolves once [`Self::is_stopping`] holds.
    pub async fn stopping(&self) {
        self.context.shutdown.draining.cancelled().await;
    }

    /// Whether stopping it would cut something short: a connection, a request, a call, a socket or a
    /// server that sends events.
    pub fn is_busy(&self) -> bool {
        self.sessions.open().iter().any(|it| !it.is_idle())
            || self.context.shutdown.has_calls()
            || self.background.wants_sockets()
            || self.residents.have_work()
    }

    /// Whether the plugin can do anything that no agent is waiting for.
    pub fn has_background_work(&self) -> bool {
        !self.context.release().surface.handlers.is_empty() || self.residents.are_possible()
    }

    /// Calls `follow` whenever a caller may have begun background work on any host, until the
    /// deployment stops.
    pub fn watch_callers(&self, follow: impl Fn() + Send + 'static) {
        if self.has_background_work() && self.watches_callers.set(()).is_ok() {
            let mut changes = self.shared_scope.changes(&[ChangeTopic::Callers]);
            self.context.shutdown.spawn_until_draining(async move {
                while changes.changed().await.is_ok() {
                    follow();
                }
            });
        }
    }

    /// Whether a caller has state of its own in this deployment.
    pub async fn has_caller(&self, identity: &str) -> Result<bool> {
        Ok(self.context.scope.of_caller(identity).await?.is_some())
    }

    /// Whether a caller has a subscriber in this deployment.
    pub async fn has_subscribed_caller(&self, identity: &str) -> Result<bool> {
        match self.context.scope.of_caller(identity).await? {
            Some(scope) => Ok(!scope.subscribers().await?.list.is_empty()),
            None => Ok(false),
        }
    }

    /// The callers that have a subscriber, or a stand-in with work to do.
    pub async fn subscribed_callers(&self) -> Result<Vec<String>> {
        self.context.scope.subscribed_callers().await
    }

    /// The callers whose background work is due or under way.
    pub async fn due_callers(&self) -> Result<Vec<String>> {
        self.context.scope.due_callers().await
    }

    /// Removes an identity's subscribers, and with them their grants and their claim on events.
    /// Nothing stands in for them in the state that is the identity's own.
    pub async fn dismiss(&self, identity: &str) -> Result<()> {
        let scope = &self.context.scope;
        let mut gone = vec![(unsubscribe(scope, identity).await?, scope.clone())];
        if let Some(isolated) = scope.of_caller(identity).await? {
            isolated.end_stand_in();
            gone.push((unsubscribe(&isolated, identity).await?, isolated));
        }
        // A later token of the same name has the same identity, and must not find their channels.
        for (subscribers, scope) in gone {
            for id in subscribers {
                if let Err(error) = ServerChannels::of(&id).clear(&scope).await {
                    let text = format_args!("Cannot remove a subscriber's channels: {error}");
                    self.context.warn(text);
                }
            }
        }
        Ok(())
    }
}

async fn unsubscribe(scope: &Scope, identity: &str) -> Result<Vec<SubscriberId>> {
    let subscribers = scope.subscribers().await?.list.into_iter();
    let mut own: Vec<_> = subscribers.map(|subscriber| subscriber.id).collect();
    own.retain(|id| id.identity == identity);
    for id in &own {
        scope.unsubscribe(id);
    }
    Ok(own)
}
