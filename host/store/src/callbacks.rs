//! Subscribers to which the host sends their events, as POSTs, and where a reader of events resumes.

use crate::{Millis, Result, Scope, SubscriberId};

/// A subscriber that has no session. It loses its oldest events rather than fill the outbox.
#[derive(Clone, Debug)]
pub struct Callback {
    pub id: SubscriberId,
    /// Where its events go, which is opaque here.
    pub settings: String,
    pub expires: Option<Millis>,
    /// What [`Scope::note_callback_status`] last said.
    pub status: Option<String>,
    pub waiting: u64,
    pub skipped: u64,
    pub expired: u64,
}

pub struct NewCallback {
    pub id: SubscriberId,
    pub grant: String,
    pub settings: String,
    pub expires: Option<Millis>,
    /// Where it starts if it is new. With None, that is where any lasting subscriber does.
    pub start: Option<Resume>,
}

/// Where a reader asks to go on from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resume {
    /// The last event that it has seen. With None it wants only those to come.
    pub after: Option<u64>,
    /// The time before which it wants no event.
    pub since: Option<Millis>,
}

/// Where a reader goes on from.
#[derive(Clone, Copy, Debug)]
pub struct Resumed {
    pub after: u64,
    /// Whether that is not where it had stopped.
    pub has_gap: bool,
}

impl Scope {
    pub async fn callbacks(&self) -> Result<Vec<Callback>> {
        self.read(|db, scope| db.callbacks(scope)).await
    }

    pub async fn callback(&self, id: &SubscriberId) -> Result<Option<Callback>> {
        let id = id.clone();
        self.read(move |db, scope| db.callback(scope, &id)).await
    }

    /// Adds a callback, or replaces its settings and its expiry. Gives its place, and whether it is
    /// new. Fires the topic `Grants`.
    pub async fn put_callback(&self, callback: NewCallback) -> Result<(Resumed, bool)> {
        self.write(move |batch, scope| batch.put_callback(scope, &callback))
            .await
    }

    /// Removes a callback with its backlog, and returns once that is durable.
    pub async fn remove_callback(&self, id: &SubscriberId) -> Result<()> {
        let id = id.clone();
        self.write(move |batch, scope| batch.unsubscribe(scope, &id))
            .await
    }

    pub async fn remove_expired_callbacks(&self) -> Result<()> {
        self.write(|batch, scope| batch.remove_expired_callbacks(scope))
            .await
    }

    /// Queues a note on how a callback's POSTs are going, for every host to show.
    pub fn note_callback_status(&self, id: &SubscriberId, status: String) {
        let id = id.clone();
        self.note(move |batch, scope| batch.set_callback_status(scope, &id, &status));
    }

    /// The nearest place to `resume` from which every later event is still kept.
    pub async fn resume(&self, resume: Resume) -> Result<Resumed> {
        self.snapshot(move |db, scope| db.resume(scope, resume))
            .await
    }
}
