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

/// Room for one message to the server.
type Slot<'a> = mpsc::Permit<'a, String>;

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

/// What is owed to the server once the application has dealt with an arrival.
#[derive(Default)]
#[must_use = "the server sends an arrival again until it is acknowledged"]
pub struct Acknowledgement {
    response: Option<String>,
    taken: Option<Taken>,
}

/// The key under which a retry of an arrival is known.
enum Taken {
    Event(String),
    Message(String),
}

impl Agent {
    /// Takes and acknowledges the next arrival, or says why the session ended. Dropping the future
    /// loses nothing.
    pub async fn next(&self) -> Result<Arrival, Error> {
        let (arrival, acknowledgement, slot) = self.take().await?;
        self.send_acknowledgement(acknowledgement, slot);
        Ok(arrival)
    }

    /// Takes the next arrival, which the server goes on holding. Acknowledge it before taking
    /// another, or a retry may pass for that.
    pub async fn next_unacknowledged(&self) -> Result<(Arrival, Acknowledgement), Error> {
        let (arrival, acknowledgement, _) = self.take().await?;
        Ok((arrival, acknowledgement))
    }

    pub async fn acknowledge(&self, acknowledgement: Acknowledgement) {
        let slot = self.peer.inbox.outgoing.reserve().await.ok();
        self.send_acknowledgement(acknowledgement, slot);
    }

    fn send_acknowledgement(&self, acknowledgement: Acknowledgement, slot: Option<Slot<'_>>) {
        let inbox = &self.peer.inbox;
        match &acknowledgement.taken {
            Some(Taken::Event(id)) => inbox.taken.lock().insert(id),
            Some(Taken::Message(text)) => inbox.taken_messages.lock().insert(text),
            None => {}
        }
        if let Some((slot, response)) = slot.zip(acknowledgement.response) {
            slot.send(response);
        }
    }

    /// Also gives room for the acknowledgement, unless the session has ended.
    async fn take(&self) -> Result<(Arrival, Acknowledgement, Option<Slot<'_>>), Error> {
        let inbox = &self.peer.inbox;
        let mut queue = self.queue.lock().await;
        loop {
            let slot = inbox.outgoing.reserve().await.ok();
            let (item, room) = match queue.begun.take() {
                Some(begun) => begun,
                None => tokio::select! {
                    biased;
                    Some(queued) = queue.items.recv() => queued,
                    () = inbox.ended.cancelled() => return Err(inbox.why_ended()),
                },
            };
            let mut owed = Acknowledgement::default();
            let arrival = match item {
                Item::Notice(arrival) => Some(arrival),
                Item::Push { id, push, raw } => {
                    // The grant may have narrowed while the event waited.
                    let allowed = inbox
                        .grant
                        .lock()
                        .require_in_set(Capability::PushEvents, push.feature_set());
                    let is_new = allowed.is_ok() && !inbox.taken.lock().contains(&push.event_id);
                    let result = allowed.map(|()| json!({"accepted": true}));
                    owed.response = Some(jsonrpc::response(&id, result));
                    owed.taken = is_new.then(|| Taken::Event(push.event_id.clone()));
                    is_new.then(|| Arrival::Event(push.into_event(raw, &inbox.references)))
                }
                Item::Messages(mut batch) => {
                    let message = batch.take(inbox);
                    owed.response = batch.response();
                    owed.taken = message
                        .as_ref()
                        .map(|it| Taken::Message(it.raw.get().into()));
                    if owed.response.is_none() {
                        queue.begun = Some((Item::Messages(batch), room));
                    }
                    message.map(Arrival::Message)
                }
            };
            match arrival {
                Some(arrival) => return Ok((arrival, owed, slot)),
                None => self.send_acknowledgement(owed, slot),
            }
        }
    }
}
