//! Bringing a conversation to where its session stands, by asking of it what the agent asked
//! elsewhere.

use std::sync::Arc;

use serde_json::{Value, json};
use vivarium_package::Kind;
use vivarium_policy::Grant;
use vivarium_protocol::{Id, jsonrpc};
use vivarium_store::random_id;

use super::{Grants, Replica, Standing};
use crate::{Conversation, Handled, Outlet, Session, session::aggregate::ID_BITS};

impl Conversation {
    pub fn replica(&self) -> Option<&Arc<Replica>> {
        match self {
            Self::One(session) => session.replica.get(),
            Self::Many(aggregate) => aggregate.replica.get(),
        }
    }

    pub(super) fn set_replica(&self, replica: Arc<Replica>) {
        match self {
            Self::One(session) => session.replica.set(replica).ok(),
            Self::Many(aggregate) => aggregate.replica.set(replica).ok(),
        };
    }

    /// A server on stdio holds its session in its own memory.
    pub(super) fn can_move(&self) -> bool {
        !matches!(self, Self::One(session) if session.deployment.release().kind == Kind::Command)
    }

    pub(super) fn resume(&self, replica: &Arc<Replica>) {
        let Standing { hello, grants, .. } = replica.state.lock().standing.clone();
        // An answer to what another host asked must not be taken for the answer to a request of
        // this one.
        let serial = 1 + u64::from_str_radix(&replica.name[..5], 16).unwrap_or_default();
        match self {
            Self::One(session) => session.peer.number_from(serial << ID_BITS),
            Self::Many(aggregate) => aggregate.inherit(serial, grants.own.clone()),
        }
        tokio::spawn(self.ask("initialize", hello));
        if let (Self::One(session), Some(grant)) = (self, grants.own) {
            session.inherit(&grant);
        }
        self.catch_up(replica, &Standing::default(), true);
    }

    /// Follows what has been settled since `before`, grants aside. With `has_gap`, what the agent
    /// follows may have changed while no host was looking, and it is told so.
    pub(super) fn catch_up(&self, replica: &Arc<Replica>, before: &Standing, has_gap: bool) {
        let (level, lists, resources): (_, Vec<_>, Vec<_>) = {
            let now = &replica.state.lock().standing;
            (
                now.log_level
                    .clone()
                    .filter(|_| now.log_level != before.log_level),
                now.lists.difference(&before.lists).cloned().collect(),
                now.resources
                    .symmetric_difference(&before.resources)
                    .cloned()
                    .collect(),
            )
        };
        level
            .into_iter()
            .for_each(|level| drop(self.ask("logging/setLevel", level)));
        if lists.is_empty() && resources.is_empty() {
            return;
        }
        let (this, replica) = (self.clone(), replica.clone());
        let following = async move {
            let mut news = Vec::new();
            for list in lists {
                this.ask(&format!("{list}/list"), json!({})).await;
                news.push((format!("notifications/{list}/list_changed"), json!({})));
            }
            for uri in resources {
                let is_wanted = replica.state.lock().standing.resources.contains(&uri);
                let method = if is_wanted {
                    "resources/subscribe"
                } else {
                    "resources/unsubscribe"
                };
                this.ask(method, json!({"uri": uri})).await;
                news.extend(is_wanted.then(|| {
                    (
                        "notifications/resources/updated".into(),
                        json!({"uri": uri}),
                    )
                }));
            }
            for (method, params) in news.into_iter().filter(|_| has_gap) {
                this.peer().room().await.notify(&method, params);
            }
        };
        tokio::spawn(self.closing().clone().run_until_cancelled_owned(following));
    }

    /// Hands it a request at once. The future ends with the answer, which nobody needs.
    fn ask(&self, method: &str, params: Value) -> impl Future<Output = ()> + use<> {
        let (outlet, mut receiver) = Outlet::new();
        let handled = self.receive(
            &jsonrpc::request(&Id::Text(random_id().into()), method, params),
            &outlet,
        );
        let is_later = matches!(handled, Handled::Later);
        async move {
            while is_later
                && receiver
                    .recv()
                    .await
                    .is_some_and(|message| !message.is_response)
            {}
        }
    }

    /// Closes it, and takes its permits away first, so that no call of it can commit any more.
    pub(super) fn withdraw(&self) {
        let sessions = match self {
            Self::One(session) => vec![session.clone()],
            Self::Many(aggregate) => aggregate.sessions(),
        };
        for session in sessions {
            drop(
                session
                    .authority
                    .replace(session.deployment.release().nothing.clone()),
            );
        }
        self.close();
    }
}

impl Session {
    /// Takes up a grant that another host has given the receipt for.
    pub(in crate::session) fn inherit(self: &Arc<Self>, grant: &Grant) {
        let (grant, session) = (grant.pinned(&self.deployment.offer()), self.clone());
        // That is also what a malformed policy leaves, and then the events must wait.
        let has_grant = grant != Grant::NOTHING;
        self.owe_receipt();
        drop(self.apply_grant(move |_| Some(grant)));
        self.spawn_until_closed(async move {
            session.enrol().await;
            session.receipt_sent(has_grant);
            session.ask_for_model().await;
        });
    }

    /// Has the grant stored for other hosts.
    pub(in crate::session) fn replicate_grant(&self) {
        if let Some(replica) = self.replica.get() {
            let grant = self.grant.lock();
            replica.note_grants(Grants {
                own: grant.clone(),
                ..Grants::default()
            });
        }
    }
}
