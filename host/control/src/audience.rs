//! A deployment's open sessions and its subscribers.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_policy::Permit;
use vivarium_store::{Subscriber, SubscriberId};

use crate::{Control, Principal, Result, time};

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Audience {
    /// Those on the host that answers, oldest first.
    pub sessions: Vec<SessionView>,
    pub subscribers: Vec<SubscriberView>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SessionView {
    pub identity: String,
    pub subscriber: String,
    pub opened: String,
    /// Of MCP. None until its first request.
    pub revision: Option<String>,
    pub mcpl: bool,
    pub granted: Granted,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SubscriberView {
    pub identity: String,
    pub name: String,
    /// It has a session on the host that answers.
    pub online: bool,
    pub granted: Granted,
    /// Counts of events.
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

impl Control {
    pub async fn sessions(&self, who: &Principal, tenant: &str, name: &str) -> Result<Audience> {
        let (mut sessions, mut subscribers) = (Vec::new(), Vec::new());
        let site = self.viewed_site(who, tenant, name)?;
        site.callers.start_subscribed(self).await?;
        for deployment in site.all() {
            sessions.extend(deployment.open_sessions());
            subscribers.extend(deployment.subscribers().await?);
        }
        sessions.sort_by_key(|session| session.opened);
        let online: HashSet<&SubscriberId> = sessions
            .iter()
            .map(|session| &*session.subscriber)
            .collect();
        let subscribers = subscribers.into_iter().map(
            |(
                Subscriber {
                    id,
                    waiting,
                    skipped,
                    expired,
                    ..
                },
                permit,
            )| {
                let (online, granted) = (online.contains(&id), (&permit).into());
                SubscriberView {
                    identity: id.identity,
                    name: id.name,
                    online,
                    granted,
                    waiting,
                    skipped,
                    expired,
                }
            },
        );
        let shown = sessions.iter().map(|session| SessionView {
            identity: session.subscriber.identity.clone(),
            subscriber: session.subscriber.name.clone(),
            opened: time(session.opened),
            revision: session.revision.map(|revision| revision.as_str().into()),
            mcpl: session.is_mcpl,
            granted: (&*session.permit).into(),
        });
        Ok(Audience {
            sessions: shown.collect(),
            subscribers: subscribers.collect(),
        })
    }
}
