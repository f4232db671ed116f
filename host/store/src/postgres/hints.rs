//! How a host learns which scopes the others have changed, on a thread and a connection of its own.
//!
//! NOTIFY makes that quick. It is sent after the commit, since within one it takes a lock that all
//! databases share. So it may be lost, and polling makes up for that: each poll reads, by an index,
//! only the scopes that were stamped by transactions which the last poll could not see.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::NOW;
use crate::Result;
use crate::changes::{Scopes, Stamp};
use crate::database::{Backend, Db, Host, Link, spawn};
use crate::scope::ScopeId;

const POLL: Duration = Duration::from_millis(500);
const RECONNECT: Duration = Duration::from_millis(200);
/// As many pairs of the longest numbers as a notification's 8000 bytes hold.
const PER_NOTICE: usize = 190;

/// This host's changes, waiting to be told.
#[derive(Default)]
pub(crate) struct Hints {
    untold: Mutex<HashMap<ScopeId, Stamp>>,
    filled: Notify,
    stopped: AtomicBool,
}

impl Hints {
    pub fn tell(&self, scope: ScopeId, stamp: Stamp) {
        if !self.stopped.load(Ordering::SeqCst) {
            self.untold.lock().insert(scope, stamp);
            self.filled.notify_one();
        }
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        self.filled.notify_one();
    }
}

pub(super) fn hear(scopes: &Scopes, notice: &str) {
    for (scope, stamp) in notice.split(' ').filter_map(|pair| pair.split_once(':')) {
        if let (Ok(scope), Ok(stamp)) = (scope.parse(), stamp.parse()) {
            scopes.announce(scope, stamp);
        }
    }
}

pub(super) fn start(db: Db) -> Result<()> {
    let (host, first) = (db.host.clone(), Listener::new(db)?);
    spawn("store-hints", move || run(&host, first))?;
    Ok(())
}

fn run(host: &Arc<Host>, mut listener: Listener) {
    let Backend::Postgres(server) = &host.backend else {
        return;
    };
    while let Err(error) = listener.serve(&server.hints) {
        tracing::warn!("{error}; trying again");
        listener = loop {
            if server.hints.stopped.load(Ordering::SeqCst) {
                return;
            }
            match Db::connect(host).and_then(Listener::new) {
                Ok(listener) => break listener,
                Err(_) => thread::sleep(RECONNECT),
            }
        };
        tracing::info!("The database is back");
        // After a failover, neither transaction ids nor stamps need carry on from where they were.
        host.scopes.announce_all();
    }
}

struct Listener {
    db: Db,
    /// The transactions that the last poll could see.
    snapshot: String,
}

impl Listener {
    fn new(db: Db) -> Result<Self> {
        db.run("LISTEN vivarium", ())?;
        db.run("SET synchronous_commit = off", ())?;
        let snapshot = look(&db)?;
        Ok(Self { db, snapshot })
    }

    /// Returns once it is stopped.
    fn serve(mut self, hints: &Hints) -> Result<()> {
        let mut polled = Instant::now();
        while !hints.stopped.load(Ordering::SeqCst) {
            if let Link::Postgres(session) = &self.db.link {
                let rest = POLL.saturating_sub(polled.elapsed());
                session.borrow().idle(async {
                    drop(tokio::time::timeout(rest, hints.filled.notified()).await)
                });
            }
            let untold = mem::take(&mut *hints.untold.lock());
            let pairs = Vec::from_iter(
                untold
                    .iter()
                    .map(|(scope, stamp)| format!("{scope}:{stamp}")),
            );
            for pairs in pairs.chunks(PER_NOTICE) {
                self.db
                    .run("SELECT pg_notify('vivarium', ?)", [pairs.join(" ")])?;
            }
            if polled.elapsed() >= POLL {
                self.poll()?;
                polled = Instant::now();
            }
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<()> {
        let next = look(&self.db)?;
        let sql = "SELECT id, changed FROM scopes
                   WHERE changed_by >= pg_snapshot_xmax(?1::pg_snapshot) AND changed_by < pg_snapshot_xmax(?2::pg_snapshot)
                   UNION ALL
                   SELECT id, changed FROM scopes WHERE changed_by = ANY (ARRAY(SELECT pg_snapshot_xip(?1::pg_snapshot)))";
        for (scope, stamp) in self
            .db
            .all(sql, [&self.snapshot, &next], |row| row.try_into())?
        {
            self.db.host.scopes.announce(scope, stamp);
        }
        self.snapshot = next;
        Ok(())
    }
}

/// Sets this host's clock, and returns the current snapshot.
fn look(db: &Db) -> Result<String> {
    let asked = Instant::now();
    let (now, snapshot) = db.row(&format!("{NOW}, pg_current_snapshot()::text"), ())?;
    db.host.clock.follow(now, asked);
    Ok(snapshot)
}
