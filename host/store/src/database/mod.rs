//! Runs the queries of [`crate::sql`] on SQLite or PostgreSQL.
//!
//! SQLite reads inline, since in WAL mode that waits for no writer, and writes on one thread.
//! PostgreSQL does both on threads that have a connection each, and writes to different scopes in
//! parallel.

mod db;
mod queue;
mod readers;
mod values;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(crate) use db::{Db, Link};
pub(crate) use queue::Urgency;
use queue::{Queue, Task};
use readers::Readers;
pub(crate) use values::{Param, Params, Row, Value};
pub(crate) use writer::Batch;

use crate::allowance::Allowances;
use crate::audit_writers::AuditCoverage;
use crate::changes::Scopes;
use crate::clock::Clock;
use crate::disk::{Disk, ReserveFile};
use crate::scope::ScopeId;
use crate::sqlite::lifeline::LivenessLock;
use crate::{Error, Result, postgres, random_id};

pub(crate) enum Backend {
    Sqlite(PathBuf),
    Postgres(Box<postgres::Server>),
}

/// What every connection of one host shares.
pub(crate) struct Host {
    pub id: String,
    pub backend: Backend,
    pub clock: Clock,
    pub scopes: Arc<Scopes>,
    /// Whether this host may hold a lease or a transient subscriber, and so needs a heartbeat.
    pub beating: AtomicBool,
    pub disk: Disk,
    pub allowances: Allowances,
    pub enrolment: AuditCoverage,
}

impl Host {
    /// The data folder, if the database is in it.
    pub fn dir(&self) -> Option<&Path> {
        match &self.backend {
            Backend::Sqlite(dir) => Some(dir),
            Backend::Postgres(_) => None,
        }
    }
}

/// What a write has to itself, in every host. A transaction locks one lane and no other, so none
/// can deadlock. With SQLite, all are one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    Scope(ScopeId),
    /// The tables that belong to no scope.
    Installation,
    /// One row of `hosts`.
    Heartbeat,
}

pub(crate) struct Database {
    pub host: Arc<Host>,
    readers: Readers,
    queue: Arc<Queue>,
    /// With PostgreSQL, heartbeats have a queue of their own, so that writes which wait for locks
    /// cannot cost this host its leases.
    beats: Arc<Queue>,
    lifeline: Mutex<Option<LivenessLock>>,
}

impl Database {
    /// Creates or migrates the schema if need be. It blocks.
    pub fn open(backend: Backend, clock: Clock, scopes: Arc<Scopes>) -> Result<Self> {
        let (beating, disk, allowances, enrolment) = Default::default();
        let host = Arc::new(Host {
            id: random_id(),
            backend,
            clock,
            scopes,
            beating,
            disk,
            allowances,
            enrolment,
        });
        let (readers, queue, beats, lifeline);
        match &host.backend {
            Backend::Sqlite(dir) => {
                ReserveFile::make_room_to_open(dir);
                let first = Link::Sqlite(Box::new(crate::sqlite::Connection::migrated(dir)?));
                readers = Readers::inline(Db {
                    link: first,
                    host: host.clone(),
                });
                queue = Queue::new(&host, 1, crate::sqlite::MAX_BATCH);
                beats = queue.clone();
                lifeline = LivenessLock::hold(dir, &host.id);
            }
            Backend::Postgres(server) => {
                postgres::start(&host)?;
                readers = Readers::on_threads(&host, server.pool_size());
                queue = Queue::new(&host, server.pool_size(), postgres::MAX_BATCH);
                beats = Queue::new(&host, 1, 1);
                lifeline = None;
            }
        }
        Ok(Self {
            host,
            readers,
            queue,
            beats,
            lifeline: Mutex::new(lifeline),
        })
    }

    pub fn is_shared(&self) -> bool {
        self.host.dir().is_none()
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.readers.read(read).await
    }

    /// With PostgreSQL this waits for the network, so a thread that serves connections must not
    /// call it.
    pub fn read_blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.readers.read_blocking(read)
    }

    /// Applies `write`, which changes no scope's rows, whole or not at all, and returns once it is
    /// durable.
    pub async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&Batch) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_in(Lane::Installation, write).await
    }

    pub async fn write_in<T: Send + 'static>(
        &self,
        lane: Lane,
        write: impl FnOnce(&Batch) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_then(lane, write, |value, committed| committed.map(|()| value))
            .await
    }

    /// If `write` succeeds, gives `then` the outcome of its commit, even if the caller has stopped
    /// waiting.
    pub async fn write_then<T: 'static, U: Send + 'static>(
        &self,
        lane: Lane,
        write: impl FnOnce(&Batch) -> Result<T> + Send + 'static,
        then: impl FnOnce(T, Result<()>) -> Result<U> + Send + 'static,
    ) -> Result<U> {
        self.write_bare_then(lane, |batch| batch.atomically(write), then)
            .await
    }

    /// The same, for a `write` that itself calls [`Batch::atomically`] or [`Batch::irrevocably`].
    pub async fn write_bare_then<T: 'static, U: Send + 'static>(
        &self,
        lane: Lane,
        write: impl FnOnce(&Batch) -> Result<T> + Send + 'static,
        then: impl FnOnce(T, Result<()>) -> Result<U> + Send + 'static,
    ) -> Result<U> {
        self.submit(lane, write, then)?
            .await
            .map_err(|_| Error::Closed)?
    }

    pub fn write_blocking<T: Send + 'static>(
        &self,
        lane: Lane,
        write: impl FnOnce(&Batch) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let answer = self.submit(
            lane,
            |batch| batch.atomically(write),
            |value, committed| committed.map(|()| value),
        )?;
        answer.blocking_recv().map_err(|_| Error::Closed)?
    }

    fn submit<T: 'static, U: Send + 'static>(
        &self,
        lane: Lane,
        write: impl FnOnce(&Batch) -> Result<T> + Send + 'static,
        then: impl FnOnce(T, Result<()>) -> Result<U> + Send + 'static,
    ) -> Result<oneshot::Receiver<Result<U>>> {
        let (reply, answer) = oneshot::channel();
        let request = move |batch: Result<&Batch>| -> queue::Reply {
            let applied = batch.and_then(write);
            Box::new(move |committed| {
                let _ = reply.send(applied.and_then(|value| then(value, committed)));
            })
        };
        self.push(
            lane,
            Task::Request(Instant::now(), Box::new(request)),
            Urgency::Now,
        )?;
        Ok(answer)
    }

    fn push(&self, lane: Lane, task: Task, urgency: Urgency) -> Result<()> {
        match lane {
            _ if !self.is_shared() => self.queue.push(Lane::Installation, task, urgency),
            Lane::Heartbeat => self.beats.push(lane, task, urgency),
            _ => self.queue.push(lane, task, urgency),
        }
    }

    /// Queues an idempotent write that nobody waits for. It is tried again while it fails.
    pub fn note(&self, lane: Lane, write: impl Fn(&Batch) -> Result<()> + Send + 'static) {
        self.note_with(lane, Urgency::Now, write);
    }

    pub fn note_with(
        &self,
        lane: Lane,
        urgency: Urgency,
        write: impl Fn(&Batch) -> Result<()> + Send + 'static,
    ) {
        match self.push(lane, Task::Note(Box::new(write)), urgency) {
            Ok(()) | Err(Error::Closed) => {}
            Err(error) => tracing::warn!("an acknowledgement or release was not recorded: {error}"),
        }
    }

    /// Renews this host's heartbeat, if it needs one. The next beat makes up for one that fails.
    pub fn beat(&self) {
        if self.host.beating.load(Ordering::SeqCst) {
            let _ = self.submit(
                Lane::Heartbeat,
                |batch| batch.atomically(Batch::beat),
                |(), committed| committed,
            );
        }
    }

    pub async fn close(&self) {
        if self.queue.has_started() {
            self.give_up_leases().await;
        }
        self.refuse_more();
        self.queue.stopped().await;
        self.beats.stopped().await;
        self.readers.clear();
        self.lifeline.lock().take();
    }

    async fn give_up_leases(&self) {
        if !self.is_shared() {
            return self.note(Lane::Heartbeat, |batch| batch.clear_host(&batch.host.id));
        }
        for scope in self
            .read(|db| db.scopes_held_by(&db.host.id))
            .await
            .unwrap_or_default()
        {
            self.note(Lane::Scope(scope), move |batch| {
                batch.clear_host_from(scope, &batch.host.id)
            });
        }
        // The others clear whatever that missed.
        self.note(Lane::Heartbeat, |batch| batch.stop_beating());
    }

    fn refuse_more(&self) {
        self.queue.close();
        self.beats.close();
        if let Backend::Postgres(server) = &self.host.backend {
            server.hints.stop();
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.refuse_more();
    }
}

pub(crate) fn spawn(
    name: &str,
    run: impl FnOnce() + Send + 'static,
) -> Result<thread::JoinHandle<()>> {
    let spawned = thread::Builder::new().name(name.into()).spawn(run);
    spawned.map_err(|cause| Error::Database(format!("cannot start a thread: {cause}")))
}
