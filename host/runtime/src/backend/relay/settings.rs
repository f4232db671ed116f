//! What changes on one side and must be told to the other. The session's own subscriptions do the
//! telling, so a server's notifications reach only those who asked, in their revision, and many
//! count as one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
    time::Duration,
};

use serde_json::json;
use tokio::sync::Notify;
use vivarium_package::Kind;
use vivarium_policy::Permit;
use vivarium_protocol::{RpcError, mcpl::Capability};

use super::{Server, members};
use crate::{
    Session,
    session::{lists::List, observer::Severity},
};

const PACE: Duration = Duration::from_millis(50);

/// How often the tools, the prompts and the resources have changed.
#[derive(Clone, Copy, Default)]
pub(in crate::session) struct Editions([u64; 3]);

impl Editions {
    pub fn of(self, list: List) -> u64 {
        self.0[list.min(List::Resources) as usize]
    }
}

#[derive(Default)]
pub(super) struct Changes {
    editions: Editions,
    resources: BTreeMap<String, Followed>,
    had_tools: bool,
    is_unseen: Arc<Notify>,
}

#[derive(Default)]
struct Followed {
    subscriptions: usize,
    edition: u64,
}

/// What a server has been told of the session's wishes.
#[derive(Default)]
pub(super) struct Told {
    permit: Option<Arc<Permit>>,
    log_level: Option<Severity>,
    resources: BTreeSet<String>,
    /// The id of `subscriptions/listen`.
    listening: Option<u64>,
}

/// Keeps the session's server subscribed to a resource, across its restarts.
pub(in crate::session) struct Subscription(Weak<Session>, String);

impl Drop for Subscription {
    fn drop(&mut self) {
        let Some(session) = self.0.upgrade() else {
            return;
        };
        let mut changes = session.proxy.changes.lock();
        changes
            .resources
            .get_mut(&self.1)
            .into_iter()
            .for_each(|followed| followed.subscriptions -= 1);
        changes
            .resources
            .retain(|_, followed| followed.subscriptions > 0);
        changes.is_unseen.notify_one();
    }
}

impl Session {
    pub(in crate::session) fn server_editions(&self) -> Editions {
        self.proxy.changes.lock().editions
    }

    pub(in crate::session) fn server_edition(&self, uri: &str) -> Option<u64> {
        self.proxy
            .changes
            .lock()
            .resources
            .get(uri)
            .map(|followed| followed.edition)
    }

    /// None if the plugin is no server.
    pub(in crate::session) async fn subscribe_at_server(
        self: &Arc<Self>,
        uri: &str,
    ) -> Result<Option<Subscription>, RpcError> {
        if !self.deployment.release().kind.is_server()
            || uri.starts_with(crate::session::events::URI)
        {
            return Ok(None);
        }
        self.proxy
            .changes
            .lock()
            .resources
            .entry(uri.into())
            .or_default()
            .subscriptions += 1;
        let subscription = Subscription(Arc::downgrade(self), uri.into());
        self.proxy.crashes.lock().get_or_insert(0);
        self.ready_server().await.map(|_| Some(subscription))
    }

    pub(super) fn note_grant(&self, permit: &Permit, is_another_server: bool) {
        let (changes, has_tools) = (
            &mut *self.proxy.changes.lock(),
            permit.capabilities().has(Capability::Tools),
        );
        if self.deployment.release().kind.is_server()
            && std::mem::replace(&mut changes.had_tools, has_tools) != has_tools
        {
            changes.editions.0[List::Tools as usize] += 1;
        }
        changes
            .editions
            .0
            .iter_mut()
            .for_each(|edition| *edition += u64::from(is_another_server));
    }

    /// An update may be of something within the resource that is followed.
    pub(super) fn resource_changed(&self, uri: &str) {
        let changes = &mut *self.proxy.changes.lock();
        let is_within = |followed: &str| {
            uri.strip_prefix(followed).is_some_and(|rest| {
                rest.is_empty() || followed.ends_with('/') || rest.starts_with(['/', '?', '#'])
            })
        };
        changes
            .resources
            .iter_mut()
            .filter(|(uri, _)| is_within(uri))
            .for_each(|(_, followed)| followed.edition += 1);
        changes.is_unseen.notify_one();
    }
}

impl Server {
    pub fn list_changed(&self, session: &Session, list: List) {
        if list != List::Resources {
            self.lists.lock().forget();
        }
        let mut changes = session.proxy.changes.lock();
        changes.editions.0[list as usize] += 1;
        changes.is_unseen.notify_one();
    }

    pub async fn follow(&self, session: &Session) {
        let (mut grants, mut approvals) = (
            session.receipts.owed.subscribe(),
            session.deployment.approvals(),
        );
        let is_unseen = session.proxy.changes.lock().is_unseen.clone();
        while self.catch_up(session).await.is_ok() {
            tokio::select! {
                _ = grants.changed() => {}
                _ = approvals.changed() => [List::Tools, List::Prompts, List::Resources].into_iter().for_each(|list| self.list_changed(session, list)),
                () = is_unseen.notified() => {
                    session.look_again();
                    tokio::time::sleep(PACE).await;
                }
            }
        }
    }

    /// Tells it the session's grant, log level and subscriptions, where they are news. The host
    /// enforces all three itself, so it waits for no answer.
    pub async fn catch_up(&self, session: &Session) -> Result<(), RpcError> {
        let (introduction, told) = (self.ready().await?, &mut *self.told.lock().await);
        let tell = |method, params| self.post(self.fresh_id(), method, members(params));

        let permit = Some(session.authority.permit())
            .filter(|_| introduction.speaks_mcpl() && session.grant.lock().is_some());
        if let Some(permit) = permit.filter(|permit| {
            told.permit
                .as_ref()
                .is_none_or(|told| !Arc::ptr_eq(told, permit))
        }) {
            let enabled: Vec<_> = permit.feature_sets().collect();
            let disabled: Vec<_> = permit
                .offer()
                .declared()
                .features
                .keys()
                .filter(|name| !enabled.contains(name))
                .collect();
            let update = json!({"effectiveCapabilities": permit.capabilities(), "enabled": enabled, "disabled": disabled});
            tell("featureSets/update", update).await?;
            told.permit = Some(permit);
        }

        let resources: BTreeSet<_> = session
            .proxy
            .changes
            .lock()
            .resources
            .keys()
            .cloned()
            .collect();
        if self.is_stateless.get().is_some() {
            // On HTTP the stream would hold an instance for good.
            if self.release.kind == Kind::Command
                && (told.listening.is_none() || told.resources != resources)
            {
                let id = self.fresh_id();
                let filter = json!({
                    "toolsListChanged": true,
                    "promptsListChanged": true,
                    "resourcesListChanged": true,
                    "resourceSubscriptions": resources,
                });
                self.post(
                    id,
                    "subscriptions/listen",
                    members(json!({"notifications": filter})),
                )
                .await?;
                told.listening
                    .replace(id)
                    .into_iter()
                    .for_each(|earlier| self.cancel(earlier));
                told.resources = resources;
            }
            return Ok(());
        }
        if introduction.capabilities["resources"]["subscribe"] == true {
            for uri in resources.symmetric_difference(&told.resources) {
                let method = if resources.contains(uri) {
                    "resources/subscribe"
                } else {
                    "resources/unsubscribe"
                };
                tell(method, json!({"uri": uri})).await?;
            }
            told.resources = resources;
        }
        // A stateless client names its level in each request.
        let level = if session.handshake.get().is_some() {
            *session.log_level.lock()
        } else {
            Some(Severity::Debug)
        };
        if level != told.log_level && introduction.capabilities.get("logging").is_some() {
            tell("logging/setLevel", json!({"level": level})).await?;
            told.log_level = level;
        }
        Ok(())
    }
}
