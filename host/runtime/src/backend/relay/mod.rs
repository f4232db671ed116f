//! The backend for a plugin that is an MCP server itself.
//!
//! The host stays the agent's server: it keeps the handshake, the grant, the subscriptions and the
//! outbox. Towards the server it is a client with ids of its own. So nothing that the server writes
//! reaches the agent as it stands, and either side may speak any revision.
//!
//! [`forward`] takes an agent's request to the server and [`inbound`] reads what the server writes.
//! The [`link`] carries both, and the [`supervisor`] decides when a server runs. One that sends
//! events outlasts its session, among the deployment's [`residents`]. Any other starts only when
//! its [`stored`] answers are not enough.

mod attachment;
mod channels;
mod content;
mod events;
mod first_call;
mod forward;
mod home;
mod home_turns;
mod inbound;
mod introduction;
mod link;
mod listing;
mod lists;
mod live;
mod notices;
mod parked;
mod question_rules;
mod questions;
mod remote;
mod requests;
mod residents;
mod server;
mod servers;
mod settings;
mod slots;
mod stored;
mod supervisor;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::{FutureExt as _, future::BoxFuture};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::time::timeout;
use vivarium_protocol::{Edge, List, Method, Revision, RpcError, json::Object, jsonrpc::Params};
use vivarium_quota::Weigh as _;

use self::{
    attachment::Client, forward::RelayedRequest, introduction::Words, parked::ParkedRequests,
    supervisor::Supervisor,
};
pub(crate) use self::{
    residents::Residents,
    servers::{HostServers, Servers},
};
use crate::{
    audit::Verdict,
    delivery,
    session::{
        Binding,
        flow::overloaded,
        request::{Answer, Request, raw, resource_not_found, uri_of},
        subscriptions::{ResourceWatch, URI_OVERHEAD},
    },
};

/// An agent's handshake does not wait for a compiler, nor long for a server. The manifest then
/// speaks for the server.
const LOAD_PATIENCE: Duration = Duration::from_secs(1);
const START_PATIENCE: Duration = Duration::from_secs(5);
/// A followed address is kept this often in what a server has been told.
const URI_COPIES: usize = 4;

pub(crate) struct Relay {
    binding: Arc<Binding>,
    client: Arc<Client>,
    /// The session's own supervisor, or the one that it has borrowed from its subscriber.
    supervisor: Mutex<Arc<Supervisor>>,
    parked: Arc<ParkedRequests>,
    showed_tools: AtomicBool,
}

impl Relay {
    pub(super) fn new(binding: &Arc<Binding>) -> Arc<Self> {
        let client = Client::new(binding);
        Arc::new(Self {
            binding: binding.clone(),
            supervisor: Mutex::new(Supervisor::new(&client)),
            parked: ParkedRequests::new(binding.context(), &binding.agent),
            showed_tools: AtomicBool::new(false),
            client,
        })
    }

    pub(super) fn binding(&self) -> &Arc<Binding> {
        &self.binding
    }

    /// The supervisor that serves the session now. Another session may have taken the last one.
    fn supervisor(&self) -> MutexGuard<'_, Arc<Supervisor>> {
        let mut supervisor = self.supervisor.lock();
        if !supervisor.attachment.is_with(&self.client) {
            *supervisor = Supervisor::new(&self.client);
        }
        supervisor
    }

    /// The supervisor to ask for a server. A session that has none yet borrows its subscriber's, if
    /// that is to be had.
    fn attend(&self) -> Arc<Supervisor> {
        let mut supervisor = self.supervisor();
        if supervisor.latest().is_none() && !supervisor.attachment.is_kept() {
            *supervisor = self.binding.deployment.residents.join(&supervisor);
        }
        supervisor.clone()
    }

    /// Closes the session. Its server goes on if the subscriber waits for events.
    pub(super) fn close(&self) {
        self.supervisor.lock().attachment.leave(&self.client);
        self.binding.close();
        self.binding.deployment.residents.wake();
    }

    pub(super) fn open(self: &Arc<Self>, edge: &Edge) -> Result<Answer, RpcError> {
        self.binding.begin();
        let (this, revision) = (self.clone(), edge.revision);
        Answer::soon(async move {
            let result = this.introduce(revision).await;
            this.binding.enrollment.enrol().await;
            raw(result)
        })
    }

    /// Puts what the server says of itself into the host's answer to `initialize` or
    /// `server/discover`.
    async fn introduce(&self, revision: Revision) -> Object {
        let words = match self.stored_words().await {
            Some(words) => Some(words),
            None => self.ask_for_words().await,
        };
        let mut introduction = self.binding.introduction(revision);
        introduction.has_tasks = false;
        if let Some(words) = words {
            words.add_to(&mut introduction);
        }
        introduction.result(revision)
    }

    async fn stored_words(&self) -> Option<Words> {
        let (stored, deployment) = (self.stored().await?, &self.binding.deployment);
        Some(Words::approved(deployment, &stored.release, stored.greeting()?).await)
    }

    /// Starts the server, and gives None if that takes too long.
    async fn ask_for_words(&self) -> Option<Words> {
        let supervisor = self.attend();
        // A borrowed server has the stored grant's permissions, which the agent is about to repeat.
        let may_differ = supervisor.attachment.is_kept() && !self.binding.guard.has_grant();
        let running = supervisor.running().filter(|_| may_differ);
        let server = running.unwrap_or_else(|| supervisor.current());
        let _ = timeout(LOAD_PATIENCE, server.release.loaded()).await.ok()?;
        let introduction = timeout(START_PATIENCE, server.ready()).await.ok()?.ok()?;
        Some(introduction.words.clone())
    }

    pub(super) fn take(
        self: &Arc<Self>,
        request: Request,
        params: Params<'_>,
    ) -> Result<Answer, RpcError> {
        let this = self.clone();
        if request.method == Method::Discover {
            return Answer::soon(async move {
                let _memory = request.memory;
                raw(this.introduce(request.edge.revision).await)
            });
        }
        if request.method == Method::ReadResource && names_events(params) {
            let uri = uri_of(params)?;
            return Answer::soon(async move {
                let (binding, guard) = (&this.binding, &this.binding.guard);
                if !guard.view().shows_events() {
                    guard.audit_refusal(&request, "", Verdict::Invalid);
                    return Err(resource_not_found(&uri, "Resource not found"));
                }
                let position = binding.queue_position(&request);
                delivery::events::read(binding.context(), guard, position, &request.edge, &uri)
                    .await
            });
        }
        RelayedRequest::new(this, request).relay(params)
    }

    pub(super) fn notify(&self, method: Method, params: Params<'_>) -> Result<(), RpcError> {
        match method {
            Method::RootsChanged => self.tell(method, json!({})),
            Method::InferenceChunk => {
                let mut params: Object = params.parse()?;
                let ours = params.get("requestId").and_then(Value::as_u64);
                let server = self.supervisor().latest();
                let its = server
                    .zip(ours)
                    .and_then(|(it, id)| it.live.streaming_id(id));
                let Some(its) = its else {
                    return Err(RpcError::invalid_params("no streaming request has that id"));
                };
                params.insert("requestId".into(), json!(its));
                self.tell(method, params.into())
            }
            _ => Ok(()),
        }
    }

    /// Passes a notification on, if a server is running.
    fn tell(&self, method: Method, params: Value) -> Result<(), RpcError> {
        let agent = &self.binding.agent;
        let Some(server) = self.supervisor().latest() else {
            return Ok(());
        };
        if !server.is_introduced() || agent.check_room().is_err() {
            return Ok(());
        }
        let held = agent.account.reserve(params.weight()).map_err(overloaded)?;
        let client = self.client.clone();
        let mut telling = Box::pin(async move {
            let _held = held;
            let _in_order = client.in_order.lock().await;
            let _ = server.link.notify(method, params).await;
        });
        // The first poll happens here, so that the message takes its place in the agent's order.
        if tokio::task::unconstrained(&mut telling)
            .now_or_never()
            .is_none()
        {
            agent.tasks.spawn(telling);
        }
        Ok(())
    }

    pub(super) fn narrow(&self) -> BoxFuture<'static, ()> {
        let shows_tools = self.binding.guard.view().shows_tools();
        if self.showed_tools.swap(shows_tools, SeqCst) != shows_tools {
            self.binding.changes.report_list(List::Tools);
        }
        self.client.shown.check(&self.binding);
        self.supervisor().narrow()
    }

    /// Keeps the server subscribed to a resource, across its restarts.
    pub(super) async fn watch_resource(
        &self,
        uri: &str,
    ) -> Result<Option<ResourceWatch>, RpcError> {
        if uri.starts_with(delivery::events::URI) {
            return Ok(None);
        }
        let weight = URI_COPIES * (uri.len() + URI_OVERHEAD);
        let held = self.binding.agent.account.reserve(weight);
        let watch = self.binding.changes.watch(uri, held.map_err(overloaded)?);
        let supervisor = self.attend();
        supervisor.keep_running();
        supervisor.ready().await?;
        Ok(Some(watch))
    }

    pub(super) fn can_move(&self) -> bool {
        !link::holds_session(&self.binding.context().release())
    }
}

/// Whether a request reads the deployment's events, which are the host's resource.
fn names_events(params: Params<'_>) -> bool {
    let params: Object = params.parse().unwrap_or_default();
    let uri = params.get("uri").and_then(Value::as_str);
    uri.is_some_and(|uri| uri.starts_with(delivery::events::URI))
}
