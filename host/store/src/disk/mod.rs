//! A full disk: noticing it, and keeping space in reserve for the writes that get an operator out
//! of it.
//!
//! Revoking a token or deleting a tenant is itself a write. So a host sets some space aside, in a
//! file beside SQLite's or in tables of PostgreSQL, and gives that back a piece at a time when such
//! a write finds no room.

mod reserve_file;
mod reserve_tables;

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
pub(crate) use reserve_file::ReserveFile;

use crate::database::{Batch, Database, Db, Host, Lane, Link};
use crate::{Error, Result, Store, blocking};

/// The most that is set aside beside SQLite. It covers what a usual write-ahead log has yet to add
/// to the database.
const MOST_RESERVED: u64 = 8 << 20;
/// How long a write that a disk quota or `ulimit -f` refused counts as a sign of a full disk.
const REFUSAL_LASTS: Duration = Duration::from_secs(10);
/// The least time between two tries of whether PostgreSQL has room again.
const PROBE_PAUSE: Duration = Duration::from_secs(1);

/// What one host knows about the room that its database has.
#[derive(Default)]
pub(crate) struct Disk {
    /// This is set if the host keeps a reserve beside SQLite.
    file: OnceLock<ReserveFile>,
    /// When the database last refused a write for want of room that the file system's figures would
    /// not show.
    refused: Mutex<Option<Instant>>,
}

/// A file system's figures, in bytes.
#[derive(Clone, Copy)]
struct Space {
    available: u64,
    /// The size of a reserve on it. With less than this available it counts as full.
    margin: u64,
}

impl Space {
    /// A file system that gives no figures is taken to have room.
    fn of(dir: &Path) -> Self {
        match rustix::fs::statvfs(dir) {
            Ok(figures) if figures.f_blocks > 0 => Self {
                available: figures.f_bavail.saturating_mul(figures.f_frsize),
                margin: (figures.f_blocks.saturating_mul(figures.f_frsize) / 8).min(MOST_RESERVED),
            },
            _ => Self {
                available: u64::MAX,
                margin: MOST_RESERVED,
            },
        }
    }

    fn is_low(self) -> bool {
        self.available < self.margin
    }
}

impl Disk {
    /// Fails with `Full` if committing this batch would take space that the reserve needs.
    pub fn admit(&self, batch: &Batch) -> Result<()> {
        match (self.file.get(), &batch.link) {
            (Some(reserve), Link::Sqlite(connection)) => reserve.admit(connection.bytes()?),
            _ => Ok(()),
        }
    }

    /// Fails with `Full` while the reserve is short, since a new file would take what was given
    /// back from it.
    pub fn admit_file(&self) -> Result<()> {
        if self.file.get().is_some_and(|reserve| !reserve.replenish()) {
            return Err(Error::Full);
        }
        Ok(())
    }

    /// Takes note of a transaction that failed. `db` is its connection, if that can still be used.
    pub fn note_failure(&self, host: &Host, db: Option<&Db>, error: &Error) {
        if !error.is_lack_of_room() {
            return;
        }
        if host.dir().is_none() || matches!(error, Error::Unwritable(_)) {
            *self.refused.lock() = Some(Instant::now());
        }
        // SQLite moves its log into the database only after a commit, so a log that cannot grow
        // would stay full.
        if let Some(Link::Sqlite(connection)) = db.map(|db| &db.link) {
            let _ = connection.checkpoint();
        }
    }

    /// Runs `work` on SQLite's files, again with more of the reserve each time that it finds no
    /// room. It blocks.
    pub fn spend_file<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        match self.file.get() {
            Some(reserve) => reserve.spend(work),
            None => work(),
        }
    }

    fn is_sqlite_full(&self, database: &Database, dir: &Path) -> bool {
        if self.admit_file().is_err()
            || self
                .refused
                .lock()
                .is_some_and(|at| at.elapsed() < REFUSAL_LASTS)
        {
            return true;
        }
        let space = Space::of(dir);
        // What was deleted from a large database stays in its file, where later writes can use it.
        let unused = || {
            database.read_blocking(|db| match &db.link {
                Link::Sqlite(connection) => connection.unused_bytes(),
                Link::Postgres(_) => Ok(0),
            })
        };
        space.is_low()
            && (space.available < space.margin / 8 || unused().unwrap_or(0) < space.margin)
    }

    /// The server does not tell its free space, so it counts as full from a refusal until the
    /// reserve fits again.
    fn is_postgres_full(&self, host: &Arc<Host>) -> bool {
        {
            let mut refused = self.refused.lock();
            match *refused {
                None => return false,
                Some(at) if at.elapsed() < PROBE_PAUSE => return true,
                Some(_) => *refused = Some(Instant::now()),
            }
        }
        let is_full = matches!(reserve_tables::replenish(host), Err(Error::Full));
        if !is_full {
            *self.refused.lock() = None;
        }
        is_full
    }
}

impl Database {
    /// As `write_in`, but draws on the reserve if the disk is full.
    pub async fn write_with_reserve<T: Send + 'static>(
        &self,
        lane: Lane,
        write: impl Fn(&Batch) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let write = Arc::new(write);
        let first = write.clone();
        match self.write_in(lane, move |batch| first(batch)).await {
            Err(error) if error.is_lack_of_room() => {
                self.write_from_reserve(lane, move |batch| write(batch))
                    .await
            }
            outcome => outcome,
        }
    }

    /// Writes on a connection of its own, so that no other write shares the space that is given
    /// back for this one.
    pub async fn write_from_reserve<T: Send + 'static>(
        &self,
        lane: Lane,
        write: impl Fn(&Batch) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let host = self.host.clone();
        blocking(move || {
            let attempt = || {
                let batch = Batch::begin(Db::connect(&host)?, lane)?;
                let value = write(&batch)?;
                batch.commit_all().map(|()| value)
            };
            if host.dir().is_some() {
                host.disk.spend_file(attempt)
            } else {
                reserve_tables::spend(&host, attempt)
            }
        })
        .await
    }
}

impl Store {
    /// Sets space aside from now on. On a disk that is full already, it takes what it can.
    pub async fn keep_reserve(&self) -> Result<()> {
        let host = self.0.database.host.clone();
        blocking(move || {
            if let Some(dir) = host.dir() {
                host.disk
                    .file
                    .get_or_init(|| ReserveFile::new(dir))
                    .replenish();
            } else if let Err(error) = reserve_tables::establish(&host) {
                tracing::warn!("Cannot set space aside in the database: {error}");
                host.disk.note_failure(&host, None, &error);
            }
            Ok(())
        })
        .await
    }

    /// Whether the database, the data folder or the folder of blobs is out of room, or nearly.
    /// Asking also takes back as much of the reserve as there is room for.
    pub async fn is_full(&self) -> bool {
        let store = self.0.clone();
        let looking = blocking(move || {
            let (database, host) = (&store.database, &store.database.host);
            let elsewhere = store
                .blobs
                .folder()
                .filter(|folder| !folder.starts_with(&store.dir));
            let is_full = match host.dir() {
                Some(dir) => host.disk.is_sqlite_full(database, dir),
                None => host.disk.is_postgres_full(host) || Space::of(&store.dir).is_low(),
            };
            Ok(is_full || elsewhere.is_some_and(|folder| Space::of(folder).is_low()))
        });
        looking.await.unwrap_or(false)
    }
}
