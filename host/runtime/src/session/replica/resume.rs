//! Bringing a session to where its stored state stands, by asking of it what the agent asked
//! elsewhere.

use std::sync::Arc;

use serde_json::{Value, json};
use vivarium_protocol::{List, Method};
use vivarium_store::SessionKey;

use super::{Replica, SessionState};
use crate::Session;

impl Session {
    /// The copy of the session that other hosts may adopt, if they can.
    pub fn replica(&self) -> Option<&Arc<Replica>> {
        self.agent.replica()
    }

    /// Lets other hosts adopt the session, if they can. Call it before `initialize`, and then
    /// [`keep`](super::Replicas::keep) the session.
    pub fn replicate(&self, key: SessionKey, subscriber: String, hello: Value) {
        let state = SessionState {
            subscriber,
            hello,
            ..SessionState::default()
        };
        let replica = Replica::new(key, state, 0, false);
        if self.backend().can_move() && replica.state.lock().session.text().is_some() {
            self.agent.set_replica(replica.into());
        }
    }

    pub(super) fn resume(self: &Arc<Self>, replica: Arc<Replica>) {
        self.agent.set_replica(replica.clone());
        let SessionState { hello, grants, .. } = replica.state.lock().session.clone();
        // An answer to what another host asked must not be taken for the answer to a request of
        // this one.
        let serial = 1 + u64::from_str_radix(&replica.name[..5], 16).unwrap_or_default();
        self.backend().resume(serial, grants.own, || {
            tokio::spawn(self.request(Method::Initialize, hello));
        });
        self.catch_up(&replica, &SessionState::default(), true);
    }

    /// Follows what has been settled since `before`, grants aside. With `has_gap`, what the agent
    /// follows may have changed while no host was looking, and it is told so.
    pub(super) fn catch_up(
        self: &Arc<Self>,
        replica: &Arc<Replica>,
        before: &SessionState,
        has_gap: bool,
    ) {
        let (level, lists, resources): (_, Vec<_>, Vec<_>) = {
            let now = &replica.state.lock().session;
            let list_of = |key: &String| List::ALL.into_iter().find(|list| list.key() == key);
            let lists = now.lists.difference(&before.lists).filter_map(list_of);
            let resources = now.resources.symmetric_difference(&before.resources);
            (
                now.log_level.clone(),
                lists.collect(),
                resources.cloned().collect(),
            )
        };
        if level.is_some() && level != before.log_level {
            drop(self.request(Method::SetLogLevel, level));
        }
        if lists.is_empty() && resources.is_empty() {
            return;
        }
        let (this, replica) = (self.clone(), replica.clone());
        self.agent.spawn_until_closed(async move {
            let mut news = Vec::new();
            for list in lists {
                this.request(list.method(), json!({})).await;
                news.push((list.changed(), json!({})));
            }
            for uri in resources {
                let params = json!({"uri": uri});
                if replica.state.lock().session.resources.contains(&uri) {
                    this.request(Method::Subscribe, &params).await;
                    news.push((Method::ResourceUpdated, params));
                } else {
                    this.request(Method::Unsubscribe, params).await;
                }
            }
            if has_gap {
                for (method, params) in news {
                    this.agent.peer.reserve().await.notify(method, params);
                }
            }
        });
    }

    /// Closes the session, and takes its permits away first, so that none of its calls can commit
    /// any more.
    pub(super) fn withdraw(&self) {
        self.backend().revoke();
        self.close();
    }
}
