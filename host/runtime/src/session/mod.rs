//! One agent's conversation with one endpoint.
//!
//! A [`Session`] parses each message once, keeps the handshake, and writes and cancels responses.
//! Its [`Backend`] answers the requests. Where that is a deployment, every message in either
//! direction passes the session's [`guard`].

mod agent;
mod batch;
mod binding;
pub(crate) mod enrollment;
pub(crate) mod flow;
pub(crate) mod grants;
pub(crate) mod guard;
pub(crate) mod handshake;
mod manifest;
pub(crate) mod mcp_events;
mod model;
pub(crate) mod observer;
mod outlet;
pub(crate) mod peer;
pub(crate) mod replica;
pub(crate) mod request;
mod respond;
mod router;
pub(crate) mod subscriptions;
pub(crate) mod tasks;

use std::sync::Arc;

use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use vivarium_policy::{Limit, LimitReached, Limits, Name};
use vivarium_protocol::{BLOB_SCHEME, Message, envelope::Meta, json};
use vivarium_quota::Account;
use vivarium_store::SubscriberId;

use self::respond::Unfinished;
pub(crate) use self::{agent::Agent, binding::Binding, flow::QueuePosition, observer::Severity};
pub use self::{
    flow::Throttle,
    outlet::{HostMessage, Outgoing, Outlet},
    replica::{Found, Replica, Replicas, Unsaved},
};
use crate::{Deployment, TenantDeployments, backend::Backend};

pub struct SessionOptions {
    pub subscriber: SubscriberId,
    /// The address, ending in `/`, under which this agent fetches blobs.
    pub blob_base: Arc<str>,
}

/// A transport must [`close`](Session::close) it, since its running requests keep it alive.
pub struct Session {
    agent: Arc<Agent>,
    /// The backend is replaced when a deployment's new plugin needs another.
    backend: RwLock<Backend>,
    unfinished: Unfinished,
}

/// What became of a message.
pub enum Handled {
    /// Write out what the outlet already holds, and then this.
    Reply(Outgoing),
    /// The response will come through the outlet, unless the request is cancelled.
    Later,
    /// The message needs no answer.
    Done,
}

impl Session {
    pub(crate) fn for_deployment(
        deployment: &Arc<Deployment>,
        options: SessionOptions,
    ) -> Result<(Arc<Self>, Arc<Binding>), LimitReached> {
        let limits = deployment.context.limits.clone();
        // This leaves room for requests of other kinds above the session's calls.
        let calls = limits.size(Limit::QueuedCalls) + limits.size(Limit::Instances);
        let account = deployment.account().clone();
        let agent = Agent::new(account, limits, 2 * calls + 256, options.blob_base);
        let binding = Binding::open(deployment, &agent, options.subscriber)?;
        Ok((Self::new(agent, Backend::for_deployment(&binding)), binding))
    }

    /// Opens a session with all of a tenant's deployments. Call [`Self::deployments_changed`]
    /// whenever `deployments` may give others.
    pub fn for_tenant(
        tenant: &Name,
        account: Arc<Account>,
        deployments: TenantDeployments,
    ) -> Arc<Self> {
        // The session with each deployment bounds its own requests, and has its own blobs.
        let agent = Agent::new(account, Arc::default(), usize::MAX, BLOB_SCHEME.into());
        let backend = Backend::for_tenant(tenant, &agent, deployments);
        Self::new(agent, backend)
    }

    fn new(agent: Arc<Agent>, backend: Backend) -> Arc<Self> {
        Arc::new(Self {
            agent,
            backend: RwLock::new(backend),
            unfinished: Unfinished::default(),
        })
    }

    pub(crate) fn backend(&self) -> Backend {
        self.backend.read().clone()
    }

    /// Moves on to the deployment's new release before returning. The future ends when the work
    /// that lost by that has.
    pub(crate) fn follow_release(&self) -> impl Future<Output = ()> + use<> {
        self.backend.write().follow_release()
    }

    /// Has a session with a tenant look again at which deployments it should hold.
    pub fn deployments_changed(&self) {
        self.backend().deployments_changed();
    }

    /// Whether it takes up one of the deployment's `sessions`.
    pub fn holds(&self, deployment: &Arc<Deployment>) -> bool {
        self.backend().holds(deployment)
    }

    /// Notes that the agent has started this process, and speaks on its standard input and output.
    pub fn note_stdio(&self) {
        self.backend().note_stdio();
    }

    pub(crate) fn blob_base(&self) -> &Arc<str> {
        &self.agent.blob_base
    }

    pub fn limits(&self) -> &Limits {
        &self.agent.limits
    }

    /// Whether the agent has opened with `initialize`, or with a request that needs none.
    pub fn is_initialized(&self) -> bool {
        self.agent.handshake().is_some() || self.backend().has_stateless_agent()
    }

    /// Sets the way for messages that belong to no request, replacing any earlier outlet.
    pub fn attach(&self, outlet: Outlet) {
        self.backend().attach(outlet);
    }

    /// Resolves when the agent's next message should be read. That slows an agent down instead of
    /// having its calls refused, while the queue is moving.
    pub async fn room(&self) {
        let crowded = self.backend.read().crowded();
        if let Some(dispatcher) = crowded {
            dispatcher.room().await;
        }
    }

    /// Handles the text of one message, without waiting. What belongs to it goes to `outlet`.
    pub fn receive(self: &Arc<Self>, text: &str, outlet: &Outlet) -> Handled {
        let text = &*json::mend(text);
        let receive_one = |text: &str, outlet: &Outlet| self.receive_one(text, outlet);
        if let Some(handshake) = self.agent.handshake()
            && batch::is_allowed(&handshake.edge)
            && let Some(handled) = batch::receive(text, outlet, &self.agent.tasks, receive_one)
        {
            return handled;
        }
        receive_one(text, outlet)
    }

    fn receive_one(self: &Arc<Self>, text: &str, outlet: &Outlet) -> Handled {
        match Message::parse(text, self.limits().size(Limit::JsonDepth)) {
            Ok(message) => self.handle(message, outlet),
            Err(bad) => Handled::Reply(Outgoing::error(bad.id.as_ref(), &bad.error)),
        }
    }

    /// Handles a message that the transport has parsed.
    pub fn handle(self: &Arc<Self>, message: Message<'_>, outlet: &Outlet) -> Handled {
        let meta = match &message {
            Message::Request { params, .. } => Meta::of(*params),
            _ => Meta::default(),
        };
        self.answer(message, meta, outlet)
    }

    /// Handles a message whose `_meta` the transport has read too.
    pub fn answer(self: &Arc<Self>, message: Message<'_>, meta: Meta, outlet: &Outlet) -> Handled {
        match message {
            Message::Request { id, method, params } => {
                return self.respond(id, &method, params, meta, outlet);
            }
            Message::Notification { method, params } => {
                if let Some(method) = vivarium_protocol::Method::parse(&method) {
                    self.notice(method, params, outlet);
                }
            }
            Message::Response { id, outcome } => self.resolve(id, outcome),
        }
        Handled::Done
    }

    pub fn is_idle(&self) -> bool {
        self.agent.is_idle()
    }

    /// Notes that the agent will send no more, and resolves when every request so far has been
    /// answered.
    pub async fn answered(&self) {
        self.backend().end_input();
        self.agent.tasks.close();
        self.agent.tasks.wait().await;
    }

    pub fn is_closed(&self) -> bool {
        self.agent.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.agent.closed.cancelled().await;
    }

    /// A token that is cancelled once the session is closed or dropped.
    pub fn closing(&self) -> CancellationToken {
        self.agent.closed.child_token()
    }

    /// Ends the session and stops its calls. Its subscriber lives on, unless it is transient.
    pub fn close(&self) {
        self.backend().close();
    }
}

/// A WebSocket whose upgrade fails is dropped without being closed.
impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}
