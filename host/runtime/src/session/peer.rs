//! Messages that the host starts, and the answers to them.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, watch};
use vivarium_protocol::{Id, RpcError, jsonrpc};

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
}

impl Outgoing {
    pub(crate) fn response(text: String) -> Self {
        Self { text, is_response: true, error: None }
    }

    pub(crate) fn error(id: Option<&Id>, error: &RpcError) -> Self {
        Self { error: Some(error.code), ..Self::response(jsonrpc::error(id, error)) }
    }

    fn other(text: String) -> Self {
        Self { text, is_response: false, error: None }
    }
}

/// A bounded way to an agent.
#[derive(Clone)]
pub struct Outlet(mpsc::Sender<Outgoing>, Filter);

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
pub(crate) struct Room(mpsc::OwnedPermit<Outgoing>, Filter);

impl Outlet {
    pub fn new() -> (Self, mpsc::Receiver<Outgoing>) {
        let (sender, receiver) = mpsc::channel(OUTLET_CAPACITY);
        (Self(sender, Filter(None)), receiver)
    }

    /// The same way to the agent, through this filter and no other.
    pub(crate) fn through(&self, filter: impl Fn(Outgoing) -> Option<Outgoing> + Send + Sync + 'static) -> Self {
        Self(self.0.clone(), Filter(Some(Arc::new(filter))))
    }

    pub(crate) async fn send(&self, message: Outgoing) {
        if let Some(message) = self.1.pass(message) {
            self.0.send(message).await.ok();
        }
    }

    /// Resolves when nobody is reading any more.
    pub(crate) async fn closed(&self) {
        self.0.closed().await;
    }

    /// Sends a notification that may be dropped, if the agent is falling behind.
    pub(crate) fn hint(&self, method: &str, params: impl Serialize) {
        if self.0.capacity() > OUTLET_CAPACITY / 2
            && let Some(message) = self.1.pass(Outgoing::other(jsonrpc::notification(method, params)))
        {
            self.0.try_send(message).ok();
        }
    }

    fn room_now(self) -> Option<Room> {
        self.0.try_reserve_owned().ok().map(|permit| Room(permit, self.1))
    }

    pub(crate) async fn room(&self) -> Option<Room> {
        self.0.clone().reserve_owned().await.ok().map(|permit| Room(permit, self.1.clone()))
    }
}

impl Room {
    pub fn notify(self, method: &str, params: impl Serialize) {
        self.send(jsonrpc::notification(method, params));
    }

    fn send(self, text: String) {
        if let Some(message) = self.1.pass(Outgoing::other(text)) {
            self.0.send(message);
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

    /// Gives its requests the ids after this one, for an agent that has other peers on the same connection.
    pub fn number_from(&self, id: u64) {
        self.requests.lock().last_id = id;
    }

    pub fn is_attached(&self) -> bool {
        self.outlet.borrow().as_ref().is_some_and(|outlet| !outlet.0.is_closed())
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
        let on_answer = u64::try_from(id).ok().and_then(|id| self.requests.lock().unanswered.remove(&id));
        if let Some(on_answer) = on_answer {
            on_answer(outcome);
        }
    }
}
