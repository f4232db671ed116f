//! Change notifications: for a whole session before 2026-07-28, and for one `subscriptions/listen`
//! since.

mod changes;
mod following;
mod listener;

use std::sync::Arc;

use serde_json::json;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};
use vivarium_protocol::{List, RpcError, jsonrpc::Params};

use self::following::{Following, Wakes};
pub(crate) use self::{
    changes::{Changes, ResourceWatch},
    listener::{ListenFilter, Listener},
};
use super::{
    Agent,
    guard::Guard,
    request::{Answer, Request, check_uri, raw, uri_of},
};
use crate::{Deployment, backend::Backend};

/// The memory that one copy of an address takes besides its text.
pub(crate) const URI_OVERHEAD: usize = 256;

pub(crate) fn too_many_resources(most: usize) -> RpcError {
    RpcError::invalid_params(format!("At most {most} resources can be followed at once"))
}

pub(crate) struct Subscriptions {
    deployment: Arc<Deployment>,
    agent: Arc<Agent>,
    guard: Arc<Guard>,
    changes: Arc<Changes>,
    /// What the session as a whole follows, once its agent has asked for anything.
    following: Mutex<Option<Following>>,
}

impl Subscriptions {
    pub(super) fn new(
        deployment: &Arc<Deployment>,
        agent: &Arc<Agent>,
        guard: &Arc<Guard>,
        changes: &Arc<Changes>,
    ) -> Arc<Self> {
        Arc::new(Self {
            deployment: deployment.clone(),
            agent: agent.clone(),
            guard: guard.clone(),
            changes: changes.clone(),
            following: Mutex::default(),
        })
    }

    /// Has the agent told of changes to a list that it reads, unless its request is stateless.
    pub async fn note_listed(
        self: &Arc<Self>,
        request: &Request,
        list: List,
    ) -> Result<(), RpcError> {
        if !request.is_stateless() {
            self.following().await.add_list(list).await?;
            self.changes.wake();
        }
        Ok(())
    }

    pub(super) fn subscribe(
        self: &Arc<Self>,
        backend: &Backend,
        request: Request,
        params: Params<'_>,
    ) -> Result<Answer, RpcError> {
        let uri = uri_of(params)?;
        let (this, backend) = (self.clone(), backend.clone());
        Answer::soon(async move {
            let _memory = request.memory;
            this.following().await.add_resource(&backend, uri).await?;
            this.changes.wake();
            raw(json!({}))
        })
    }

    pub(super) fn unsubscribe(
        self: &Arc<Self>,
        request: Request,
        params: Params<'_>,
    ) -> Result<Answer, RpcError> {
        let (this, uri) = (self.clone(), uri_of(params)?);
        Answer::soon(async move {
            let _memory = request.memory;
            if let Some(following) = &mut *this.following.lock().await {
                following.remove_resource(&uri);
            }
            raw(json!({}))
        })
    }

    /// Locks what the session follows, and starts the task that tells of its changes.
    async fn following(self: &Arc<Self>) -> MappedMutexGuard<'_, Following> {
        MutexGuard::map(self.following.lock().await, |following| {
            following.get_or_insert_with(|| {
                self.agent.spawn_until_closed(self.clone().notify_changes());
                self.nothing_followed()
            })
        })
    }

    fn nothing_followed(&self) -> Following {
        Following::new(&self.deployment.context, &self.guard, &self.changes)
    }

    async fn notify_changes(self: Arc<Self>) {
        let mut wakes = Wakes::new(&self.changes);
        loop {
            let (news, poll) = match &mut *self.following.lock().await {
                Some(following) => following.look().await,
                None => return,
            };
            for (method, params) in news {
                self.agent.peer.reserve().await.notify(method, params);
            }
            wakes.next(&self.deployment.context.scope, poll).await;
        }
    }

    pub(super) fn listen(
        self: &Arc<Self>,
        backend: &Backend,
        request: Request,
        params: Params<'_>,
    ) -> Result<Answer, RpcError> {
        let filter = ListenFilter::read(params)?;
        if !filter.task_ids.is_empty() {
            request.require_tasks()?;
        }
        let (this, backend) = (self.clone(), backend.clone());
        Listener::answer(request, move |request, listener| async move {
            this.serve(&backend, &request, &filter, &listener).await
        })
    }

    async fn serve(
        &self,
        backend: &Backend,
        request: &Request,
        filter: &ListenFilter,
        listener: &Listener,
    ) -> Result<(), RpcError> {
        let context = &self.deployment.context;
        self.deployment.offering.refresh().await;
        let (mut following, mut wakes) = (self.nothing_followed(), Wakes::new(&self.changes));
        for list in filter.lists() {
            following.add_list(list).await?;
        }
        for uri in &filter.resource_subscriptions {
            let uri = check_uri(uri.clone())?;
            following.add_resource(backend, uri).await?;
        }
        listener.acknowledge(filter).await;
        let listening = async {
            loop {
                let (news, poll) = following.look().await;
                for (method, params) in news {
                    listener.notify(method, params).await;
                }
                wakes.next(&context.scope, poll).await;
            }
        };
        tokio::select! {
            () = listening => {}
            () = request.cancel.cancelled() => {}
            () = self.agent.input_ended.cancelled() => {}
            () = context.shutdown.draining.cancelled() => {}
        }
        Ok(())
    }
}
