//! One agent's conversation with several deployments: a child [`Session`] for each.
//!
//! A child does all that it would do alone, and writes to the agent's own outlet through a
//! [`relabel::Label`]. So the order of its messages, their back-pressure and its grant hold as they
//! do on its own endpoint. The aggregate only routes requests by their prefix, and answers those
//! that concern every child.

mod forward;
mod grant;
mod handshake;
mod listen;
mod lists;
mod members;
mod names;
mod relabel;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use vivarium_policy::{Grant, Limit, Limits, Name};
use vivarium_protocol::{Id, Message, RpcError, code, envelope::Meta, jsonrpc::Params};
use vivarium_sandbox::{Account, Held};

pub(super) use self::members::ID_BITS;
use self::{members::Child, names::Prefix};
use super::{
    Handled, Outgoing, Outlet, Session, batch,
    flow::Waiting,
    handshake::not_initialized,
    peer::Peer,
    proxy::{Members, member},
    request::{Outcome, Reply, raw},
};

/// How long what concerns every deployment waits for the slowest.
const PATIENCE: Duration = Duration::from_secs(2);
/// Of the requests that no child has taken on. Each child bounds its own.
const MAX_WAITING: usize = 256;

/// Opens a session on one deployment, or says why not. It does nothing until it is polled.
pub type Opening = BoxFuture<'static, Result<Arc<Session>, String>>;
/// Gives the deployments that an aggregate should hold at this moment.
pub type Roster = Box<dyn Fn() -> Vec<(Name, Opening)> + Send + Sync>;

/// A transport must close it, and call [`muster`](Aggregate::muster) when its roster may have
/// changed.
pub struct Aggregate {
    roster: Roster,
    account: Arc<Account>,
    server_info: Value,
    pub(super) limits: Limits,
    hello: OnceLock<handshake::Hello>,
    state: Mutex<State>,
    /// Fires when `state` or a child's manifest may have changed.
    stirred: watch::Sender<()>,
    receipts_owed: watch::Sender<usize>,
    pub(super) peer: Peer,
    pub(super) replica: OnceLock<Arc<super::Replica>>,
    unfinished: Mutex<HashMap<Id, CancellationToken>>,
    places: Arc<Semaphore>,
    tasks: TaskTracker,
    input_ended: CancellationToken,
    pub(super) closed: CancellationToken,
}

#[derive(Default)]
struct State {
    /// No deployment is entered until the agent has asked for something.
    is_started: bool,
    /// One whose deployment is restarting stays, closed, until it is known what follows it.
    children: BTreeMap<Prefix, Arc<Child>>,
    /// Since when.
    opening: BTreeMap<Prefix, Instant>,
    /// Why each has no child.
    absent: BTreeMap<Prefix, String>,
    last_serial: u64,
    /// Counts the changes to the lists that no child will announce.
    edition: u64,
    /// The notification for each list that the agent has read, and the edition that it knows.
    followed: BTreeMap<&'static str, u64>,
    told_manifest: Value,
    /// What a child that comes later must be told.
    log_level: Option<super::observer::SetLevel>,
    subscriptions: BTreeMap<String, Held>,
    newcomers_grant: Option<Grant>,
}

/// A request that the aggregate is dealing with.
struct Asked {
    reply: Reply,
    method: String,
    params: Members,
    outlet: Outlet,
    /// Counts it towards the tenant's `memory`, unless a child takes it on and counts it.
    waiting: Option<Waiting>,
}

impl Aggregate {
    pub fn new(tenant: &Name, account: Arc<Account>, roster: Roster) -> Arc<Self> {
        Arc::new(Self {
            roster,
            account,
            server_info: json!({"name": tenant, "version": env!("CARGO_PKG_VERSION")}),
            limits: Limits::default(),
            hello: OnceLock::new(),
            state: Mutex::default(),
            stirred: watch::Sender::new(()),
            receipts_owed: watch::Sender::new(0),
            peer: Peer::default(),
            replica: OnceLock::new(),
            unfinished: Mutex::default(),
            places: Semaphore::new(MAX_WAITING).into(),
            tasks: TaskTracker::new(),
            input_ended: CancellationToken::new(),
            closed: CancellationToken::new(),
        })
    }

    pub(super) fn is_initialized(&self) -> bool {
        self.state.lock().is_started
    }

    pub(super) fn is_idle(&self) -> bool {
        self.tasks.is_empty() && !self.peer.is_attached()
    }

    pub(super) fn attach(&self, outlet: Outlet) {
        let state = self.state.lock();
        state
            .children
            .values()
            .for_each(|child| child.attach(&outlet));
        self.peer.attach(outlet);
    }

    pub(super) fn receive(self: &Arc<Self>, text: &str, outlet: &Outlet) -> Handled {
        let one = |text: &str, outlet: &Outlet| match Message::parse(
            text,
            self.limits.size(Limit::JsonDepth),
        ) {
            Ok(message) => self.handle(message, outlet),
            Err(malformed) => {
                Handled::Reply(Outgoing::error(malformed.id.as_ref(), &malformed.error))
            }
        };
        let may_batch = self
            .hello
            .get()
            .is_some_and(|hello| batch::is_allowed(hello.revision, hello.is_mcpl));
        let batch = may_batch.then(|| batch::receive(text, outlet, &self.tasks, one));
        batch.flatten().unwrap_or_else(|| one(text, outlet))
    }

    pub(super) fn handle(self: &Arc<Self>, message: Message<'_>, outlet: &Outlet) -> Handled {
        match message {
            Message::Request { id, method, params } => {
                let meta = Meta::of(params);
                let reply = Reply::new(id, &method, &meta);
                return self
                    .route(reply.clone(), &method, params, meta, outlet)
                    .unwrap_or_else(|error| {
                        Handled::Reply(reply.write_as(&self.server_info, Err(error)))
                    });
            }
            Message::Notification { method, params } => self.notice(&method, params, outlet),
            Message::Response { id, outcome } => {
                self.asker_of(id.as_ref())
                    .into_iter()
                    .for_each(|child| child.session.peer.resolve(id.clone(), outcome.clone()));
            }
        }
        Handled::Done
    }

    fn route(
        self: &Arc<Self>,
        reply: Reply,
        method: &str,
        params: Params<'_>,
        mut meta: Meta,
        outlet: &Outlet,
    ) -> Result<Handled, RpcError> {
        let is_stateless = reply.is_stateless || method == "server/discover";
        match method {
            _ if is_stateless => meta.open().map(|_| self.start())?,
            "ping" => {
                return Ok(Handled::Reply(
                    reply.write_as(&self.server_info, raw(json!({}))),
                ));
            }
            _ if method == "initialize" || self.hello.get().is_some() => {}
            _ => return Err(not_initialized()),
        }
        // `MAX_WAITING` bounds these, and a full quota must not keep an agent from narrowing or
        // from freeing memory.
        let must_pass = matches!(
            method,
            "featureSets/update" | "resources/unsubscribe" | "tasks/cancel"
        );
        let waiting = outlet.flow().admit(&self.account, params, must_pass)?;
        let asked = Asked {
            reply,
            method: method.into(),
            params: params.parse()?,
            outlet: outlet.clone(),
            waiting,
        };
        match (method, is_stateless) {
            ("tools/call" | "prompts/get" | "resources/read" | "completion/complete", _)
            | ("tasks/get" | "tasks/update" | "tasks/cancel", true)
            | ("state/rollback", false) => self.forward(asked),
            ("resources/subscribe" | "resources/unsubscribe", false) => {
                self.subscribe(asked, params)
            }
            ("initialize", false) => self.initialize(asked, params),
            ("logging/setLevel", false) => self.set_log_level(asked, params),
            ("featureSets/update", false) => self.update_grant(asked, params),
            ("mcpl/manifest", false) => {
                Ok(Handled::Reply(self.write(&asked, raw(self.manifest()))))
            }
            ("server/discover", true) => self.discover(asked),
            ("subscriptions/listen", true) => self.listen(asked, params),
            _ => self.list(asked),
        }
    }

    fn notice(&self, method: &str, params: Params<'_>, outlet: &Outlet) {
        match method {
            "featureSets/update" => return self.narrow_grant(params),
            "notifications/cancelled" => {
                let id = params
                    .parse::<Members>()
                    .ok()
                    .and_then(|params| Id::parse(params.get("requestId")?));
                id.and_then(|id| self.unfinished.lock().remove(&id))
                    .inspect(|cancel| cancel.cancel());
            }
            "notifications/roots/list_changed" => {}
            _ => return,
        }
        // A request keeps its id in its child, and the others know no such id.
        self.children()
            .iter()
            .for_each(|child| child.session.notice(method, params, outlet));
    }

    fn write(&self, asked: &Asked, outcome: Outcome) -> Outgoing {
        asked.reply.write_as(&self.server_info, outcome)
    }

    /// Answers in a task that the agent can cancel. `work` gives the response, unless it has seen
    /// to that itself.
    fn later<F: Future<Output = Option<Outgoing>> + Send + 'static>(
        self: &Arc<Self>,
        mut asked: Asked,
        work: impl FnOnce(Arc<Self>, Asked) -> F,
    ) -> Result<Handled, RpcError> {
        let (place, cancel) = (self.take_place()?, self.closed.child_token());
        let (this, reply, outlet) = (self.clone(), asked.reply.clone(), asked.outlet.clone());
        self.unfinished
            .lock()
            .insert(reply.id.clone(), cancel.clone());
        let (waiting, work) = (asked.waiting.take(), work(self.clone(), asked));
        self.tasks.spawn(async move {
            tokio::select! {
                biased;
                () = cancel.cancelled() => {}
                () = outlet.closed(), if reply.is_stateless => {}
                response = work => if let Some(response) = response { outlet.send(response).await },
            }
            this.unfinished.lock().remove(&reply.id);
            drop((place, waiting));
        });
        Ok(Handled::Later)
    }

    fn take_place(&self) -> Result<tokio::sync::OwnedSemaphorePermit, RpcError> {
        let full = |_| {
            RpcError::new(
                code::OVERLOADED,
                format!("{MAX_WAITING} requests are waiting already"),
            )
        };
        self.places.clone().try_acquire_owned().map_err(full)
    }

    /// For when the agent will send no more: resolves when every request so far has been answered.
    pub async fn answered(&self) {
        self.input_ended.cancel();
        self.children()
            .iter()
            .for_each(|child| child.session.input_ended.cancel());
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Cancelled once it is closed or dropped.
    pub fn closing(&self) -> CancellationToken {
        self.closed.child_token()
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
        let children = std::mem::take(&mut self.state.lock().children);
        children.values().for_each(|child| child.session.close());
        self.peer.detach();
    }
}

impl Drop for Aggregate {
    fn drop(&mut self) {
        self.close();
    }
}

fn text_member(params: &Members, key: &str) -> Result<String, RpcError> {
    member(params, key).ok_or_else(|| {
        RpcError::invalid_params(format!("Invalid params: `{key}` must be a string"))
    })
}
