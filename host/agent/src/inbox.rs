//! Everything that the server sends: answers go to whoever waits, and requests are checked against
//! the grant. Nothing here waits on the application.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use vivarium_protocol::{
    Id, Message, Printable, RpcError, code,
    json::mend,
    jsonrpc::{self, Params},
    mcpl::Capability,
};

use crate::{
    Arrival, Error, Grant, Progress, References,
    arrival::{Item, Queue, Queued},
    audit::{Audit, Sender},
    channels::Registry,
    event::{Push, RecentEvents},
    handshake,
    inference::Inferences,
    manifest::Announcements,
    transport::MAX_MESSAGE_BYTES,
};

pub(crate) const MAX_DEPTH: usize = 120;
const MAX_QUEUED_EVENTS: usize = 256;
const MAX_QUEUED_REPLIES: usize = 256;

pub(crate) type Answer = Result<Box<RawValue>, Error>;

/// What a request wants besides its answer.
#[derive(Default)]
pub(crate) struct Extras {
    pub progress: Option<mpsc::Sender<Progress>>,
    /// Comes into force as its receipt is read, since the very next message may rely on it.
    pub grant: Option<Grant>,
    /// The result's `channel` is registered as it is read, for the same reason.
    pub opens_channel: bool,
}

pub(crate) struct Inbox {
    /// Locked before any other member, and changed only by [`Self::change_grant`].
    pub grant: Mutex<Grant>,
    pub taken: Mutex<RecentEvents>,
    pub taken_messages: Mutex<RecentEvents>,
    pub channels: Mutex<Registry>,
    pub references: References,
    pub inferences: Inferences,
    pub announcements: Announcements,
    pub audit: Audit,
    /// Replies and notifications on their way out.
    pub outgoing: mpsc::Sender<String>,
    pub ended: CancellationToken,
    /// This is held during a policy exchange. An HTTP event stream waits for it, or it could
    /// overtake the receipt.
    pub negotiating: tokio::sync::Mutex<()>,
    waiting: Mutex<Waiting>,
    events: mpsc::Sender<Queued>,
    event_bytes: Arc<Semaphore>,
}

#[derive(Default)]
struct Waiting {
    requests: HashMap<Id, (oneshot::Sender<Answer>, Extras)>,
    end: Option<Error>,
}

impl Inbox {
    pub fn new(
        references: References,
        inferences: Inferences,
        audit: Audit,
    ) -> (Arc<Self>, mpsc::Receiver<String>, Queue) {
        let (outgoing, to_send) = mpsc::channel(MAX_QUEUED_REPLIES);
        let (events, to_take) = mpsc::channel(MAX_QUEUED_EVENTS);
        let inbox = Self {
            grant: Mutex::default(),
            taken: Mutex::default(),
            taken_messages: Mutex::default(),
            channels: Mutex::default(),
            references,
            inferences,
            announcements: Announcements::default(),
            audit,
            outgoing,
            ended: CancellationToken::new(),
            negotiating: tokio::sync::Mutex::default(),
            waiting: Mutex::default(),
            events,
            event_bytes: Arc::new(Semaphore::new(MAX_MESSAGE_BYTES)),
        };
        (Arc::new(inbox), to_send, Queue::new(to_take))
    }

    /// Puts a grant in force, and ends what it no longer allows.
    pub fn change_grant(&self, change: impl FnOnce(&Grant) -> Grant) {
        let mut grant = self.grant.lock();
        let new = change(&grant);
        if (grant.capabilities() - new.capabilities()).has(Capability::ChannelsRegister) {
            *self.channels.lock() = Registry::default();
        }
        self.inferences.narrow(&new);
        *grant = new;
    }

    pub fn expect(&self, id: Id, extras: Extras) -> Result<oneshot::Receiver<Answer>, Error> {
        let mut waiting = self.waiting.lock();
        if let Some(end) = &waiting.end {
            return Err(end.clone());
        }
        let (sender, receiver) = oneshot::channel();
        waiting.requests.insert(id, (sender, extras));
        Ok(receiver)
    }

    /// Whether the request was still unanswered.
    pub fn forget(&self, id: &Id) -> bool {
        self.waiting.lock().requests.remove(id).is_some()
    }

    /// Ends the session and fails its requests (MCPL §4.2.4). The first reason stands.
    pub fn end(&self, why: Error) {
        let mut waiting = self.waiting.lock();
        waiting.end.get_or_insert(why);
        waiting.requests.clear();
        self.ended.cancel();
    }

    pub fn why_ended(&self) -> Error {
        self.waiting
            .lock()
            .end
            .clone()
            .unwrap_or_else(|| Error::Closed("for no stated reason".into()))
    }

    pub async fn receive(self: &Arc<Self>, text: &str) {
        let text = &*mend(text);
        self.audit.note(Sender::Server, text);
        let reply = match Message::parse(text, MAX_DEPTH) {
            Ok(Message::Response { id, outcome }) => return self.answer(id, outcome),
            Ok(Message::Notification { method, params }) => return self.notice(&method, params),
            Ok(Message::Request { id, method, params }) => {
                match self.serve(&id, &method, params).transpose() {
                    Some(outcome) => jsonrpc::response(&id, outcome),
                    None => return,
                }
            }
            Err(malformed) => {
                tracing::warn!(
                    "the server sent a malformed message: {}",
                    Printable::line(&malformed.error.message)
                );
                // The request that it was meant for would otherwise wait until it timed out.
                let id = jsonrpc::id_of_broken_response(text);
                if let Some((sender, _)) =
                    id.and_then(|id| self.waiting.lock().requests.remove(&id))
                {
                    let _ = sender.send(Err(Error::Protocol(malformed.error.message)));
                    return;
                }
                malformed.reply()
            }
        };
        // Sending fails only once the session has ended.
        let _ = self.outgoing.send(reply).await;
    }

    fn answer(&self, id: Option<Id>, outcome: Result<&RawValue, RpcError>) {
        let Some(id) = id else {
            if let Err(error) = outcome {
                tracing::warn!("the server could not read a message: {}", Error::Rpc(error));
            }
            return;
        };
        let Some((sender, extras)) = self.waiting.lock().requests.remove(&id) else {
            return;
        };
        if let (Some(grant), Ok(receipt)) = (extras.grant, &outcome) {
            self.change_grant(|_| {
                if handshake::receipt(receipt).accepted {
                    grant
                } else {
                    grant.tools_only()
                }
            });
        }
        if extras.opens_channel
            && let Ok(result) = &outcome
            && let Ok(result) = serde_json::from_str::<Value>(result.get())
            && self
                .grant
                .lock()
                .capabilities()
                .has(Capability::ChannelsLifecycle)
            && let Err(reason) = self.channels.lock().put(&result["channel"])
        {
            tracing::warn!("the channel that the server opened cannot be registered: {reason}");
        }
        let _ = sender.send(outcome.map(RawValue::to_owned).map_err(Error::Rpc));
    }

    fn notice(&self, method: &str, params: Params<'_>) {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Cancelled {
            request_id: Box<RawValue>,
        }
        match method {
            "notifications/progress" => {
                let report = |error: &RpcError| {
                    tracing::warn!(
                        "ignored the server's progress: {}",
                        Printable::line(&error.message)
                    );
                };
                if let Ok(progress) = params.parse::<Progress>().inspect_err(report)
                    && let Some((_, extras)) =
                        self.waiting.lock().requests.get(&Id::from(progress.token))
                    && let Some(listener) = &extras.progress
                {
                    // A listener that is behind misses a step.
                    let _ = listener.try_send(progress);
                }
            }
            "notifications/cancelled" => {
                if let Some(id) = params
                    .parse()
                    .ok()
                    .and_then(|notice: Cancelled| Id::parse(&notice.request_id))
                {
                    self.inferences.cancel(&id);
                }
            }
            // Its parameters are only a hint: the fetch decides (MCPL §17.3).
            "mcpl/manifestChanged" => self.announcements.note_manifest(),
            "notifications/tools/list_changed" => self.announcements.note_list("tools"),
            "notifications/prompts/list_changed" => self.announcements.note_list("prompts"),
            "notifications/resources/list_changed" => self.announcements.note_list("resources"),
            "channels/changed" => {
                if let Err(error) = self.change_channels(method, params) {
                    tracing::warn!(
                        "ignored the server's channels/changed: {}",
                        Error::Rpc(error)
                    );
                }
            }
            _ => {}
        }
    }

    /// The result, or `None` for a request that is answered later.
    fn serve(
        self: &Arc<Self>,
        id: &Id,
        method: &str,
        params: Params<'_>,
    ) -> Result<Option<Value>, RpcError> {
        let require = |capability| self.grant.lock().require(capability);
        match method {
            "ping" => Ok(Some(json!({}))),
            "push/event" => self.queue_event(id, params),
            "inference/request" => self.start_inference(id, params).map(|()| None),
            "model/info" => {
                require(Capability::ModelInfo)?;
                Ok(Some(self.inferences.model()?.info.clone()))
            }
            "channels/register" | "channels/changed" => {
                self.change_channels(method, params).map(Some)
            }
            "channels/list" => {
                require(Capability::ChannelsRegister)?;
                Ok(Some(json!({"channels": self.channels.lock().list()})))
            }
            "channels/incoming" => self.queue_messages(id, params),
            _ => Err(RpcError::method_not_found(method)),
        }
    }

    fn queue_event(&self, id: &Id, params: Params<'_>) -> Result<Option<Value>, RpcError> {
        let grant = self.grant.lock();
        grant.require(Capability::PushEvents)?;
        let push: Push = params.parse()?;
        grant.require_in_set(Capability::PushEvents, push.feature_set())?;
        if self.taken.lock().contains(&push.event_id) {
            return Ok(Some(json!({"accepted": true})));
        }
        self.enqueue(
            Item::Push {
                id: id.clone(),
                push,
                raw: params.parse()?,
            },
            params.text().len(),
        )
        .map(|()| None)
    }

    /// A share of the memory that the server's unanswered requests may hold.
    pub fn room(&self, bytes: usize) -> Result<OwnedSemaphorePermit, RpcError> {
        let bytes = u32::try_from(bytes).map_err(|_| busy())?;
        self.event_bytes
            .clone()
            .try_acquire_many_owned(bytes)
            .map_err(|_| busy())
    }

    pub fn enqueue(&self, item: Item, bytes: usize) -> Result<(), RpcError> {
        self.events
            .try_send((item, self.room(bytes)?))
            .map_err(|_| busy())
    }

    /// Tells the application of something that has already happened, if there is room.
    pub fn tell(&self, arrival: Arrival, bytes: usize) {
        let _ = self.enqueue(Item::Notice(arrival), bytes);
    }
}

fn busy() -> RpcError {
    RpcError::new(
        code::AGENT_BUSY,
        "Too much is waiting; send this again later",
    )
}
