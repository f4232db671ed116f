//! The host's requests to a server, from sending to the answer.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::sleep};
use tokio_util::task::task_tracker::TaskTrackerToken;
use vivarium_package::Kind;
use vivarium_policy::Limit;
use vivarium_protocol::{Revision, RpcError, envelope, jsonrpc};
use vivarium_sandbox::{
    Held, Observer, Weigh as _,
    server::{Line, Purpose},
};

use super::{Members, Server, introduction::client_info, member, rounds::Question, set_member};
use crate::session::{Outlet, observer::Severity, request::Outcome};

/// A request that is sent again needs a new id. The bits above these count its rounds.
pub(super) const ROUND: u64 = 1 << 40;
const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";

#[derive(Default)]
pub(super) struct Waiting {
    last_id: u64,
    /// By the id of each request's first round.
    pub requests: BTreeMap<u64, Waiter>,
}

pub(super) struct Waiter {
    /// Bounded by the server's room to ask.
    pub heard: mpsc::UnboundedSender<Heard>,
    pub audience: Option<Audience>,
    pub id: u64,
    pub method: &'static str,
    /// Kept only for a server that may need the request again.
    pub params: Members,
    /// Shared with the exchange.
    memory: Arc<Mutex<Held>>,
}

/// The agent's request that one of ours stands for.
#[derive(Clone)]
pub(super) struct Audience {
    pub outlet: Outlet,
    pub observer: Option<Arc<dyn Observer>>,
    pub client: Arc<Value>,
    pub log_level: Option<Severity>,
    pub is_stateless: bool,
}

pub(super) enum Heard {
    Answer(Outcome),
    /// For a stateless client, which can be asked only in a result.
    Question(Question),
}

/// Dropping it before the answer cancels the request.
pub(super) struct Exchange {
    pub server: Arc<Server>,
    pub heard: mpsc::UnboundedReceiver<Heard>,
    pub id: u64,
    /// Counts the kept parameters and the answer towards the tenant's `memory`, since both may
    /// outlast the request.
    _memory: Arc<Mutex<Held>>,
    _counted: TaskTrackerToken,
}

impl Server {
    pub fn fresh_id(&self) -> u64 {
        let mut waiting = self.waiting.lock();
        waiting.last_id += 1;
        waiting.last_id
    }

    pub async fn send(
        self: &Arc<Self>,
        method: &'static str,
        mut params: Members,
        audience: Option<Audience>,
    ) -> Result<Exchange, RpcError> {
        let (id, (sender, heard)) = (self.fresh_id(), mpsc::unbounded_channel());
        // Clients choose their tokens alike, and stateless ones share a server.
        if let Some(mut meta) = member::<Members>(&params, "_meta") {
            if self.is_shared && audience.is_some() {
                self.attribution
                    .lock()
                    .note_client(meta.get(CLIENT_INFO).map_or("", |info| info.get()));
            }
            meta.retain(|key, _| !key.starts_with("io.modelcontextprotocol/"));
            if meta.contains_key("progressToken") {
                set_member(&mut meta, "progressToken", id);
            }
            set_member(&mut params, "_meta", meta);
        }
        if self.is_shared && audience.is_some() && self.attribution.lock().begin(id) {
            // Whatever was refused before now was refused to somebody else.
            self.refusals.take();
        }
        let kept = self
            .is_stateless
            .get()
            .map(|()| params.clone())
            .unwrap_or_default();
        let bytes = kept
            .iter()
            .map(|(key, member)| key.len() + member.get().len())
            .sum();
        let memory = Arc::new(Mutex::new(self.account.owe(bytes)));
        let waiter = Waiter {
            heard: sender,
            audience,
            id,
            method,
            params: kept,
            memory: memory.clone(),
        };
        self.waiting.lock().requests.insert(id, waiter);
        *self.used.lock() = Instant::now();
        let exchange = Exchange {
            server: self.clone(),
            heard,
            id,
            _memory: memory,
            _counted: self.exchanges.token(),
        };
        self.post(id, method, params).await.map(|()| exchange)
    }

    /// A request of the host's own.
    pub async fn ask(self: &Arc<Self>, method: &'static str, params: Members) -> Outcome {
        let mut exchange = self.send(method, params, None).await?;
        loop {
            if let Heard::Answer(outcome) = exchange.hear().await {
                return outcome;
            }
        }
    }

    /// Writes a request. Unless something waits under its id, the answer is dropped.
    pub async fn post(&self, id: u64, method: &str, mut params: Members) -> Result<(), RpcError> {
        if self.is_shared && matches!(method, "resources/subscribe" | "resources/unsubscribe") {
            // Nobody waits for these, but they name what some client follows.
            let mut attribution = self.attribution.lock();
            attribution.begin(id);
            attribution.abandon(id);
        }
        let mut headers = Vec::new();
        if self.is_stateless.get().is_some() {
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
            headers.push(("mcp-method", method.into()));
            let name = member::<String>(&params, "name").or_else(|| member(&params, "uri"));
            headers.extend(name.map(|name| ("mcp-name", header_value(name))));
        }
        self.write(
            jsonrpc::request(&id.into(), method, params),
            Purpose::Request(id),
            headers,
        )
        .await
    }

    pub async fn notify(&self, method: &str, params: impl Serialize) -> Result<(), RpcError> {
        self.write(
            jsonrpc::notification(method, params),
            Purpose::Other,
            Vec::new(),
        )
        .await
    }

    pub async fn write(
        &self,
        text: String,
        purpose: Purpose,
        headers: Vec<(&'static str, String)>,
    ) -> Result<(), RpcError> {
        let limits = self.permit.limits();
        let sending = self.input.send(self.line(text, purpose, headers));
        match self
            .backpressure
            .timeout(limits.time(Limit::WallTime), sending)
            .await
        {
            Some(Ok(())) => return Ok(()),
            Some(Err(_closed)) => {}
            None => self.end_for_silence(),
        }
        Err(self.failure().await)
    }

    fn line(
        &self,
        text: String,
        purpose: Purpose,
        mut headers: Vec<(&'static str, String)>,
    ) -> Line {
        let revision = self
            .revision
            .get()
            .filter(|_| self.release.kind == Kind::Http);
        headers.extend(revision.map(|revision| ("mcp-protocol-version", revision.clone())));
        Line {
            held: self.account.owe(text.len()),
            text,
            purpose,
            headers,
        }
    }

    /// A server that is too far behind to take this now has no use for it.
    pub fn cancel(&self, id: u64) {
        let text = jsonrpc::notification("notifications/cancelled", json!({"requestId": id}));
        self.input
            .try_send(self.line(text, Purpose::Cancellation(id), Vec::new()))
            .ok();
    }

    /// Hands an answer to whatever waits for it. An id that the host did not give, or has had
    /// answered, reaches nobody.
    pub fn settle(&self, id: u64, outcome: Outcome) {
        let requests = &mut self.waiting.lock().requests;
        if self.is_shared
            && requests
                .get(&(id % ROUND))
                .is_none_or(|waiter| waiter.id == id)
        {
            self.attribution.lock().answered(id % ROUND);
        }
        if requests
            .get(&(id % ROUND))
            .is_some_and(|waiter| waiter.id == id)
            && let Some(waiter) = requests.remove(&(id % ROUND))
        {
            waiter.memory.lock().owe(weight(&outcome));
            waiter.heard.send(Heard::Answer(outcome)).ok();
        }
    }

    fn end_for_silence(&self) {
        let reached = self.permit.limits().reached(Limit::WallTime);
        self.end(RpcError::internal(format!(
            "The server was stopped because it answers nothing. {reached}"
        )));
    }

    /// Tells a server with one slow request from one that is stuck.
    fn probe(self: &Arc<Self>) {
        let (server, patience) = (
            self.clone(),
            self.permit.limits().time(Limit::HandshakeTime),
        );
        tokio::spawn(async move {
            let pinging = async {
                server
                    .send("ping", Members::new(), None)
                    .await
                    .ok()?
                    .heard
                    .recv()
                    .await
            };
            if server
                .backpressure
                .timeout(patience, pinging)
                .await
                .is_none()
            {
                server.end_for_silence();
            }
        });
    }
}

pub(super) fn weight(outcome: &Outcome) -> usize {
    match outcome {
        Ok(result) => result.get().len(),
        Err(error) => error.message.len() + error.data.as_ref().map_or(0, |data| data.weight()),
    }
}

/// MCP 2026-07-28 spells in base64 what a header cannot hold.
fn header_value(text: String) -> String {
    use base64::{Engine as _, engine::general_purpose::STANDARD};
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.starts_with("=?");
    if is_plain {
        text
    } else {
        format!("=?base64?{}?=", STANDARD.encode(text))
    }
}

impl Exchange {
    /// Waits for `wall-time`, which starts again whenever the agent has answered the server's
    /// questions.
    pub async fn hear(&mut self) -> Heard {
        let (server, limits) = (&self.server, self.server.permit.limits());
        let overdue = async {
            let mut questions = server.questions.subscribe();
            loop {
                questions.wait_for(|open| *open == 0).await.ok();
                tokio::select! {
                    () = sleep(limits.time(Limit::WallTime)) => return,
                    _ = questions.changed() => {}
                }
            }
        };
        tokio::select! {
            biased;
            Some(heard) = self.heard.recv() => heard,
            failure = server.failure() => Heard::Answer(Err(failure)),
            () = overdue => {
                server.probe();
                Heard::Answer(Err(RpcError::internal(limits.reached(Limit::WallTime))))
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let unanswered = self.server.waiting.lock().requests.remove(&self.id);
        if let Some(waiter) = unanswered {
            self.server.attribution.lock().abandon(self.id);
            self.server.cancel(waiter.id);
        }
    }
}
