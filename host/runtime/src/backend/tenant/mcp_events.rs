//! MCP Events at a tenant's endpoint. A child writes the prefix into its events itself, since its
//! webhook subscriptions go on without this session.

use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use serde_json::{Value, json};
use vivarium_policy::Name;
use vivarium_protocol::{Method, RpcError, json::Object, object};

use super::{
    WaitingRoom,
    child::Child,
    children::Children,
    names::{Prefix, split_name},
    relabel::rename,
};
use crate::{
    members::{Members, member, text_member},
    session::{
        Agent,
        mcp_events::unknown_event,
        request::{Answer, Request, raw},
    },
};

/// What a deployment's events are called at its tenant's endpoint.
pub(crate) struct TenantNames(Prefix);

impl TenantNames {
    pub fn of(deployment: &Name) -> Self {
        Self(Prefix::of(deployment))
    }

    pub fn join(&self, own: &str) -> String {
        self.0.join(own)
    }

    /// Puts the prefix into the links of a list of blocks. A web address needs none.
    pub fn relabel_links(&self, content: &mut Value) {
        for block in content.as_array_mut().into_iter().flatten() {
            let path = match block["type"].as_str() {
                Some("resource_link") => "/uri",
                Some("resource") => "/resource/uri",
                _ => continue,
            };
            if let Some(uri) = block.pointer_mut(path) {
                rename(uri, |uri| self.0.link(uri));
            }
        }
    }
}

pub(super) struct TenantEvents {
    agent: Arc<Agent>,
    children: Arc<Children>,
    /// Whether the client has read the list, and so is told when deployments come and go.
    is_followed: OnceLock<()>,
}

impl TenantEvents {
    pub fn new(agent: &Arc<Agent>, children: &Arc<Children>) -> Arc<Self> {
        Arc::new(Self {
            agent: agent.clone(),
            children: children.clone(),
            is_followed: OnceLock::new(),
        })
    }

    pub fn take(
        self: &Arc<Self>,
        waiting: &WaitingRoom,
        request: Request,
        params: Members,
    ) -> Result<Answer, RpcError> {
        let (this, slot) = (self.clone(), waiting.enter()?);
        if request.method == Method::ListEvents {
            return Answer::soon(async move {
                let events = slot.hold(&request, this.list(&request, &params)).await?;
                raw(object! { "events": events })
            });
        }
        let name = text_member(&params, "name")?;
        Answer::soon(async move {
            let (prefix, _) = split_name(&name).ok_or_else(|| unknown_event(&name))?;
            let child = match this.children.open_child(prefix) {
                Some(child) => Some(child),
                None => {
                    let finding = this.children.wait_for(prefix);
                    let found = request.cancel.run_until_cancelled(finding).await;
                    found.transpose()?.flatten()
                }
            };
            drop(slot);
            let child = child.ok_or_else(|| unknown_event(&name))?;
            child.binding().mcp_events.use_prefix();
            let session = child.session();
            let outcome = session.forward(&request, raw(params)?, &request.outlet);
            outcome.await.unwrap_or_else(|| Err(child.stopped()))
        })
    }

    async fn list(&self, request: &Request, params: &Members) -> Vec<Object> {
        self.children.gather().await;
        if !request.is_stateless() && self.is_followed.set(()).is_ok() {
            self.tell_of_changes();
        }
        let ask = |child: &Arc<Child>| {
            child.binding().mcp_events.use_prefix();
            child.ask(Method::ListEvents, params)
        };
        let lists = join_all(self.children.all().iter().map(ask)).await;
        let events = |list: Members| member::<Vec<Object>>(&list, "events").unwrap_or_default();
        lists.into_iter().flatten().flat_map(events).collect()
    }

    fn tell_of_changes(&self) {
        let (agent, children) = (self.agent.clone(), self.children.clone());
        let (mut changes, mut told) = (children.changes(), children.edition());
        self.agent.spawn_until_closed(async move {
            while changes.changed().await.is_ok() {
                if std::mem::replace(&mut told, children.edition()) != told {
                    let slot = agent.peer.reserve().await;
                    slot.notify(Method::EventsChanged, json!({}));
                }
            }
        });
    }
}
