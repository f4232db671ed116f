//! Messages that the host starts, and the answers to them.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, watch};
use vivarium_protocol::{Id, RpcError, jsonrpc};
use vivarium_quota::Account;

use super::flow::{Flow, Throttle, Unsent, overloaded};

const OUTLET_CAPACITY: usize = 256;
/// Past this, the oldest unanswered request is forgotten, and a late answer to it ignored.
const MAX_UNANSWERED: usize = 1024;

/// One line of JSON for the agent.
pub struct Outgoing {
    pub text: String,
    /// It is the last message that belongs to its request.
    pub is_response: bool,
    /// The code, if it is an error response.
    pub error: Option<i64>,
    /// The id of its request, if that changed nothing, so that a refusal may take its place.
    pub(super) repeatable: Option<Id>,
    /// Counts it until it is dropped, so a transport keeps it for as long as it has the text.
    pub(super) unsent: Option<Unsent>,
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
            ..Self::other(text)
        }
    }

    pub fn error(id: Option<&Id>, error: &RpcError) -> Self {
        Self {
            error: Some(error.code),
            ..Self::response(jsonrpc::error(id, error))
        }
    }

    fn other(text: String) -> Self {
        Self {
            text,
            is_response: false,
            error: None,
            repeatable: None,
            unsent: None,
        }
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

/// A bounded way to an agent.
#[derive(Clone)]
pub struct Outlet {
    sender: mpsc::Sender<Outgoing>,
    filter: Filter,
    flow: Arc<Flow>,
}

/// Rewrites or withholds each message as it is sent.
#[derive(Clone)]
struct Filter(Option<Arc<dyn Fn(Outgoing) -> Option<Outgoing> + Send + Sync>>);

impl Filter {
    fn pass(&self, message: Outgoing) -> Option<Outgoing> {
        match &self.0 {
            Some(filter) => filter(message),
            None => Some(message),
        }
    }
}

/// Room for one message in an outlet.
pub(crate) struct Room {
    permit: mpsc::OwnedPermit<Outgoing>,
    filter: Filter,
    flow: Arc<Flow>,
}

impl Outlet {
    /// For a reader inside the host, which takes each message at once.
    pub fn new() -> (Self, mpsc::Receiver<Outgoing>) {
        Self::for_response(None)
    }

    /// For what belongs to one request or stream. Until it is sent, that counts towards the
    /// account.
    pub fn for_response(account: Option<Arc<Account>>) -> (Self, mpsc::Receiver<Outgoing>) {
        Self::with(Flow::new(account, false))
    }

    /// The same for all that a connection carries. Its calls start only while it is being read.
    pub fn for_connection(account: Option<Arc<Account>>) -> (Self, mpsc::Receiver<Outgoing>) {
        Self::with(Flow::new(account, true))
    }

    fn with(flow: Arc<Flow>) -> (Self, mpsc::Receiver<Outgoing>) {
        let (sender, receiver) = mpsc::channel(OUTLET_CAPACITY);
        (
            Self {
                sender,
                filter: Filter(None),
                flow,
            },
            receiver,
        )
    }

    pub(super) fn flow(&self) -> &Arc<Flow> {
        &self.flow
    }

    pub fn throttle(&self) -> Throttle {
        Throttle::new(self.flow.clone())
    }

    /// The same way to the agent, through this filter and no other.
    pub(crate) fn through(
        &self,
        filter: impl Fn(Outgoing) -> Option<Outgoing> + Send + Sync + 'static,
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
        if let Some(id) = message.repeatable.take() {
            match self.flow.reserve(message.text.len()) {
                Ok(unsent) => {
                    return Outgoing {
                        unsent: Some(unsent),
                        ..message
                    };
                }
                Err(reached) => message = Outgoing::error(Some(&id), &overloaded(reached)),
            }
        }
        Outgoing {
            unsent: Some(self.flow.owe(message.text.len())),
            ..message
        }
    }

    pub(crate) async fn send(&self, message: Outgoing) {
        if let Some(message) = self.filter.pass(message) {
            self.sender.send(self.count(message)).await.ok();
        }
    }

    /// Resolves when nobody is reading any more.
    pub(crate) async fn closed(&self) {
        self.sender.closed().await;
    }

    /// Sends a notification that may be dropped, if the agent is falling behind.
    pub(crate) fn hint(&self, method: &str, params: impl Serialize) {
        if self.sender.capacity() > OUTLET_CAPACITY / 2
            && !self.flow.is_congested()
            && let Some(message) = self
                .filter
                .pass(Outgoing::other(jsonrpc::notification(method, params)))
            && let Ok(unsent) = self.flow.reserve(message.text.len())
        {
            self.sender
                .try_send(Outgoing {
                    unsent: Some(unsent),
                    ..message
                })
                .ok();
        }
    }

    fn room_now(self) -> Option<Room> {
        let Self {
            sender,
            filter,
            flow,
        } = self;
        if flow.is_congested() {
            return None;
        }
        Some(Room {
            permit: sender.try_reserve_owned().ok()?,
            filter,
            flow,
        })
    }

    pub(crate) async fn room(&self) -> Option<Room> {
        self.flow.drained().await;
        let Self {
            sender,
            filter,
            flow,
        } = self.clone();
        Some(Room {
            permit: sender.reserve_owned().await.ok()?,
            filter,
            flow,
        })
    }
}

impl Room {
    pub fn notify(self, method: &str, params: impl Serialize) {
        self.send(jsonrpc::notification(method, params));
    }

    fn send(self, text: String) {
        if let Some(message) = self.filter.pass(Outgoing::other(text)) {
            self.permit.send(Outgoing {
                unsent: Some(self.flow.owe(message.text.len())),
                ..message
            });
        }
    }
}

type OnAnswer = Box<dyn FnOnce(Result<&RawValue, RpcError>) + Send>;

#[derive(Default)]
pub(crate) struct Peer {
    outlet: watch::Sender<Option<Outlet>>,
    requests: Mutex<Requests>,
}

#[derive(Default)]
struct Requests {
    last_id: u64,
    unanswered: BTreeMap<u64, OnAnswer>,
}

impl Peer {
    pub fn attach(&self, outlet: Outlet) {
        self.outlet.send_replace(Some(outlet));
    }

    /// Gives its requests the ids after this one, for an agent that has other peers on the same
    /// connection.
    pub fn number_from(&self, id: u64) {
        self.requests.lock().last_id = id;
    }

    pub fn is_attached(&self) -> bool {
        self.outlet
            .borrow()
            .as_ref()
            .is_some_and(|outlet| !outlet.sender.is_closed())
    }

    pub fn outlet(&self) -> Option<Outlet> {
        self.outlet.borrow().clone()
    }

    pub fn detach(&self) {
        self.outlet.send_replace(None);
        self.requests.lock().unanswered.clear();
    }

    /// Waits until the session has an outlet with room. Check the permit after this, not before.
    pub async fn room(&self) -> Room {
        if let Some(room) = self.outlet().and_then(Outlet::room_now) {
            return room;
        }
        let mut outlets = self.outlet.subscribe();
        loop {
            let outlet = outlets.borrow_and_update().clone();
            if let Some(outlet) = outlet
                && let Some(room) = outlet.room().await
            {
                return room;
            }
            outlets.changed().await.ok();
        }
    }

    /// Sends a request. `on_answer` runs as the answer is read, before any later message is.
    pub fn request(
        &self,
        room: Room,
        method: &str,
        params: impl Serialize,
        on_answer: impl FnOnce(Result<&RawValue, RpcError>) + Send + 'static,
    ) -> u64 {
        let mut requests = self.requests.lock();
        requests.last_id += 1;
        let id = requests.last_id;
        requests.unanswered.insert(id, Box::new(on_answer));
        if requests.unanswered.len() > MAX_UNANSWERED {
            requests.unanswered.pop_first();
        }
        room.send(jsonrpc::request(&id.into(), method, params));
        id
    }

    pub fn resolve(&self, id: Option<Id>, outcome: Result<&RawValue, RpcError>) {
        let Some(Id::Number(id)) = id else { return };
        let on_answer = u64::try_from(id)
            .ok()
            .and_then(|id| self.requests.lock().unanswered.remove(&id));
        if let Some(on_answer) = on_answer {
            on_answer(outcome);
        }
    }
}
