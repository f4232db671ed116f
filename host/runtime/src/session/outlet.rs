//! A bounded way to an agent, and the messages that travel on it.

use std::{cell::Cell, sync::Arc};

use bytes::Bytes;
use serde::Serialize;
use serde_json::{
    json,
    value::{RawValue, to_raw_value},
};
use tokio::sync::mpsc;
use vivarium_protocol::{Id, Method, RpcError, jsonrpc};
use vivarium_quota::Account;

use super::flow::{Flow, Throttle, Unsent, overloaded};

const CAPACITY: usize = 256;

thread_local! {
    /// Most HTTP requests send nothing through their outlet, and a channel is costly to make.
    static SPARE_CHANNEL: Cell<Option<(mpsc::Sender<Outgoing>, mpsc::Receiver<Outgoing>)>> =
        const { Cell::new(None) };
}

/// One line of JSON for the agent.
pub struct Outgoing {
    pub text: String,
    /// Whether this is the last message that belongs to its request.
    pub is_response: bool,
    /// The code of an error response.
    pub error: Option<i64>,
    /// The id of its request, if that changed nothing, so that a refusal may take its place.
    refusable: Option<Id>,
    /// Counts the message until it is dropped, so a transport keeps it for as long as it has the
    /// text.
    unsent: Option<Unsent>,
}

impl AsRef<str> for Outgoing {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl Outgoing {
    pub(crate) fn response(text: String) -> Self {
        Self {
            is_response: true,
            ..Self::other(text, None)
        }
    }

    pub fn error(id: Option<&Id>, error: &RpcError) -> Self {
        Self {
            error: Some(error.code),
            ..Self::response(jsonrpc::error(id, error))
        }
    }

    fn other(text: String, unsent: Option<Unsent>) -> Self {
        Self {
            text,
            is_response: false,
            error: None,
            refusable: None,
            unsent,
        }
    }

    /// Lets a refusal take the place of this response if the tenant has no memory for it.
    pub(super) fn refusable(mut self, id: Id) -> Self {
        self.refusable = Some(id);
        self
    }

    /// The text, which stays counted for as long as any part of it is kept.
    pub fn into_bytes(self) -> Bytes {
        struct Counted(Outgoing);
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                self.0.text.as_bytes()
            }
        }
        if self.unsent.is_some() {
            Bytes::from_owner(Counted(self))
        } else {
            self.text.into()
        }
    }
}

/// A request or a notification of the host's, before it is written as text.
pub struct HostMessage {
    /// The id under which a request is [resolved](crate::Session::resolve).
    pub id: Option<u64>,
    pub method: Method,
    pub params: Box<RawValue>,
    /// The name that a native plugin gave to the question which this request puts.
    pub question: Option<String>,
}

/// Rewrites or withholds each of the host's own messages as it is sent.
#[derive(Clone)]
struct Filter(Option<Arc<dyn Fn(HostMessage) -> Option<HostMessage> + Send + Sync>>);

impl Filter {
    fn write(
        &self,
        id: Option<u64>,
        method: Method,
        params: impl Serialize,
        question: Option<String>,
    ) -> Option<String> {
        let Some(filter) = &self.0 else {
            return Some(line(id, method, params));
        };
        let message = filter(HostMessage {
            id,
            method,
            params: to_raw_value(&params).ok()?,
            question,
        })?;
        Some(line(message.id, message.method, message.params))
    }
}

fn line(id: Option<u64>, method: Method, params: impl Serialize) -> String {
    match id {
        Some(id) => jsonrpc::request(&id.into(), method.name(), params),
        None => jsonrpc::notification(method.name(), params),
    }
}

/// A bounded way to an agent.
#[derive(Clone)]
pub struct Outlet {
    sender: mpsc::Sender<Outgoing>,
    filter: Filter,
    flow: Arc<Flow>,
}

impl Outlet {
    /// Makes an outlet for a reader inside the host, which takes each message at once.
    pub fn new() -> (Self, mpsc::Receiver<Outgoing>) {
        Self::for_response(None)
    }

    /// Makes an outlet for what belongs to one request or stream. Until it is sent, that counts
    /// towards the account.
    pub fn for_response(account: Option<Arc<Account>>) -> (Self, mpsc::Receiver<Outgoing>) {
        Self::with(Flow::new(account, false))
    }

    /// Makes an outlet for all that a connection carries. Its calls start only while it is being
    /// read.
    pub fn for_connection(account: Option<Arc<Account>>) -> (Self, mpsc::Receiver<Outgoing>) {
        Self::with(Flow::new(account, true))
    }

    fn with(flow: Arc<Flow>) -> (Self, mpsc::Receiver<Outgoing>) {
        let (sender, receiver) = SPARE_CHANNEL
            .take()
            .unwrap_or_else(|| mpsc::channel(CAPACITY));
        let outlet = Self {
            sender,
            filter: Filter(None),
            flow,
        };
        (outlet, receiver)
    }

    /// Drops an outlet, and gives its receiver back unless nothing has come through it or ever can.
    pub fn finish(self, receiver: mpsc::Receiver<Outgoing>) -> Option<mpsc::Receiver<Outgoing>> {
        // The count is read first, since only another sender could fill an empty channel.
        if receiver.sender_strong_count() > 1 || !receiver.is_empty() {
            return Some(receiver);
        }
        SPARE_CHANNEL.set(Some((self.sender, receiver)));
        None
    }

    pub(crate) fn flow(&self) -> &Arc<Flow> {
        &self.flow
    }

    pub fn throttle(&self) -> Throttle {
        Throttle::new(self.flow.clone())
    }

    /// Gives the same way to the agent, through this filter and no other. The filter must not call
    /// the session, which may hold a lock.
    pub fn through(
        &self,
        filter: impl Fn(HostMessage) -> Option<HostMessage> + Send + Sync + 'static,
    ) -> Self {
        Self {
            sender: self.sender.clone(),
            filter: Filter(Some(Arc::new(filter))),
            flow: self.flow.clone(),
        }
    }

    /// Counts a message as one that this outlet has yet to send.
    pub fn count(&self, mut message: Outgoing) -> Outgoing {
        message.unsent = None;
        if let Some(id) = message.refusable.take() {
            match self.flow.reserve(message.text.len()) {
                Ok(unsent) => message.unsent = Some(unsent),
                Err(reached) => message = Outgoing::error(Some(&id), &overloaded(reached)),
            }
        }
        if message.unsent.is_none() {
            message.unsent = Some(self.flow.owe(message.text.len()));
        }
        message
    }

    /// Sends a message that is text already, and so passes no filter.
    pub(crate) async fn send(&self, message: Outgoing) {
        let _ = self.sender.send(self.count(message)).await;
    }

    pub(super) fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }

    /// Resolves when nobody is reading any more.
    pub(super) async fn closed(&self) {
        self.sender.closed().await;
    }

    /// Sends a notification that is dropped if the agent is falling behind.
    pub(crate) fn hint(&self, method: Method, params: impl Serialize) {
        if self.sender.capacity() > CAPACITY / 2
            && !self.flow.is_congested()
            && let Some(text) = self.filter.write(None, method, params, None)
            && let Ok(unsent) = self.flow.reserve(text.len())
        {
            let _ = self.sender.try_send(Outgoing::other(text, Some(unsent)));
        }
    }

    pub(super) fn try_reserve(self) -> Option<OutletSlot> {
        if self.flow.is_congested() {
            return None;
        }
        Some(OutletSlot {
            permit: self.sender.try_reserve_owned().ok()?,
            filter: self.filter,
            flow: self.flow,
            question: None,
        })
    }

    /// Waits for room for one message. Gives None if nobody is reading any more.
    pub(crate) async fn reserve(&self) -> Option<OutletSlot> {
        self.flow.drained().await;
        Some(OutletSlot {
            permit: self.sender.clone().reserve_owned().await.ok()?,
            filter: self.filter.clone(),
            flow: self.flow.clone(),
            question: None,
        })
    }

    /// Has the agent told to stop working on a request of the host's, unless that is answered.
    pub(crate) fn cancel_on_drop(&self, id: u64) -> OpenQuestion {
        OpenQuestion {
            outlet: Some(self.clone()),
            id,
        }
    }
}

/// Room for one message in an outlet.
pub(crate) struct OutletSlot {
    permit: mpsc::OwnedPermit<Outgoing>,
    filter: Filter,
    flow: Arc<Flow>,
    question: Option<String>,
}

impl OutletSlot {
    /// Lets a filter see the name of the question that this message will put.
    pub fn for_question(mut self, name: &str) -> Self {
        self.question = Some(name.into());
        self
    }

    pub fn notify(self, method: Method, params: impl Serialize) {
        self.send(None, method, params);
    }

    pub(super) fn send(self, id: Option<u64>, method: Method, params: impl Serialize) {
        if let Some(text) = self.filter.write(id, method, params, self.question) {
            let unsent = self.flow.owe(text.len());
            self.permit.send(Outgoing::other(text, Some(unsent)));
        }
    }
}

/// Tells the client to stop asking its user, if it is dropped before the answer.
pub(crate) struct OpenQuestion {
    outlet: Option<Outlet>,
    id: u64,
}

impl OpenQuestion {
    pub fn answered(mut self) {
        self.outlet = None;
    }
}

impl Drop for OpenQuestion {
    fn drop(&mut self) {
        if let Some(outlet) = &self.outlet {
            outlet.hint(Method::Cancelled, json!({"requestId": self.id}));
        }
    }
}
