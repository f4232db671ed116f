//! The outbox: a scope's numbered events, and how far each subscriber has come through them.

use vivarium_protocol::{Digest, json};

use crate::entries::PAGE_BYTES;
use crate::error::check_length;
use crate::sql::Backlog;
use crate::{Error, Millis, Result, Scope, StandIn, Transaction};

/// How long an event's blobs outlast its settlement: an agent may answer first and fetch
/// afterwards.
pub(crate) const BLOB_GRACE: Millis = 60 * 60 * 1000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SubscriberId {
    pub identity: String,
    pub name: String,
}

impl SubscriberId {
    /// The bucket of the channels that its server has registered. It goes with the subscriber.
    pub fn channel_bucket(&self) -> String {
        let owner = json::to_string(&[&self.identity, &self.name]);
        let owner = Digest::of(owner.as_bytes()).to_hex();
        format!("vivarium/server-channels/{owner:.32}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// Events wait for it, and a full outbox refuses more. A new one starts at the oldest event
    /// that no subscriber has settled. It lapses after 14 days' absence.
    Durable,
    /// Starts at the head and lasts no longer than this host. It loses events rather than fill the
    /// outbox, and takes none away from the scope's first subscriber.
    Transient,
    /// Has not asked for delivery. It starts and lapses as a durable one does, but loses events
    /// rather than fill the outbox, and never replaces a subscriber of another kind.
    Passive,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscriber {
    pub id: SubscriberId,
    pub grant: String,
    /// Events that it has yet to settle, whoever they are addressed to.
    pub waiting: u64,
    pub skipped: u64,
    pub expired: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscribers {
    /// Changes only when the set of subscribers, a grant or the stand-in does.
    pub version: u64,
    pub stand_in: StandIn,
    pub list: Vec<Subscriber>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Push,
    ChannelMessage,
}

#[derive(Clone, Debug)]
pub struct NewEvent {
    pub kind: EventKind,
    pub feature_set: String,
    /// The one subscriber that the event is for. `None` means every subscriber.
    pub to: Option<SubscriberId>,
    pub body: String,
    /// Blobs to keep alive until an hour after every subscriber has settled the event.
    pub blobs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub seq: u64,
    pub id: String,
    pub at: Millis,
    pub kind: EventKind,
    pub feature_set: String,
    pub to: Option<SubscriberId>,
    /// The window of that subscriber whose call caused the event, if it has windows.
    pub window: Option<String>,
    pub body: String,
    pub has_blobs: bool,
}

impl Event {
    /// Whether more may follow a page that was read with this limit.
    pub fn may_follow(page: &[Self], limit: usize) -> bool {
        let bytes = page
            .iter()
            .map(|event| size_of::<Self>() + event.body.len())
            .sum::<usize>();
        page.len() >= limit || bytes + size_of::<Self>() >= PAGE_BYTES
    }

    /// For an event that is unsettled at `now`, returns the time until which its blobs last,
    /// whatever their own expiry. Only the plugin can cut that short, by deleting one after the
    /// settlement.
    pub fn blobs_last_until(&self, now: Millis) -> Option<Millis> {
        self.has_blobs.then_some(now + BLOB_GRACE)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Delivered,
    /// The event is counted in [`Subscriber::skipped`].
    Skipped,
    NotAddressed,
}

impl Scope {
    /// Adds a subscriber or replaces its grant, which is opaque here. One that exists keeps its
    /// place.
    pub async fn subscribe(
        &self,
        id: &SubscriberId,
        grant: &str,
        presence: Presence,
    ) -> Result<()> {
        check_length("a subscriber's name", &id.name, 1024)?;
        if presence == Presence::Passive && self.is_current() {
            let (id, grant) = (id.clone(), grant.to_owned());
            if self
                .read(move |db, scope| db.knows_passive(scope, &id, &grant))
                .await?
            {
                return Ok(());
            }
        }
        let (id, grant) = (id.clone(), grant.to_owned());
        self.write(move |batch, scope| batch.subscribe(scope, &id, &grant, presence))
            .await
    }

    /// Queues a record that the subscriber is present, which puts off its lapse.
    pub fn seen(&self, id: &SubscriberId) {
        let (database, scope, id) = (&self.0.store.database, self.0.id, id.clone());
        let is_fresh = |id| {
            database
                .read_blocking(move |db| db.was_just_seen(scope, &id))
                .unwrap_or(false)
        };
        // Only SQLite can be asked without waiting.
        if database.is_shared() || !is_fresh(id.clone()) {
            self.note(move |batch, scope| {
                if !batch.was_just_seen(scope, &id)? {
                    batch.mark_seen(scope, &id)?;
                }
                Ok(())
            });
        }
    }

    /// Queues the subscriber's removal. A transient one that another host has taken over stays.
    pub fn unsubscribe(&self, id: &SubscriberId) {
        let id = id.clone();
        self.note(move |batch, scope| batch.unsubscribe(scope, &id));
    }

    pub async fn subscribers(&self) -> Result<Subscribers> {
        self.snapshot(|db, scope| db.subscribers(scope)).await
    }

    /// A page of the subscriber's unsettled events past `after`, in order, whoever they are
    /// addressed to. See [`Event::may_follow`]. Fails with `Fenced` if there is no such subscriber.
    pub async fn pending(&self, id: &SubscriberId, after: u64, limit: usize) -> Result<Vec<Event>> {
        let id = id.clone();
        self.snapshot(move |db, scope| db.pending(scope, &id, after, limit))
            .await
    }

    /// A page of the events past `after` that are still kept, settled or not.
    pub async fn events_after(&self, after: u64, limit: usize) -> Result<Vec<Event>> {
        self.read(move |db, scope| db.events_after(scope, after, limit))
            .await
    }

    /// The newest events, settled or not, oldest first.
    pub async fn recent(&self, limit: usize) -> Result<Vec<Event>> {
        self.read(move |db, scope| db.recent(scope, limit)).await
    }
}

impl Transaction {
    /// Adds an event and returns its id. Fails with `Limit` if the outbox has no room for it.
    pub async fn push(&mut self, event: NewEvent) -> Result<String> {
        for blob in &event.blobs {
            if self.blob_info(blob).await?.is_none() {
                return Err(Error::Invalid(format!(
                    "the event refers to blob {blob:?}, which does not exist"
                )));
            }
        }
        let earlier = Backlog {
            events: self.writes.events.len() as u64,
            bytes: self.writes.event_bytes,
        };
        let new = Backlog {
            events: 1,
            bytes: event.body.len() as u64,
        };
        self.scope.check_room(earlier, new).await?;
        self.writes.charge(
            event.body.len() + event.feature_set.len() + event.blobs.len() * 64,
            None,
        )?;
        // It is no secret, so it need not cost a system call.
        let id = format!("{:032x}", rand::random::<u128>());
        self.writes.event_bytes += new.bytes;
        self.writes.events.push((id.clone(), event));
        Ok(id)
    }
}
