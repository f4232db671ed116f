//! The host's requests to a server, from sending to the answer.

mod attribution;
mod audience;
mod exchange;
mod headers;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Instant,
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio_util::task::TaskTracker;
use vivarium_policy::Limit;
use vivarium_protocol::{Method, Revision, RpcError, envelope, jsonrpc};
use vivarium_quota::{Held, Weigh as _};
use vivarium_sandbox::server::{Purpose, Refusals};

use self::{attribution::Attribution, headers::MirroredArguments};
pub(super) use self::{
    audience::Audience,
    exchange::{Exchange, Heard, Question},
};
use super::link::{Headers, Link};
use crate::{
    members::{Members, member, members, set_member},
    session::request::Outcome,
};

/// A request that is sent again needs a new id, in which the multiples of this count its rounds.
pub(super) const ROUND: u64 = 1 << 40;
const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";

pub(super) struct Requests {
    link: Arc<Link>,
    /// The client capabilities that the server is told of.
    client: Value,
    /// Whether the server has no `initialize`, only MCP 2026-07-28.
    is_stateless: AtomicBool,
    /// Whether clients that must not hear each other send it requests.
    is_shared: AtomicBool,
    last_id: AtomicU64,
    /// The unanswered requests, by the id of each one's first round.
    waiting: Mutex<BTreeMap<u64, Waiter>>,
    /// This is kept up only for a server that is shared.
    attribution: Mutex<Attribution>,
    /// What the sandbox has refused the server since that was last reported.
    refusals: Refusals,
    pub mirrored: MirroredArguments,
    exchanges: TaskTracker,
    last_used: Mutex<Instant>,
    /// Counts the reasons, such as an open question, for which its requests do not time out.
    pauses: watch::Sender<usize>,
}

struct Waiter {
    /// The server's room to ask questions bounds this channel.
    heard: mpsc::UnboundedSender<Heard>,
    audience: Option<Audience>,
    /// The id of the request's current round.
    id: u64,
    method: Method,
    /// The parameters are kept only for a server that may need the request again.
    params: Members,
    /// Counts the kept parameters and the answer, and lasts as long as the exchange.
    memory: Arc<Mutex<Held>>,
}

/// A request that a stateless server wants again, with the answers to its questions.
pub(super) struct NextRound {
    pub id: u64,
    pub method: Method,
    pub params: Members,
    /// This channel closes when nobody waits for the request any more.
    pub heard: mpsc::UnboundedSender<Heard>,
}

/// While one of these lives, the server's requests do not time out.
pub(super) struct Pause(watch::Sender<usize>);

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.send_modify(|pauses| *pauses -= 1);
    }
}

impl Requests {
    pub fn new(link: &Arc<Link>, client: Value, is_shared: bool) -> Arc<Self> {
        Arc::new(Self {
            link: link.clone(),
            client,
            is_stateless: AtomicBool::new(false),
            is_shared: AtomicBool::new(is_shared),
            last_id: AtomicU64::new(0),
            waiting: Mutex::default(),
            attribution: Mutex::default(),
            refusals: Refusals::default(),
            mirrored: MirroredArguments::default(),
            exchanges: TaskTracker::new(),
            last_used: Mutex::new(Instant::now()),
            pauses: watch::Sender::new(0),
        })
    }

    pub fn link(&self) -> &Arc<Link> {
        &self.link
    }

    pub fn client(&self) -> &Value {
        &self.client
    }

    pub fn refusals(&self) -> &Refusals {
        &self.refusals
    }

    pub fn last_used(&self) -> Instant {
        *self.last_used.lock()
    }

    pub fn is_stateless(&self) -> bool {
        self.is_stateless.load(SeqCst)
    }

    pub fn become_stateless(&self) {
        self.is_stateless.store(true, SeqCst);
        self.link.set_revision(Revision::NEWEST);
    }

    pub fn are_all_answered(&self) -> bool {
        self.exchanges.is_empty()
    }

    pub fn is_waiting_for(&self, method: Method) -> bool {
        self.waiting.lock().values().any(|it| it.method == method)
    }

    /// The method of the unanswered request with this id.
    pub fn method_of(&self, id: u64) -> Option<Method> {
        self.waiting.lock().get(&(id % ROUND)).map(|it| it.method)
    }

    pub fn pause(&self) -> Pause {
        self.pauses.send_modify(|pauses| *pauses += 1);
        Pause(self.pauses.clone())
    }

    /// Resolves once no request is open.
    pub async fn drain(&self) {
        self.exchanges.close();
        self.exchanges.wait().await;
    }

    fn fresh_id(&self) -> u64 {
        self.last_id.fetch_add(1, SeqCst) + 1
    }

    /// Sends a request. One of the host's own has no audience.
    pub async fn send(
        self: &Arc<Self>,
        method: Method,
        mut params: Members,
        audience: Option<Audience>,
    ) -> Result<Exchange, RpcError> {
        let id = self.fresh_id();
        let is_attributed = self.is_shared() && audience.is_some();
        if let Some(mut meta) = member::<Members>(&params, "_meta") {
            if is_attributed {
                let client = meta.get(CLIENT_INFO).map_or("", |info| info.get());
                self.attribution.lock().note_client(client);
            }
            meta.retain(|key, _| !key.starts_with("io.modelcontextprotocol/"));
            // Clients choose their tokens alike, and stateless ones share a server.
            if meta.contains_key("progressToken") {
                set_member(&mut meta, "progressToken", id);
            }
            set_member(&mut params, "_meta", meta);
        }
        if is_attributed && self.attribution.lock().begin(id) {
            // Whatever was refused before now was refused to somebody else.
            self.refusals.take();
        }
        let kept = if self.is_stateless() {
            params.clone()
        } else {
            Members::new()
        };
        let bytes = kept.iter().map(|(key, it)| key.len() + it.get().len());
        let memory = Arc::new(Mutex::new(self.link.account().owe(bytes.sum())));
        let (sender, heard) = mpsc::unbounded_channel();
        let waiter = Waiter {
            heard: sender,
            audience,
            id,
            method,
            params: kept,
            memory: memory.clone(),
        };
        self.waiting.lock().insert(id, waiter);
        *self.last_used.lock() = Instant::now();
        let exchange = Exchange::new(self, id, heard, memory);
        self.write(id, method, params).await?;
        Ok(exchange)
    }

    /// Sends a request of the host's own, and waits for its answer.
    pub async fn ask(self: &Arc<Self>, method: Method, params: Members) -> Outcome {
        let mut exchange = self.send(method, params, None).await?;
        loop {
            if let Heard::Answer(outcome) = exchange.hear().await {
                return outcome;
            }
        }
    }

    /// Sends a request whose answer is dropped, and gives its id.
    pub async fn tell(&self, method: Method, params: Value) -> Result<u64, RpcError> {
        let id = self.fresh_id();
        if self.is_shared() && matches!(method, Method::Subscribe | Method::Unsubscribe) {
            // Nobody waits for these, but they name what some client follows.
            let mut attribution = self.attribution.lock();
            attribution.begin(id);
            attribution.abandon(id);
        }
        self.write(id, method, members(params)).await?;
        Ok(id)
    }

    /// Writes a request in the server's revision.
    pub async fn write(
        &self,
        id: u64,
        method: Method,
        mut params: Members,
    ) -> Result<(), RpcError> {
        let mut headers = Headers::new();
        if self.is_stateless() {
            let mut meta: Members = member(&params, "_meta").unwrap_or_default();
            set_member(
                &mut meta,
                envelope::PROTOCOL_VERSION,
                Revision::NEWEST.as_str(),
            );
            set_member(&mut meta, envelope::CLIENT_CAPABILITIES, &self.client);
            set_member(&mut meta, envelope::LOG_LEVEL, "debug");
            set_member(&mut meta, CLIENT_INFO, client_info());
            set_member(&mut params, "_meta", meta);
            headers = self.mirrored.headers(method, &params);
        }
        let text = jsonrpc::request(&id.into(), method.name(), params);
        let mut line = self.link.line(text, Purpose::Request(id), headers);
        line.is_setting = matches!(
            method,
            Method::UpdateGrant | Method::SetLogLevel | Method::Subscribe | Method::Unsubscribe
        );
        self.link.write(line).await
    }

    /// Hands an answer to whatever waits for it. An id that the host did not give, or has had
    /// answered, reaches nobody.
    pub fn settle(&self, id: u64, outcome: Outcome) {
        let (mut waiting, first) = (self.waiting.lock(), id % ROUND);
        if waiting.get(&first).is_some_and(|waiter| waiter.id != id) {
            return;
        }
        if self.is_shared() {
            self.attribution.lock().answered(first);
        }
        if let Some(waiter) = waiting.remove(&first) {
            waiter.memory.lock().owe(weight(&outcome));
            let _ = waiter.heard.send(Heard::Answer(outcome));
        }
    }

    /// Moves a request on to its next round. Gives None if `id` is not that of its current one.
    pub fn next_round(&self, id: u64) -> Option<NextRound> {
        let mut waiting = self.waiting.lock();
        let waiter = waiting.get_mut(&(id % ROUND)).filter(|it| it.id == id)?;
        waiter.id = id.saturating_add(ROUND);
        Some(NextRound {
            id: waiter.id,
            method: waiter.method,
            params: waiter.params.clone(),
            heard: waiter.heard.clone(),
        })
    }

    /// Tells a server with one slow request from one that is stuck, and stops the latter.
    fn probe(self: &Arc<Self>) {
        let this = self.clone();
        tokio::spawn(async move {
            let pinging = async {
                let exchange = this.send(Method::Ping, Members::new(), None).await;
                exchange.ok()?.next().await
            };
            let patience = this.link.time_limit(Limit::HandshakeTime);
            if this.link.timeout(patience, pinging).await.is_none() {
                this.link.end_for_silence();
            }
        });
    }
}

pub(super) fn client_info() -> Value {
    json!({"name": "vivarium", "version": env!("CARGO_PKG_VERSION")})
}

pub(super) fn weight(outcome: &Outcome) -> usize {
    match outcome {
        Ok(result) => result.get().len(),
        Err(error) => error.message.len() + error.data.as_ref().map_or(0, |data| data.weight()),
    }
}
