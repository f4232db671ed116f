//! Who is connected to a deployment or subscribed to it, and what each has granted.

use std::sync::{Arc, Weak};

use vivarium_policy::{Grant, Permit};
use vivarium_protocol::Revision;
use vivarium_store::{Millis, Subscriber, SubscriberId};

use super::Session;
use crate::Deployment;

pub struct OpenSession {
    pub subscriber: Arc<SubscriberId>,
    pub opened: Millis,
    /// None until its first request.
    pub revision: Option<Revision>,
    pub is_mcpl: bool,
    pub permit: Arc<Permit>,
}

impl Deployment {
    /// Those on this host.
    pub fn open_sessions(&self) -> Vec<OpenSession> {
        let sessions: Vec<_> = self
            .sessions
            .lock()
            .values()
            .filter_map(Weak::upgrade)
            .collect();
        let describe = |session: &Arc<Session>| {
            let edge = session.handshake.get().map(|handshake| &handshake.edge);
            OpenSession {
                subscriber: session.subscriber.clone(),
                opened: session.opened,
                revision: edge
                    .map(|edge| edge.revision)
                    .or(session.is_initialized().then_some(Revision::NEWEST)),
                is_mcpl: edge.is_some_and(|edge| edge.mcpl),
                permit: session.authority.permit(),
            }
        };
        sessions.iter().map(describe).collect()
    }

    pub fn session_count(&self) -> usize {
        self.sessions.lock().len()
    }

    /// Each with the permit that its latest grant comes to now.
    pub async fn subscribers(&self) -> vivarium_store::Result<Vec<(Subscriber, Permit)>> {
        let (subscribers, offer) = (self.scope.subscribers().await?.list, self.offer());
        let with_permit = |subscriber: Subscriber| {
            let permit = Permit::new(
                &offer,
                &serde_json::from_str(&subscriber.grant).unwrap_or(Grant::NOTHING),
            );
            (subscriber, permit)
        };
        Ok(subscribers.into_iter().map(with_permit).collect())
    }
}

impl Session {
    /// What a grant comes to, rather than its text, in which an agent may write anything.
    pub(super) fn audit_grant(&self, permit: &Permit) {
        let feature_sets: Vec<_> = permit.feature_sets().collect();
        let detail = serde_json::json!({"capabilities": permit.capabilities(), "feature_sets": feature_sets});
        let SubscriberId { identity, name } = &*self.subscriber;
        self.deployment
            .journal()
            .audit(identity, "grant", name, &detail.to_string(), None);
    }
}
