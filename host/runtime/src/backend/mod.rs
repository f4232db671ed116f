//! What answers a session's requests. No code outside this folder knows which kind it has.
//!
//! A [`Backend`] opens, takes a typed request, is told of a narrowing, and closes. It is an enum so
//! that a native call stays a direct one.

mod channels;
mod native;
mod relay;
mod rounds;
mod tenant;

use std::{fmt::Display, sync::Arc};

use futures_util::future::{BoxFuture, OptionFuture};
use serde_json::{Value, value::RawValue};
use vivarium_package::{Kind, Plugin};
use vivarium_policy::{Grant, Name};
use vivarium_protocol::{Edge, Method, RpcError, jsonrpc::Params};
use vivarium_sandbox::Level;

pub(crate) use self::channels::channels;
pub(crate) use self::relay::{HostServers, Residents, Servers};
pub(crate) use self::tenant::TenantNames;
pub use self::tenant::{PendingSession, TenantDeployments, mirrored_arguments_in_tenant};
use self::{native::Native, relay::Relay, tenant::Tenant};
use crate::{
    Deployment,
    delivery::claude::ClaudeChannel,
    deployment::{calls::Dispatcher, catalog::Catalog},
    session::{
        Agent, Binding, Outlet,
        request::{Answer, Request},
        subscriptions::ResourceWatch,
    },
};

/// How a plugin is run. A release carries it, and only this folder can read it.
#[derive(Clone, Copy)]
pub(crate) struct Profile(Kind);

impl Profile {
    pub fn of(plugin: &Plugin) -> Self {
        Self(plugin.kind)
    }

    fn is_relayed(self) -> bool {
        self.0.is_server()
    }
}

#[derive(Clone)]
pub(crate) enum Backend {
    /// A plugin that implements our WIT, or a library component.
    Native(Arc<Native>),
    /// Something that speaks MCP itself.
    Relay(Arc<Relay>),
    /// All of a tenant's deployments, with a child session for each.
    Tenant(Arc<Tenant>),
}

impl Backend {
    /// The backend for the plugin that the deployment runs now.
    pub fn for_deployment(binding: &Arc<Binding>) -> Self {
        if binding.context().release().profile.is_relayed() {
            Self::Relay(Relay::new(binding))
        } else {
            Self::Native(Native::new(binding))
        }
    }

    pub fn for_tenant(tenant: &Name, agent: &Arc<Agent>, deployments: TenantDeployments) -> Self {
        Self::Tenant(Tenant::new(tenant, agent, deployments))
    }

    fn endpoint(&self) -> Endpoint<'_> {
        match self {
            Self::Native(native) => Endpoint::Deployment(native.binding()),
            Self::Relay(relay) => Endpoint::Deployment(relay.binding()),
            Self::Tenant(tenant) => Endpoint::Tenant(tenant),
        }
    }

    /// Answers `initialize`, once the session has taken the handshake.
    pub fn open(&self, edge: &Edge, params: Params<'_>) -> Result<Answer, RpcError> {
        let (binding, answer) = match self {
            Self::Native(native) => (native.binding(), native.open(edge)?),
            Self::Relay(relay) => (relay.binding(), relay.open(edge)?),
            Self::Tenant(tenant) => return tenant.open(edge, params),
        };
        ClaudeChannel::greet(binding, edge, params, answer)
    }

    pub fn note_stdio(&self) {
        if let Endpoint::Deployment(binding) = self.endpoint() {
            binding.claude.note_stdio();
        }
    }

    /// Prepares for a request that stands by itself.
    pub fn open_stateless(&self) {
        match self.endpoint() {
            Endpoint::Deployment(binding) => binding.enrollment.admit_stateless(),
            Endpoint::Tenant(tenant) => tenant.children().start(),
        }
    }

    pub fn has_stateless_agent(&self) -> bool {
        match self.endpoint() {
            Endpoint::Deployment(binding) => binding.enrollment.is_stateless(),
            Endpoint::Tenant(tenant) => tenant.children().is_started(),
        }
    }

    /// Takes a request. A deployment's passes its guard first, and a tenant's passes the guard of
    /// each child that it reaches.
    pub fn take(&self, request: Request, params: Params<'_>) -> Result<Answer, RpcError> {
        let pass = |request| self.pass(request, params);
        match self.endpoint() {
            Endpoint::Deployment(binding) => binding.take(self, request, params, pass),
            Endpoint::Tenant(_) => pass(request),
        }
    }

    /// Takes a request that has passed the guard, and is not the host's to answer.
    pub fn pass(&self, request: Request, params: Params<'_>) -> Result<Answer, RpcError> {
        match self {
            Self::Native(native) => native.take(request, params),
            Self::Relay(relay) => relay.take(request, params),
            Self::Tenant(tenant) => tenant.take(request, params),
        }
    }

    /// The approved catalog of the plugin's own tools, unless it is a server that cannot say.
    pub async fn catalog(&self) -> Option<Arc<Catalog>> {
        match self {
            Self::Native(native) => {
                let release = native.binding().deployment.offering.refresh().await;
                Some(release.catalog())
            }
            Self::Relay(relay) => relay.catalog().await.ok(),
            Self::Tenant(_) => None,
        }
    }

    /// Takes a notification that has no form as a request, or a narrowing of the grant.
    pub fn notify(
        &self,
        method: Method,
        params: Params<'_>,
        outlet: &Outlet,
    ) -> Result<(), RpcError> {
        let binding = match self.endpoint() {
            Endpoint::Deployment(binding) => binding,
            Endpoint::Tenant(tenant) => {
                tenant.notify(method, params, outlet);
                return Ok(());
            }
        };
        binding.guard.check(method)?;
        match (self, method) {
            (_, Method::UpdateGrant) => binding.narrow_grant(self, params),
            (Self::Relay(relay), _) => relay.notify(method, params),
            (_, Method::InferenceChunk) => binding.outbound.inference.take_chunk(params),
            _ => Ok(()),
        }
    }

    /// Hears that the permit, the plugin or a secret has changed, and stops what no longer fits
    /// before returning. The future ends when that has done its last I/O. A native call needs no
    /// telling, since its ticket is revoked.
    pub fn narrow(&self) -> OptionFuture<BoxFuture<'static, ()>> {
        match self {
            Self::Relay(relay) => Some(relay.narrow()).into(),
            Self::Native(_) | Self::Tenant(_) => None.into(),
        }
    }

    /// Moves on to the deployment's new release, and becomes another kind if its plugin needs that.
    pub fn follow_release(&mut self) -> BoxFuture<'static, ()> {
        let Endpoint::Deployment(binding) = self.endpoint() else {
            return Box::pin(async {});
        };
        let binding = binding.clone();
        let mut replaced = None;
        if binding.context().release().profile.is_relayed() != matches!(self, Self::Relay(_)) {
            replaced = Some(std::mem::replace(self, Self::for_deployment(&binding)).narrow());
        }
        let followed = binding.follow_release(self);
        Box::pin(async move {
            OptionFuture::from(replaced).await;
            followed.await;
        })
    }

    pub fn close(&self) {
        if let Self::Relay(relay) = self {
            return relay.close();
        }
        match self.endpoint() {
            Endpoint::Deployment(binding) => binding.close(),
            Endpoint::Tenant(tenant) => tenant.children().close(),
        }
    }

    /// Has the backend report a resource's changes itself. Gives None if the store shows them.
    pub async fn watch_resource(&self, uri: &str) -> Result<Option<ResourceWatch>, RpcError> {
        match self {
            Self::Relay(relay) => relay.watch_resource(uri).await,
            Self::Native(_) | Self::Tenant(_) => Ok(None),
        }
    }

    /// The queue for which the agent's input should wait, if it is full. One busy deployment must
    /// not stop the input of a session with a whole tenant.
    pub fn crowded(&self) -> Option<Arc<Dispatcher>> {
        let Self::Native(native) = self else {
            return None;
        };
        let dispatcher = &native.binding().deployment.dispatcher;
        dispatcher.pool.is_full().then(|| dispatcher.clone())
    }

    /// MCP's `Implementation`, with which a stateless result is signed.
    pub fn server_info(&self) -> Arc<Value> {
        match self.endpoint() {
            Endpoint::Deployment(binding) => binding.context().release().server_info.clone(),
            Endpoint::Tenant(tenant) => tenant.server_info().clone(),
        }
    }

    pub fn attach(&self, outlet: Outlet) {
        match self.endpoint() {
            Endpoint::Deployment(binding) => binding.agent.peer.attach(outlet),
            Endpoint::Tenant(tenant) => tenant.children().attach(outlet),
        }
    }

    /// Takes the agent's answer to a request of the host's.
    pub fn resolve(&self, id: u64, outcome: Result<&RawValue, RpcError>) {
        match self.endpoint() {
            Endpoint::Deployment(binding) => binding.agent.peer.resolve(id, outcome),
            Endpoint::Tenant(tenant) => tenant.children().resolve(id, outcome),
        }
    }

    /// Hears that the agent will send nothing more.
    pub fn end_input(&self) {
        match self.endpoint() {
            Endpoint::Deployment(binding) => binding.agent.input_ended.cancel(),
            Endpoint::Tenant(tenant) => tenant.children().end_input(),
        }
    }

    pub fn deployments_changed(&self) {
        if let Self::Tenant(tenant) = self {
            tenant.children().refresh();
        }
    }

    pub fn holds(&self, deployment: &Arc<Deployment>) -> bool {
        let bindings = self.bindings();
        bindings
            .iter()
            .any(|it| Arc::ptr_eq(&it.deployment, deployment))
    }

    /// Takes every permit away, so that no call can commit any more.
    pub fn revoke(&self) {
        for binding in self.bindings() {
            binding.guard.revoke();
        }
    }

    fn bindings(&self) -> Vec<Arc<Binding>> {
        match self.endpoint() {
            Endpoint::Deployment(binding) => vec![binding.clone()],
            Endpoint::Tenant(tenant) => tenant.children().bindings(),
        }
    }

    /// Whether another host can take the session over.
    pub fn can_move(&self) -> bool {
        match self {
            Self::Relay(relay) => relay.can_move(),
            Self::Native(_) | Self::Tenant(_) => true,
        }
    }

    /// Takes over a session from another host. The host's requests get ids of this `serial` or
    /// above, and `initialize` repeats the agent's handshake.
    pub fn resume(&self, serial: u64, grant: Option<Grant>, initialize: impl FnOnce()) {
        match self.endpoint() {
            Endpoint::Deployment(binding) => {
                binding.agent.peer.set_serial(serial);
                initialize();
                if let Some(grant) = grant {
                    binding.inherit_grant(self, &grant);
                }
            }
            Endpoint::Tenant(tenant) => {
                tenant.children().inherit(serial, grant);
                initialize();
            }
        }
    }

    /// Writes to the deployment's log. A tenant's endpoint has none.
    pub fn log(&self, level: Level, text: impl Display) {
        if let Endpoint::Deployment(binding) = self.endpoint() {
            binding.context().log(level, text);
        }
    }

    /// Logs the error of a notification, which gets no reply.
    pub fn complain(&self, method: Method, error: &RpcError) {
        let text = format_args!("In an agent's {method}: {}", error.message);
        self.log(Level::Warning, text);
    }
}

/// What a backend stands for, for the work in which a native plugin and a relayed one are alike.
enum Endpoint<'a> {
    Deployment(&'a Arc<Binding>),
    Tenant(&'a Tenant),
}
