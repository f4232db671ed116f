//! Reading everything that a server writes. Only what the table of methods allows a server gets any
//! further.

use std::{
    collections::HashMap,
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use vivarium_policy::Limit;
use vivarium_protocol::{
    Id, Message, Method, Need, RpcError, code,
    json::mend,
    jsonrpc::{self, Malformed, Params},
};
use vivarium_quota::{Held, parsing_overhead};
use vivarium_sandbox::{Level, server::ServerOutput};

use super::{
    attachment::Attachment,
    channels::Channels,
    events::Events,
    notices::Notices,
    questions::Questions,
    remote::UNDELIVERED,
    requests::{ROUND, Requests, weight},
    server::Server,
};
use crate::{
    members::{Members, member},
    session::{
        flow::overloaded,
        request::{Outcome, Pending, raw},
    },
};

/// This depth leaves room for the host's own envelope within what JSON parsers commonly accept.
const MAX_DEPTH: usize = 100;
/// How many of a server's requests may be open, and how many if each is of `result-size`.
const OPEN_REQUESTS: usize = 256;
const LARGEST_REQUESTS: usize = 4;

/// How one of the server's messages came.
struct Arrival {
    bytes: usize,
    /// The request on whose HTTP response the message came.
    during: Option<u64>,
    /// Counts the message, and what parsing makes of it, towards the tenant's `memory`.
    held: Held,
}

/// What one of the server's requests takes until it has been answered.
pub(super) struct RequestRoom {
    _slots: Option<OwnedSemaphorePermit>,
    _held: Held,
}

pub(super) struct Inbound {
    server: Arc<Server>,
    requests: Arc<Requests>,
    notices: Notices,
    questions: Arc<Questions>,
    events: Arc<Events>,
    channels: Channels,
    /// Whether the server has answered the host's greeting.
    has_greeted: AtomicBool,
    /// The server's requests that are being answered, by its ids.
    open: Arc<Mutex<HashMap<Id, CancellationToken>>>,
    room: Arc<Semaphore>,
}

impl Inbound {
    pub fn new(server: &Arc<Server>) -> Self {
        let (attachment, requests) = (&server.attachment, &server.requests);
        let events = Events::new(attachment, requests);
        Self {
            server: server.clone(),
            requests: requests.clone(),
            notices: Notices::new(attachment, requests, &server.lists),
            questions: Questions::new(attachment, requests),
            channels: Channels::new(attachment, &events),
            events,
            has_greeted: AtomicBool::new(false),
            open: Arc::default(),
            room: Arc::new(Semaphore::new(OPEN_REQUESTS)),
        }
    }

    /// Returns at the end of the server's output. It waits on the agent only to pass on an answer.
    pub async fn read(&self, mut said: mpsc::Receiver<ServerOutput>) {
        while let Some(said) = said.recv().await {
            match said {
                ServerOutput::Message { text, during, held } => {
                    self.read_line(&text, during, held).await
                }
                ServerOutput::TooLarge(outline, reached) => {
                    self.refuse_unparsed(&outline, RpcError::internal(reached))
                        .await
                }
                ServerOutput::Ended(id, why) => {
                    self.requests.settle(id, Err(RpcError::internal(why)))
                }
            }
        }
    }

    async fn read_line(&self, text: &str, during: Option<u64>, mut held: Held) {
        let text = &*mend(vivarium_protocol::text::without_bom(text).trim());
        let parsed = if text.len() > Held::FREE {
            2 * text.len() + parsing_overhead(text)
        } else {
            0
        };
        let patience = self.requests.link().time_limit(Limit::HandshakeTime);
        if let Err(reached) = held.cover_within(parsed, patience).await {
            return self.refuse_unparsed(text, overloaded(reached)).await;
        }
        let arrival = Arrival {
            bytes: text.len(),
            during: during.map(|id| id % ROUND),
            held,
        };
        match Message::parse(text, MAX_DEPTH) {
            Ok(Message::Response { id, outcome }) => {
                self.wait_for_reader().await;
                self.answered(id, outcome.map(ToOwned::to_owned), arrival)
                    .await;
            }
            Ok(Message::Request { id, method, params }) => {
                self.serve(Some(id), &method, params, arrival).await;
            }
            Ok(Message::Notification { method, params }) => {
                if !is_notice(&method) {
                    self.serve(None, &method, params, arrival).await;
                } else if let Err(error) = self.notice(&method, params, arrival.during) {
                    report(&self.server.attachment, &method, &error);
                }
            }
            Err(_) if text.is_empty() => {}
            Err(malformed) => self.refuse_malformed(text, malformed).await,
        }
    }

    /// Keeps the server waiting until the session's connection has room for another answer.
    async fn wait_for_reader(&self) {
        let agent = &self.server.attachment.binding().agent;
        let flow = agent.peer.outlet().map(|outlet| outlet.flow().clone());
        if let Some(flow) = flow.filter(|flow| flow.holds_up_calls()) {
            let _pause = self.requests.pause();
            let drained = agent.closed.run_until_cancelled(flow.drained());
            self.requests.link().hold_up(drained).await;
        }
    }

    /// Tells whoever waits on a message that is too large to parse.
    async fn refuse_unparsed(&self, text: &str, error: RpcError) {
        let why = &error.message;
        self.server
            .attachment
            .context()
            .warn(format_args!("A message of the server's was refused. {why}"));
        if let Some(id) = jsonrpc::id_of_broken_response(text) {
            self.fail(id, error);
        } else if let Ok(Message::Request { id, .. }) = Message::parse(text, MAX_DEPTH) {
            let response = jsonrpc::error(Some(&id), &error);
            self.requests.link().respond(response).await;
        }
    }

    /// Tells whoever waits on a line that is no message.
    async fn refuse_malformed(&self, text: &str, malformed: Malformed) {
        let context = self.server.attachment.context();
        let fault = format!("The server sent a bad message: {}", malformed.error.message);
        if let Some(id) = jsonrpc::id_of_broken_response(text) {
            context.warn(&fault);
            self.fail(id, RpcError::internal(fault));
        } else if malformed.id.is_some() {
            // The id is one of the server's own, and names no request of the host's.
            context.warn(&fault);
            self.requests.link().respond(malformed.reply()).await;
        } else {
            // Servers do print to the wrong stream.
            context.sandbox.log(Level::Info, text);
        }
    }

    fn fail(&self, id: Id, error: RpcError) {
        if let Some(id) = number(id) {
            self.requests.settle(id, Err(error));
        }
    }

    async fn answered(&self, id: Option<Id>, mut outcome: Outcome, arrival: Arrival) {
        if let Err(
            error @ RpcError {
                code: UNDELIVERED, ..
            },
        ) = &mut outcome
        {
            error.code = code::INTERNAL_ERROR;
        }
        let Some(id) = id.and_then(number) else {
            if let Err(RpcError { message, .. }) = outcome {
                let text = format_args!("The server sent an error for no request: {message}");
                self.server.attachment.context().warn(text);
            }
            return;
        };
        if self.requests.is_stateless()
            && let Ok(result) = &outcome
            && let Ok(result) = serde_json::from_str::<Members>(result.get())
            && member::<String>(&result, "resultType").as_deref() == Some("input_required")
        {
            let room = self.make_room(arrival).await;
            return self.questions.answer_and_repeat(id, result, room);
        }
        match (self.requests.method_of(id), &outcome) {
            (Some(Method::Initialize | Method::Discover), Ok(_)) => {
                self.has_greeted.store(true, SeqCst);
            }
            // The channel is stored before its first message is read.
            (Some(method @ Method::OpenChannel), Ok(result)) => {
                if let Err(error) = self.channels.note_opened(result).await {
                    report(&self.server.attachment, method.name(), &error);
                }
            }
            _ => {}
        }
        self.requests.settle(id, outcome);
    }

    /// A server that asks faster than it reads the answers is made to wait. The host holds each
    /// request until then, so a large one takes several slots.
    async fn make_room(&self, arrival: Arrival) -> RequestRoom {
        let most = OPEN_REQUESTS / LARGEST_REQUESTS;
        let largest = self
            .requests
            .link()
            .permit()
            .limits()
            .size(Limit::ResultSize);
        let slots = (arrival.bytes.saturating_mul(most) / largest.max(1)).clamp(1, most);
        RequestRoom {
            _slots: self
                .room
                .clone()
                .acquire_many_owned(slots as u32)
                .await
                .ok(),
            _held: arrival.held,
        }
    }

    fn notice(&self, name: &str, params: Params<'_>, during: Option<u64>) -> Result<(), RpcError> {
        match from_server(name)? {
            Method::Cancelled => {
                let params: Members = params.parse()?;
                let id = params.get("requestId").and_then(|id| Id::parse(id));
                if let Some(cancel) = id.and_then(|id| self.open.lock().remove(&id)) {
                    cancel.cancel();
                }
                Ok(())
            }
            method => self.notices.take(method, params, during),
        }
    }

    /// Answers one of the server's requests. Without an id, it is carried out and gets no answer.
    async fn serve(&self, id: Option<Id>, name: &str, params: Params<'_>, arrival: Arrival) {
        let is_question =
            from_server(name).is_ok_and(|method| method.client_capability().is_some());
        let about = if is_question {
            self.requests.question_is_about(arrival.during)
        } else {
            None
        };
        let is_for_roots = name == Method::ListRoots.name();
        let roots_question = is_for_roots.then(|| self.server.roots_questions.open());
        let room = self.make_room(arrival).await;
        let pending = self.begin(id.as_ref(), name, params, about).await;

        let link = self.requests.link().clone();
        let cancel = link.ended().child_token();
        if let Some(id) = &id {
            self.open.lock().insert(id.clone(), cancel.clone());
        }
        let attachment = self.server.attachment.clone();
        let (open, name) = (self.open.clone(), name.to_owned());
        let mut answering = Box::pin(async move {
            let _held = (room, roots_question);
            let outcome = cancel.run_until_cancelled(async { pending?.await }).await;
            if let Some(Err(error)) = &outcome {
                report(&attachment, &name, error);
            }
            let Some(id) = id else { return };
            open.lock().remove(&id);
            let Some(mut outcome) = outcome else { return };
            if let Err(reached) = link.account().hold_message(weight(&outcome)) {
                outcome = Err(overloaded(reached));
            }
            link.respond(jsonrpc::response(&id, outcome)).await;
        });
        // The first poll happens here, so that what it sends keeps the server's order.
        if futures_util::poll!(tokio::task::unconstrained(&mut answering)).is_pending() {
            tokio::spawn(answering);
        }
    }

    async fn begin(
        &self,
        id: Option<&Id>,
        name: &str,
        params: Params<'_>,
        about: Option<u64>,
    ) -> Result<Pending, RpcError> {
        let params: Members = params.parse()?;
        let method = from_server(name)?;
        // What a server sends right behind its handshake needs the feature sets of that handshake.
        if method.need() != Need::Nothing && self.has_greeted.load(SeqCst) {
            self.server.introduced().await;
        }
        // An event is waited for, so that events keep their order and are durable before the result
        // that follows them.
        let outcome = match method {
            Method::Ping => raw(json!({})),
            Method::PushEvent => self.events.push(params).await,
            Method::ClaudeChannel => self.events.push_from_channel(params).await,
            method if self.channels.takes(method) => self.channels.take(method, params).await,
            method if method.client_capability().is_some() && id.is_some() => {
                return Ok(Box::pin(self.questions.clone().put(method, params, about)));
            }
            method => return self.server.live.pass(id.cloned(), method, params),
        };
        Ok(Box::pin(ready(outcome)))
    }
}

/// MCP names its notifications alike, while MCPL sends some of its requests without an id. A message
/// on Claude Code's channel is taken as one of those.
fn is_notice(name: &str) -> bool {
    name.starts_with("notifications/") && name != Method::ClaudeChannel.name()
}

fn from_server(name: &str) -> Result<Method, RpcError> {
    let method = Method::parse(name).filter(|method| method.is_from_server());
    method.ok_or_else(|| RpcError::method_not_found(name))
}

fn number(id: Id) -> Option<u64> {
    let Id::Number(id) = id else { return None };
    id.try_into().ok()
}

/// Logs a message of the server's that came to nothing.
fn report(attachment: &Attachment, name: &str, error: &RpcError) {
    let binding = attachment.binding();
    binding.guard.audit_denied(name, error);
    // Servers ask for roots by themselves as they start, and do without.
    let level = if name == Method::ListRoots.name() {
        Level::Debug
    } else {
        Level::Warning
    };
    let text = format_args!("The server's {name:.100} failed: {}", error.message);
    binding.context().log(level, text);
}
