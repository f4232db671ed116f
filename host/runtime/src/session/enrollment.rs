//! Recording a session's agent as a subscriber, whose stored grant outlasts the session.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use vivarium_policy::Grant;
use vivarium_protocol::json;
use vivarium_store::{Presence, Result};

use super::{Agent, guard::Guard};
use crate::{Deployment, backend::Residents, background::Background, deployment::Context};

/// How often a client with no handshake is noted as still there.
const PRESENCE: Duration = Duration::from_secs(3600);

pub(crate) struct Enrollment {
    context: Arc<Context>,
    background: Arc<Background>,
    residents: Arc<Residents>,
    agent: Arc<Agent>,
    guard: Arc<Guard>,
    /// This lock is held while the grant is stored, so that the store ends with the latest.
    storing: tokio::sync::Mutex<()>,
    /// The time at which a session with no handshake was last noted as a subscriber.
    stateless_since: Mutex<Option<Instant>>,
}

impl Enrollment {
    pub(super) fn new(
        deployment: &Deployment,
        agent: &Arc<Agent>,
        guard: &Arc<Guard>,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: deployment.context.clone(),
            background: deployment.background.clone(),
            residents: deployment.residents.clone(),
            agent: agent.clone(),
            guard: guard.clone(),
            storing: tokio::sync::Mutex::default(),
            stateless_since: Mutex::default(),
        })
    }

    /// Gives a session with no handshake a plain one's permit, for a request that stands by itself.
    pub fn admit_stateless(self: &Arc<Self>) {
        let mut since = self.stateless_since.lock();
        if self.agent.handshake().is_some() || since.is_some_and(|it| it.elapsed() < PRESENCE) {
            return;
        }
        *since = Some(Instant::now());
        self.guard.begin(false);
        let this = self.clone();
        self.agent.tasks.spawn(async move { this.enrol().await });
    }

    pub fn is_stateless(&self) -> bool {
        self.stateless_since.lock().is_some()
    }

    /// Stores the grant with which a session begins. A failure is only logged, since tools still
    /// work when the store cannot take one more subscriber.
    pub async fn enrol(&self) {
        // The subscriber may have sent a later grant since an adopted session began. A transient
        // one went with its host.
        let is_adopted = self.agent.replica().is_some_and(|it| it.is_adopted());
        let stored = if is_adopted && !self.guard.is_transient() {
            self.store_unless_replaced(None).await
        } else {
            self.store().await
        };
        if let Err(error) = stored {
            self.context
                .warn(format_args!("A session will get no events: {error}"));
        }
    }

    /// Records the subscriber's latest grant, and brings background work in line with it.
    pub async fn store(&self) -> Result<()> {
        if !self.context.release().is_live() {
            return Ok(());
        }
        let _storing = self.storing.lock().await;
        if self.guard.is_provisional() {
            return Ok(());
        }
        let Some(grant) = self.guard.grant() else {
            return Ok(());
        };
        let presence = match grant {
            _ if self.guard.is_transient() => Presence::Transient,
            Grant::Plain => Presence::Passive,
            Grant::Mcpl { .. } => Presence::Durable,
        };
        let (scope, subscriber) = (&self.context.scope, self.guard.subscriber());
        let text = json::to_string(&grant);
        scope.subscribe(subscriber, &text, presence).await?;
        if self.guard.is_transient() && self.agent.closed.is_cancelled() {
            scope.unsubscribe(subscriber);
        }
        self.residents.refresh().await;
        self.background.refresh().await
    }

    /// Stores the grant, unless another session of the subscriber has sent one since this one sent
    /// `own`.
    pub async fn store_unless_replaced(&self, own: Option<String>) -> Result<()> {
        let subscribers = self.context.scope.subscribers().await?.list;
        let id = &**self.guard.subscriber();
        let stored = subscribers.into_iter().find(|it| it.id == *id);
        if stored.is_some_and(|stored| Some(stored.grant) != own) {
            return Ok(());
        }
        self.store().await
    }

    /// Removes a transient subscriber, unless its session goes on at another host.
    pub(super) fn leave(&self) {
        let goes_on_elsewhere = self.agent.replica().is_some_and(|it| !it.is_holder());
        if self.guard.is_transient()
            && !goes_on_elsewhere
            && self.guard.has_grant()
            && self.context.release().is_live()
        {
            self.context.scope.unsubscribe(self.guard.subscriber());
        }
    }
}
