//! Messages that the host starts, and the answers to them.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::watch;
use vivarium_protocol::{Method, RpcError};

use super::{Outlet, outlet::OutletSlot};

/// Past this many unanswered requests the oldest is forgotten, and a late answer to it is ignored.
const MAX_UNANSWERED: usize = 1024;
/// A peer numbers its requests from its serial shifted by this many bits.
const ID_BITS: u32 = 32;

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

    /// Gives its requests a range of ids of their own, for an agent that has other peers in the
    /// same session.
    pub fn set_serial(&self, serial: u64) {
        self.requests.lock().last_id = serial << ID_BITS;
    }

    /// The serial of the peer that sent the request with this id.
    pub fn serial_of(id: u64) -> u64 {
        id >> ID_BITS
    }

    pub fn is_attached(&self) -> bool {
        let outlet = self.outlet.borrow();
        outlet.as_ref().is_some_and(Outlet::is_open)
    }

    pub fn outlet(&self) -> Option<Outlet> {
        self.outlet.borrow().clone()
    }

    pub(super) fn detach(&self) {
        self.outlet.send_replace(None);
        self.requests.lock().unanswered.clear();
    }

    /// Waits until the session has an outlet with room for a message.
    pub async fn reserve(&self) -> OutletSlot {
        if let Some(slot) = self.outlet().and_then(Outlet::try_reserve) {
            return slot;
        }
        let mut outlets = self.outlet.subscribe();
        loop {
            let outlet = outlets.borrow_and_update().clone();
            if let Some(outlet) = outlet
                && let Some(slot) = outlet.reserve().await
            {
                return slot;
            }
            let _ = outlets.changed().await;
        }
    }

    /// Sends a request, and gives its id. `on_answer` runs as the answer is read, before any later
    /// message is.
    pub fn request(
        &self,
        slot: OutletSlot,
        method: Method,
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
        slot.send(Some(id), method, params);
        id
    }

    pub fn resolve(&self, id: u64, outcome: Result<&RawValue, RpcError>) {
        let on_answer = self.requests.lock().unanswered.remove(&id);
        if let Some(on_answer) = on_answer {
            on_answer(outcome);
        }
    }
}
