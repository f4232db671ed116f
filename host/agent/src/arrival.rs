//! What a server sends unasked, from the queue to the application. Nothing is acknowledged until it
//! is taken.

use serde_json::{json, value::RawValue};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use vivarium_protocol::{Id, jsonrpc, mcpl::Capability};

use crate::{
    Agent, ChannelChange, ChannelMessage, Error, Event, ManifestChange, event::Push,
    incoming::Batch,
};

#[derive(Debug)]
pub enum Arrival {
    Event(Event),
    Message(ChannelMessage),
    /// A change that has already been applied. An application that is far behind misses some, and
    /// can ask [`Agent::channels`].
    Channels(ChannelChange),
    /// A change that has already been applied. An application that is far behind misses some, and
    /// can ask [`Agent::manifest`].
    Manifest(ManifestChange),
}

pub(crate) enum Item {
    Push {
        id: Id,
        push: Push,
        raw: Box<RawValue>,
    },
    Messages(Batch),
    Notice(Arrival),
}

/// An item, and its share of the queue's bytes.
pub(crate) type Queued = (Item, OwnedSemaphorePermit);

pub(crate) struct Queue {
    items: mpsc::Receiver<Queued>,
    /// A batch of which some messages have been taken.
    begun: Option<Queued>,
}

impl Queue {
    pub fn new(items: mpsc::Receiver<Queued>) -> Self {
        Self { items, begun: None }
    }
}

impl Agent {
    /// Takes and acknowledges the next arrival, or says why the session ended. Dropping the future
    /// loses nothing.
    pub async fn next(&self) -> Result<Arrival, Error> {
        let inbox = &self.peer.inbox;
        let mut queue = self.queue.lock().await;
        loop {
            let slot = inbox.outgoing.reserve().await;
            let reply = |text| slot.map_or((), |slot| slot.send(text));
            let (item, room) = match queue.begun.take() {
                Some(begun) => begun,
                None => tokio::select! {
                    biased;
                    Some(queued) = queue.items.recv() => queued,
                    () = inbox.ended.cancelled() => return Err(inbox.why_ended()),
                },
            };
            let arrival = match item {
                Item::Notice(arrival) => Some(arrival),
                Item::Push { id, push, raw } => {
                    // The grant may have narrowed while the event waited.
                    let allowed = inbox
                        .grant
                        .lock()
                        .require_in_set(Capability::PushEvents, push.feature_set());
                    let is_new = allowed.is_ok() && inbox.taken.lock().insert(&push.event_id);
                    reply(jsonrpc::response(
                        &id,
                        allowed.map(|()| json!({"accepted": true})),
                    ));
                    is_new.then(|| Arrival::Event(push.into_event(raw, &inbox.references)))
                }
                Item::Messages(mut batch) => {
                    let message = batch.take(inbox);
                    match batch.response() {
                        Some(response) => reply(response),
                        None => queue.begun = Some((Item::Messages(batch), room)),
                    }
                    message.map(Arrival::Message)
                }
            };
            if let Some(arrival) = arrival {
                return Ok(arrival);
            }
        }
    }
}
