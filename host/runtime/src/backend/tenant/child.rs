//! The session with one of the tenant's deployments.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::{sync::SetOnce, time::timeout};
use vivarium_policy::Grant;
use vivarium_protocol::{Method, RpcError};

use super::{PATIENCE, lists::ListCache, live, relabel::Label};
use crate::{
    Session,
    backend::Endpoint,
    members::{Members, member},
    session::{Binding, Outlet},
};

pub(crate) struct Child {
    pub label: Arc<Label>,
    pub lists: ListCache,
    /// The ids of the child's requests to the agent tell this serial.
    pub serial: u64,
    session: Arc<Session>,
    binding: Arc<Binding>,
    /// Whether the agent has sent a grant since this deployment was in the manifest.
    is_granted: AtomicBool,
    /// The instructions with which the child answered `initialize`, once it has.
    instructions: SetOnce<Option<String>>,
}

impl Child {
    /// Gives None for a session that is not with one deployment.
    pub fn new(
        session: Arc<Session>,
        label: impl FnOnce(&Arc<Binding>) -> Label,
        serial: u64,
    ) -> Option<Arc<Self>> {
        let binding = match session.backend().endpoint() {
            Endpoint::Deployment(binding) => binding.clone(),
            Endpoint::Tenant(_) => return None,
        };
        binding.agent.peer.set_serial(serial);
        binding.reader.leave_to_tenant();
        Some(Arc::new(Self {
            label: Arc::new(label(&binding)),
            lists: ListCache::default(),
            serial,
            session,
            binding,
            is_granted: AtomicBool::new(false),
            instructions: SetOnce::new(),
        }))
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }

    pub fn binding(&self) -> &Arc<Binding> {
        &self.binding
    }

    pub fn prefix(&self) -> &str {
        self.label.prefix.as_str()
    }

    /// The same way to the agent, on which the child's messages get its prefix.
    pub fn relabelled(&self, outlet: &Outlet) -> Outlet {
        let label = self.label.clone();
        outlet.through(move |message| label.message(message))
    }

    /// Hands it a request of the backend's own at once. The future gives the result as the child
    /// wrote it.
    pub fn ask(
        &self,
        method: Method,
        params: impl Serialize,
    ) -> BoxFuture<'static, Result<Members, RpcError>> {
        let (outcome, stopped) = (self.session.request(method, params), self.stopped());
        Box::pin(async move {
            let result = outcome.await.ok_or(stopped)??;
            serde_json::from_str(result.get()).map_err(RpcError::internal)
        })
    }

    /// Hands it a request whose answer nobody needs.
    pub fn tell(&self, method: Method, params: impl Serialize) {
        drop(self.session.request(method, params));
    }

    /// Hands it the agent's answer to a request of its own, less what names other deployments.
    pub fn resolve(&self, id: u64, outcome: Result<&RawValue, RpcError>) {
        let own = live::own_answer(&self.label.prefix, outcome);
        let own = own.as_deref().map_err(RpcError::clone);
        self.binding.agent.peer.resolve(id, own);
    }

    /// The error for a request that the child closed without answering.
    pub fn stopped(&self) -> RpcError {
        let name = &self.binding.deployment.name;
        RpcError::internal(format!("The deployment {name} stopped before it answered"))
    }

    /// Repeats the agent's `initialize`. The child takes requests as soon as this returns, though a
    /// server may still be starting.
    pub fn greet(self: &Arc<Self>, hello: &Members) {
        let (answer, this) = (self.ask(Method::Initialize, hello), self.clone());
        tokio::spawn(async move {
            let result = answer.await.unwrap_or_default();
            let _ = this.instructions.set(member(&result, "instructions"));
            // A server may have brought feature sets.
            this.label.changed.send_replace(());
        });
    }

    pub async fn introduced(&self) {
        self.instructions.wait().await;
    }

    /// What the child has said of itself, or else its manifest's description.
    pub fn instructions(&self) -> String {
        match self.instructions.get() {
            Some(Some(instructions)) => instructions.clone(),
            _ => self
                .binding
                .deployment
                .offer()
                .manifest()
                .description
                .clone(),
        }
    }

    pub fn mark_granted(&self) {
        self.is_granted.store(true, SeqCst);
    }

    /// Its share of the agent's grant, once that has named it.
    pub fn share(&self) -> Option<Grant> {
        let grant = self.binding.guard.grant();
        grant.filter(|_| self.is_granted.load(SeqCst))
    }

    /// Puts a grant in force before returning. The future ends when the calls that lost by it have,
    /// and gives a warning if the grant cannot be stored.
    pub fn impose(&self, grant: Grant) -> BoxFuture<'static, Option<String>> {
        let binding = self.binding.clone();
        let stopped = binding.apply_grant(&self.session.backend(), |_| Some(grant));
        binding.guard.set_provisional(false);
        // What was listed under another grant must not stand in for this one's lists.
        self.lists.forget_pages();
        Box::pin(async move {
            stopped.await;
            // The successor of a closed child stores the grant instead.
            if binding.agent.closed.is_cancelled() {
                return None;
            }
            let stored = binding.enrollment.store().await;
            let _ = timeout(PATIENCE, binding.deployment.background.started()).await;
            let name = &binding.deployment.name;
            stored
                .is_err()
                .then(|| format!("{name}: the grant holds, but cannot be stored"))
        })
    }
}
