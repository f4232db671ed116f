//! The backend for all of a tenant's deployments at once, with a child session for each.
//!
//! A child does all that it would do alone, its guard included, and writes to the agent's own
//! outlet through a [`relabel::Label`]. So the order of its messages, their back-pressure and its
//! grant hold as they do on its own endpoint. This backend only routes requests by their prefix,
//! and answers those that concern every child.

mod child;
mod children;
mod forward;
mod introduction;
mod listen;
mod lists;
mod live;
mod mcp_events;
mod names;
mod read_events;
mod relabel;

use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, join_all};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use vivarium_policy::{HostTool, Name};
use vivarium_protocol::{Edge, Method, Mirrored, RpcError, code, jsonrpc::Params};
use vivarium_sandbox::Stop;

pub(crate) use self::mcp_events::TenantNames;
use self::{
    children::Children,
    introduction::Announcer,
    live::{Live, RegisteredChannels},
    mcp_events::TenantEvents,
    names::{Prefix, split_name},
};
use crate::{
    Deployment, Session,
    delivery::plain::HostCall,
    deployment::calls::CallError,
    members::Members,
    session::{
        Agent, Outlet,
        grants::read_grant,
        request::{Answer, Request, raw, uri_of},
    },
};

/// How long what concerns every deployment waits for the slowest.
const PATIENCE: Duration = Duration::from_secs(2);
/// How many requests may wait that no child has taken on. Each child bounds its own.
const MAX_WAITING: usize = 256;

/// Opens a session on one deployment, or says why not. It does nothing until it is polled.
pub type PendingSession = BoxFuture<'static, Result<Arc<Session>, String>>;

/// Gives the deployments that a session with a tenant should hold at this moment.
pub type TenantDeployments = Box<dyn Fn() -> Vec<(Name, PendingSession)> + Send + Sync>;

pub(crate) struct Tenant {
    agent: Arc<Agent>,
    server_info: Arc<Value>,
    events: Arc<TenantEvents>,
    children: Arc<Children>,
    announcer: Arc<Announcer>,
    live: Arc<Live>,
    waiting: WaitingRoom,
}

impl Tenant {
    pub(super) fn new(
        name: &Name,
        agent: &Arc<Agent>,
        deployments: TenantDeployments,
    ) -> Arc<Self> {
        let server_info = Arc::new(json!({"name": name, "version": env!("CARGO_PKG_VERSION")}));
        let channels = RegisteredChannels::new(agent);
        let children = Children::new(agent, deployments, &server_info, &channels);
        let waiting = WaitingRoom(Arc::new(Semaphore::new(MAX_WAITING)));
        Arc::new(Self {
            events: TenantEvents::new(agent, &children),
            agent: agent.clone(),
            server_info,
            announcer: Announcer::new(agent, &children),
            live: Live::new(agent, &children, &waiting, channels),
            children,
            waiting,
        })
    }

    pub(super) fn server_info(&self) -> &Arc<Value> {
        &self.server_info
    }

    pub(super) fn children(&self) -> &Arc<Children> {
        &self.children
    }

    pub(super) fn open(
        self: &Arc<Self>,
        edge: &Edge,
        params: Params<'_>,
    ) -> Result<Answer, RpcError> {
        self.children.greet(params.parse()?);
        self.children.start();
        let (this, revision) = (self.clone(), edge.revision);
        let outcome = async move {
            let introduced = async {
                this.children.gather().await;
                join_all(this.children.all().iter().map(|it| it.introduced())).await;
            };
            let _ = tokio::time::timeout(PATIENCE, introduced).await;
            let introduction = introduction::of(&this.agent, &this.children, &this.server_info);
            if let Some(manifest) = &introduction.manifest {
                this.announcer.note_manifest(manifest);
            }
            raw(introduction.result(revision))
        };
        if edge.mcpl {
            self.live.start();
        }
        let announcer = self.announcer.clone();
        Answer::in_order(outcome, move || announcer.start())
    }

    pub(super) fn take(
        self: &Arc<Self>,
        request: Request,
        params: Params<'_>,
    ) -> Result<Answer, RpcError> {
        let (method, members) = (request.method, params.parse::<Members>()?);
        let (children, waiting) = (&self.children, &self.waiting);
        if let Some(list) = method.list() {
            let cursors = lists::read_cursors(&members)?;
            let (this, slot) = (self.clone(), waiting.enter()?);
            return Answer::soon(async move {
                let merging = async {
                    this.children.gather().await;
                    if !request.is_stateless() && cursors.is_none() {
                        this.announcer.note_listed(list);
                    }
                    lists::merge(&this.children, &request, list, cursors, &members).await
                };
                slot.hold(&request, merging).await?
            });
        }
        if let Some(call) = HostCall::read(&request, params)
            && call.tool == HostTool::ReadEvents
        {
            return read_events::answer(call, &self.agent, children, waiting.enter()?, request);
        }
        match method {
            Method::Discover => self.discover(request),
            Method::Manifest if self.agent.is_older_mcpl() => Err(request.unknown_method()),
            Method::Manifest => Answer::now(introduction::manifest(children)),
            Method::UpdateGrant => self.update_grant(request, params),
            _ if method.is_of_events() => self.events.take(waiting, request, members),
            Method::Listen => {
                listen::answer(&self.agent, children, waiting.enter()?, request, params)
            }
            Method::SetLogLevel => {
                self.agent.set_log_level(params)?;
                children.tell_log_level();
                Answer::now(json!({}))
            }
            Method::Subscribe | Method::Unsubscribe => {
                children.note_subscription(uri_of(params)?, method == Method::Subscribe)?;
                forward::answer(&self.agent, children, waiting, request, members)
            }
            _ if Live::takes(method) => self.live.take(request, members),
            _ => forward::answer(&self.agent, children, waiting, request, members),
        }
    }

    fn discover(self: &Arc<Self>, request: Request) -> Result<Answer, RpcError> {
        self.children.start();
        let (this, slot) = (self.clone(), self.waiting.enter()?);
        Answer::soon(async move {
            slot.hold(&request, this.children.gather()).await?;
            let introduction = introduction::of(&this.agent, &this.children, &this.server_info);
            raw(introduction.result(request.edge.revision))
        })
    }

    fn update_grant(&self, request: Request, params: Params<'_>) -> Result<Answer, RpcError> {
        let given = read_grant(&request, params)?;
        let slot = self.waiting.enter()?;
        self.agent.receipts.owe();
        let (receipt, granted) = self.children.share_out(given.as_ref().ok());
        let (agent, is_valid) = (self.agent.clone(), given.is_ok());
        let outcome = async move {
            let _memory = request.memory;
            let receipt = receipt.await;
            let replicated = agent.replicated().await;
            given.and(replicated)?;
            raw(receipt)
        };
        let agent = self.agent.clone();
        Answer::in_order(outcome, move || {
            for child in granted {
                child.binding().receipt_sent(is_valid);
            }
            agent.receipts.pay();
            drop(slot);
        })
    }

    pub(super) fn notify(&self, method: Method, params: Params<'_>, outlet: &Outlet) {
        match method {
            Method::UpdateGrant => self.children.narrow(params),
            Method::InferenceChunk => self.live.pass_chunk(params, outlet),
            // A request keeps its id in its child, and the other children know no such id.
            Method::Cancelled | Method::RootsChanged => {
                for child in self.children.all() {
                    child.session().notice(method, params, outlet);
                }
            }
            _ => {}
        }
    }
}

/// Bounds the requests that wait for children to start or to answer.
#[derive(Clone)]
struct WaitingRoom(Arc<Semaphore>);

struct WaitingSlot {
    _permit: OwnedSemaphorePermit,
}

impl WaitingRoom {
    fn enter(&self) -> Result<WaitingSlot, RpcError> {
        match self.0.clone().try_acquire_owned() {
            Ok(permit) => Ok(WaitingSlot { _permit: permit }),
            Err(_) => {
                let message = format!("{MAX_WAITING} requests are waiting already");
                Err(RpcError::new(code::OVERLOADED, message))
            }
        }
    }
}

impl WaitingSlot {
    /// Waits for work that is simply dropped if its request is cancelled.
    async fn hold<T>(
        self,
        request: &Request,
        work: impl Future<Output = T>,
    ) -> Result<T, RpcError> {
        let done = request.cancel.run_until_cancelled(work).await;
        done.ok_or_else(|| CallError::Stopped(Stop::Cancelled).into())
    }
}

/// Gives [`Deployment::mirrored_arguments`] for a tool as a tenant's endpoint names it, or None if
/// the tool is not this deployment's.
pub fn mirrored_arguments_in_tenant(deployment: &Deployment, name: &str) -> Option<Vec<Mirrored>> {
    let prefix = Prefix::of(&deployment.name);
    split_name(name).filter(|(given, _)| *given == prefix.as_str())?;
    let catalog = deployment.context.release().catalog();
    let mut tools = catalog.tools.all().iter();
    let tool = tools.find(|tool| prefix.name(&tool.name) == name)?;
    Some(tool.detail.mirrored.clone())
}
