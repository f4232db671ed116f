//! Group commit: a lane's waiting tasks share one database transaction and one sync, with a
//! savepoint each.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::queue::{MAX_WAITING, Note, Task};
use super::{Backend, Db, Host, Lane, Link};
use crate::changes::{ChangeTopic, Topics};
use crate::scope::ScopeId;
use crate::sql::Appending;
use crate::{Error, Result};

/// A write that has waited this long for its turn is refused.
const QUEUE_DEADLINE: Duration = Duration::from_secs(30);

/// A connection inside a transaction, which has its lane to itself.
pub(crate) struct Batch {
    db: Db,
    changed: RefCell<Vec<(ScopeId, Topics)>>,
    /// Why an earlier note has yet to be written.
    behind: Option<Error>,
    /// Why the whole transaction is lost, as it may be on a full disk.
    aborted: RefCell<Option<Error>>,
    /// One task needs no savepoint.
    is_alone: bool,
    pub appending: RefCell<Option<Appending>>,
}

impl Deref for Batch {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.db
    }
}

impl Batch {
    pub fn begin(db: Db, lane: Lane) -> Result<Self> {
        match &db.link {
            Link::Sqlite(connection) => connection.begin()?,
            Link::Postgres(session) => session.borrow_mut().begin(lane)?,
        }
        Ok(Self {
            db,
            changed: RefCell::default(),
            behind: None,
            aborted: RefCell::default(),
            is_alone: true,
            appending: RefCell::default(),
        })
    }

    /// Has `Scope::changes` fire in every host after the commit.
    pub fn announce(&self, scope: ScopeId, topic: ChangeTopic) {
        self.announce_topics(scope, Topics::of(&[topic]));
    }

    pub fn announce_topics(&self, scope: ScopeId, topics: Topics) {
        self.changed.borrow_mut().push((scope, topics));
    }

    /// Fails rather than let a write overtake a note that was queued before it.
    pub fn require_order(&self) -> Result<()> {
        match &self.behind {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// Applies `write` whole or not at all.
    pub fn atomically<T>(&self, write: impl FnOnce(&Batch) -> Result<T>) -> Result<T> {
        self.end_appending()?;
        if self.is_alone {
            return self.irrevocably(|| write(self));
        }
        let announced = self.changed.borrow().len();
        let result = self.send("SAVEPOINT task", ()).and_then(|()| write(self));
        let undone = if result.is_ok() {
            Ok(())
        } else {
            self.send("ROLLBACK TO task", ())
        };
        if result.is_err() {
            self.changed.borrow_mut().truncate(announced);
        }
        if let Err(error) = undone.and_then(|()| self.send("RELEASE task", ())) {
            // One task's conflict is not the others', but its full disk is.
            let cause = result
                .as_ref()
                .err()
                .filter(|cause| !matches!(cause, Error::Conflict | Error::Fenced));
            self.aborted.replace(Some(cause.cloned().unwrap_or(error)));
        }
        result
    }

    /// Applies `write` with no savepoint, so that its failure is that of the whole transaction.
    pub fn irrevocably<T>(&self, write: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(error) = &*self.aborted.borrow() {
            return Err(error.clone());
        }
        write().inspect_err(|error| *self.aborted.borrow_mut() = Some(error.clone()))
    }

    pub fn commit_all(&self) -> Result<()> {
        self.end_appending()?;
        let mut topics = BTreeMap::<ScopeId, Topics>::new();
        for (scope, more) in self.changed.take() {
            topics.entry(scope).or_default().merge(more);
        }
        let changed = Vec::from_iter(topics.keys().copied());
        let stamped = match &self.link {
            Link::Sqlite(connection) => connection.commit(&changed)?,
            Link::Postgres(session) => session.borrow_mut().commit(&changed)?,
        };
        for stamped in stamped {
            self.host
                .scopes
                .announce_own(&stamped, topics[&stamped.scope]);
            if let Backend::Postgres(server) = &self.host.backend {
                server.hints.tell(stamped.scope, stamped.after);
            }
        }
        Ok(())
    }
}

pub(super) struct Writer {
    host: Arc<Host>,
    most_batched: usize,
    db: Option<Db>,
    /// The notes that have failed in this turn, and why the last did.
    failed: Vec<Note>,
    behind: Option<Error>,
}

impl Writer {
    pub fn new(host: Arc<Host>, most_batched: usize) -> Self {
        Self {
            host,
            most_batched,
            db: None,
            failed: Vec::new(),
            behind: None,
        }
    }

    /// Returns the notes to try again.
    pub fn write(&mut self, lane: Lane, backlog: Vec<Note>, tasks: Vec<Task>) -> Vec<Note> {
        self.behind = None;
        // The backlog has transactions of its own, so that it cannot fail the deletions that would
        // make room for it.
        let mut backlog = backlog.into_iter();
        while backlog.len() > 0 && self.behind.is_none() {
            self.transact(
                lane,
                backlog
                    .by_ref()
                    .take(self.most_batched)
                    .map(Task::Note)
                    .collect(),
            );
        }
        self.failed.extend(backlog);
        if !tasks.is_empty() {
            self.transact(lane, tasks);
        }
        // Losing a note costs a repeated delivery or a late takeover.
        self.failed.truncate(MAX_WAITING);
        mem::take(&mut self.failed)
    }

    fn transact(&mut self, lane: Lane, tasks: Vec<Task>) {
        let db = self
            .db
            .take()
            .filter(Db::is_reusable)
            .map_or_else(|| Db::connect(&self.host), Ok);
        let mut begun = db.and_then(|db| Batch::begin(db, lane));
        let (mut replies, mut notes, is_alone) = (Vec::new(), Vec::new(), tasks.len() == 1);
        for task in tasks {
            if let Ok(batch) = &mut begun {
                (batch.behind, batch.is_alone) = (self.behind.clone(), is_alone);
            }
            let batch = begun.as_ref().map_err(Clone::clone);
            match task {
                Task::Request(since, request) if since.elapsed() > QUEUE_DEADLINE => {
                    replies.push(request(Err(Error::Busy)));
                }
                Task::Request(_, request) => replies.push(request(batch)),
                Task::Note(note) => match batch.and_then(|batch| batch.atomically(&note)) {
                    Ok(()) => notes.push(note),
                    Err(error) => self.retry_later([note], error),
                },
            }
        }
        let committed = begun.and_then(|batch| {
            let admitted = batch
                .end_appending()
                .and_then(|()| self.host.disk.admit(&batch));
            let committed = admitted.and_then(|()| batch.commit_all());
            // Closing a connection rolls back too. SQLite may have done so by itself.
            if committed.is_ok() || batch.run("ROLLBACK", ()).is_ok() || batch.is_reusable() {
                self.db = Some(batch.db);
            }
            committed
        });
        if let Err(error) = &committed {
            self.host
                .disk
                .note_failure(&self.host, self.db.as_ref(), error);
        }
        match &committed {
            Err(error) if !notes.is_empty() => self.retry_later(notes, error.clone()),
            _ => drop(notes),
        }
        for reply in replies {
            reply(committed.clone());
        }
    }

    fn retry_later(&mut self, notes: impl IntoIterator<Item = Note>, error: Error) {
        self.failed.extend(notes);
        self.behind = Some(error);
    }
}
