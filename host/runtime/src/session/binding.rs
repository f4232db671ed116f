//! What a session has with one deployment, whichever backend runs its plugin.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use vivarium_policy::LimitReached;
use vivarium_protocol::{BLOB_SCHEME, Method, Revision, RpcError, jsonrpc::Params};
use vivarium_quota::ConnectionSlot;
use vivarium_store::{Millis, SubscriberId};

use super::{
    Agent, QueuePosition,
    enrollment::Enrollment,
    flow::CallQueue,
    guard::Guard,
    handshake::Introduction,
    manifest::ManifestNotices,
    mcp_events::McpEvents,
    model::ModelCache,
    request::{Answer, Request},
    subscriptions::{Changes, Subscriptions},
    tasks,
};
use crate::{
    Deployment, OpenSession,
    backend::Backend,
    delivery::{
        Outbound,
        claude::ClaudeChannel,
        plain::{self, HostCall, Reader},
    },
    deployment::Context,
};

/// Holds the features that the host provides itself, each of which owns its state.
pub(crate) struct Binding {
    pub deployment: Arc<Deployment>,
    pub agent: Arc<Agent>,
    pub guard: Arc<Guard>,
    pub enrollment: Arc<Enrollment>,
    pub changes: Arc<Changes>,
    pub subscriptions: Arc<Subscriptions>,
    pub manifest: ManifestNotices,
    pub mcp_events: McpEvents,
    pub model: Arc<ModelCache>,
    pub outbound: Arc<Outbound>,
    pub reader: Reader,
    pub claude: ClaudeChannel,
    call_queue: CallQueue,
    opened: Millis,
    /// The session's place among the tenant's `connections`, until it closes.
    connection: Mutex<Option<ConnectionSlot>>,
}

impl Binding {
    pub(super) fn open(
        deployment: &Arc<Deployment>,
        agent: &Arc<Agent>,
        subscriber: SubscriberId,
    ) -> Result<Arc<Self>, LimitReached> {
        let context = &deployment.context;
        let connection = context.account().traffic.take_connection()?;
        let guard = Guard::new(context, agent, subscriber);
        let enrollment = Enrollment::new(deployment, agent, &guard);
        let changes = Arc::new(Changes::default());
        Ok(Arc::new(Self {
            deployment: deployment.clone(),
            agent: agent.clone(),
            subscriptions: Subscriptions::new(deployment, agent, &guard, &changes),
            manifest: ManifestNotices::default(),
            mcp_events: McpEvents::default(),
            model: ModelCache::new(context, &deployment.dispatcher),
            outbound: Outbound::new(deployment, agent, &guard, &enrollment),
            reader: Reader::new(context, &guard, &enrollment),
            claude: ClaudeChannel::default(),
            guard,
            enrollment,
            changes,
            call_queue: CallQueue::default(),
            opened: context.scope.now(),
            connection: Mutex::new(Some(connection)),
        }))
    }

    /// A binding with no session, through which the host acts for a subscriber's agent.
    pub fn for_absent_agent(
        deployment: &Arc<Deployment>,
        subscriber: SubscriberId,
    ) -> Result<Arc<Self>, LimitReached> {
        let (account, limits) = (deployment.account(), &deployment.context.limits);
        let agent = Agent::new(account.clone(), limits.clone(), 0, BLOB_SCHEME.into());
        Self::open(deployment, &agent, subscriber)
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.deployment.context
    }

    /// Passes a request through the guard, and then answers it if it is the host's to answer, or
    /// else hands it to `plugin`.
    pub fn take(
        self: &Arc<Self>,
        backend: &Backend,
        request: Request,
        params: Params<'_>,
        plugin: impl FnOnce(Request) -> Result<Answer, RpcError>,
    ) -> Result<Answer, RpcError> {
        self.guard.admit(&request, params)?;
        if self.guard.may_have_host_tools()
            && let Some(call) = HostCall::read(&request, params)
            && plain::offered(self).contains(&call.tool)
        {
            return call.answer(self, backend, request);
        }
        match request.method {
            Method::Discover if self.claude.is_probed_by(&request) => {
                ClaudeChannel::prefer_handshake(self, plugin(request)?)
            }
            Method::ListTools => {
                self.claude.note_tools_listed();
                plugin(request)
            }
            Method::UpdateGrant => self.update_grant(backend, request, params),
            Method::Manifest if self.agent.is_older_mcpl() => Err(request.unknown_method()),
            Method::Manifest => Answer::now(&self.context().release().advertisement),
            Method::SetLogLevel => {
                self.agent.set_log_level(params)?;
                Answer::now(json!({}))
            }
            Method::Subscribe => self.subscriptions.subscribe(backend, request, params),
            Method::Unsubscribe => self.subscriptions.unsubscribe(request, params),
            Method::Listen => self.subscriptions.listen(backend, request, params),
            Method::GetTask | Method::UpdateTask | Method::CancelTask => {
                let owner = self.guard.subscriber().clone();
                tasks::answer(self.context().scope.clone(), owner, request, params)
            }
            method if method.is_of_events() => self.mcp_events.take(self, request, params),
            Method::RollBack if !request.edge.mcpl => Err(request.unknown_method()),
            _ => plugin(request),
        }
    }

    /// Gives the session the permit with which it begins. Stateless requests may have come first,
    /// under a plain client's.
    pub fn begin(&self) {
        self.guard.begin(self.agent.is_mcpl());
        if self.agent.is_older_mcpl() {
            self.context()
                .warn("An agent declared an MCPL before 0.5, so it gets plain MCP and no pushes");
        }
    }

    /// What the plugin's manifest says of it. The agent of a session with a handshake is told from
    /// now on when that changes.
    pub fn introduction(&self, revision: Revision) -> Introduction {
        let context = self.context();
        let manifest = if revision.is_stateless() {
            context.release().advertisement.clone()
        } else {
            self.manifest.tell(context)
        };
        let release = context.release();
        Introduction {
            server_info: release.server_info.clone(),
            manifest: (!self.agent.is_older_mcpl()).then_some(manifest),
            instructions: release.offer.manifest().description.clone(),
            has_tasks: true,
        }
    }

    /// A request's place among the session's calls that wait for the agent to read.
    pub fn queue_position<'a>(&'a self, request: &'a Request) -> Option<QueuePosition<'a>> {
        request.outlet.flow().position(&self.call_queue)
    }

    pub fn describe(&self) -> OpenSession {
        let revision = match self.agent.handshake() {
            Some(handshake) => Some(handshake.edge.revision),
            None => self.enrollment.is_stateless().then_some(Revision::NEWEST),
        };
        OpenSession {
            subscriber: self.guard.subscriber().clone(),
            opened: self.opened,
            revision,
            is_mcpl: self.agent.is_mcpl(),
            permit: self.guard.permit(),
        }
    }

    pub fn close(&self) {
        if self.deployment.sessions.remove(self) {
            self.connection.lock().take();
            self.agent.close();
            self.enrollment.leave();
        }
    }
}
