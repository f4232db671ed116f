//! A deployment's open sessions and its subscribers.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_policy::Permit;
use vivarium_store::SubscriberId;

use crate::{Result, Site, format::show_time};

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Audience {
    /// The sessions on the host that answers, oldest first.
    pub sessions: Vec<SessionView>,
    pub subscribers: Vec<SubscriberView>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SessionView {
    pub identity: String,
    pub subscriber: String,
    pub opened: String,
    /// The session's revision of MCP, which is unknown until its first request.
    pub revision: Option<String>,
    pub mcpl: bool,
    pub granted: Granted,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SubscriberView {
    pub identity: String,
    pub name: String,
    /// Whether the subscriber has a session on the host that answers.
    pub online: bool,
    pub granted: Granted,
    /// The number of events that wait for the subscriber.
    pub waiting: u64,
    pub skipped: u64,
    pub expired: u64,
}

/// What a grant comes to, given the manifest and the policy.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Granted {
    pub capabilities: Vec<String>,
    pub feature_sets: Vec<String>,
}

impl From<&Permit> for Granted {
    fn from(permit: &Permit) -> Self {
        Self {
            capabilities: permit
                .capabilities()
                .iter()
                .map(|capability| capability.path().into())
                .collect(),
            feature_sets: permit.feature_sets().map(ToString::to_string).collect(),
        }
    }
}

impl Audience {
    pub(super) async fn of(site: &Site) -> Result<Self> {
        site.start_subscribed_callers().await?;
        let mut sessions = Vec::new();
        let mut subscribers = Vec::new();
        for deployment in site.all() {
            sessions.extend(deployment.open_sessions());
            subscribers.extend(deployment.subscribers().await?);
        }
        sessions.sort_by_key(|session| session.opened);
        let online: HashSet<&SubscriberId> = sessions
            .iter()
            .map(|session| &*session.subscriber)
            .collect();

        let mut audience = Self::default();
        for session in &sessions {
            audience.sessions.push(SessionView {
                identity: session.subscriber.identity.clone(),
                subscriber: session.subscriber.name.clone(),
                opened: show_time(session.opened),
                revision: session.revision.map(|revision| revision.as_str().into()),
                mcpl: session.is_mcpl,
                granted: Granted::from(&*session.permit),
            });
        }
        for (subscriber, permit) in subscribers {
            audience.subscribers.push(SubscriberView {
                online: online.contains(&subscriber.id),
                identity: subscriber.id.identity,
                name: subscriber.id.name,
                granted: Granted::from(&permit),
                waiting: subscriber.waiting,
                skipped: subscriber.skipped,
                expired: subscriber.expired,
            });
        }
        Ok(audience)
    }
}
