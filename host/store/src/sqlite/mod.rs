//! The driver for SQLite: a file that the hosts of one machine share.

pub(crate) mod lifeline;
mod schema;
mod scrub;

use std::cell::OnceCell;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ToSql};
use rusqlite::{ErrorCode, OpenFlags, ffi, params_from_iter};

use crate::changes::Stamped;
use crate::database::{Row, Value};
use crate::scope::ScopeId;
use crate::{Error, Result};

pub(crate) const FILE: &str = "store.sqlite";
/// Bounds how long one batch keeps other hosts from the lock.
pub(crate) const MAX_BATCH: usize = 1024;
/// The longest wait for another host's lock.
const LOCK_DEADLINE: Duration = Duration::from_secs(10);
/// The turnstile is only a courtesy, so a host that froze while in it holds up the others no longer
/// than this.
const TURN_DEADLINE: Duration = Duration::from_millis(100);

pub(crate) struct Connection {
    inner: rusqlite::Connection,
    dir: PathBuf,
    /// Held while waiting for the database's lock, so that the host which just had the lock cannot
    /// take it straight back.
    turnstile: OnceCell<File>,
}

impl Connection {
    pub fn open(dir: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
            | OpenFlags::SQLITE_OPEN_CREATE
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut inner = rusqlite::Connection::open_with_flags(dir.join(FILE), flags)?;
        let mut since = Instant::now();
        // SQLite's own handler backs off to 100 ms, by when a busy host has taken the lock many
        // times over.
        inner.busy_handler(Some(move |tries| {
            if tries == 0 {
                since = Instant::now();
            }
            pause(since);
            since.elapsed() < LOCK_DEADLINE
        }))?;
        // Otherwise a statement whose plan could depend on its parameters is compiled anew each
        // time that it runs.
        inner.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        inner.set_prepared_statement_cache_capacity(128);
        Ok(Self {
            inner,
            dir: dir.to_owned(),
            turnstile: OnceCell::new(),
        })
    }

    pub fn in_transaction(&self) -> bool {
        !self.inner.is_autocommit()
    }

    pub fn run(&self, sql: &str, values: &[Value]) -> Result<usize> {
        Ok(self
            .inner
            .prepare_cached(sql)?
            .execute(params_from_iter(values))?)
    }

    pub fn first<T>(
        &self,
        sql: &str,
        values: &[Value],
        parse: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut statement = self.inner.prepare_cached(sql)?;
        let mut rows = statement.query(params_from_iter(values))?;
        rows.next()?.map(|row| parse(&Row::Sqlite(row))).transpose()
    }

    /// Shows `visit` each row, for as long as it returns true.
    pub fn visit(
        &self,
        sql: &str,
        values: &[Value],
        mut visit: impl FnMut(&rusqlite::Row) -> Result<bool>,
    ) -> Result<()> {
        let mut statement = self.inner.prepare_cached(sql)?;
        let mut rows = statement.query(params_from_iter(values))?;
        while let Some(row) = rows.next()?
            && visit(row)?
        {}
        Ok(())
    }

    pub fn begin(&self) -> Result<()> {
        let (turnstile, since) = (self.turnstile()?, Instant::now());
        while matches!(turnstile.try_lock(), Err(TryLockError::WouldBlock))
            && since.elapsed() < TURN_DEADLINE
        {
            pause(since);
        }
        let begun = self.run("BEGIN IMMEDIATE", &[]);
        let _ = turnstile.unlock();
        begun?;
        // A newer version may have migrated the folder since this host opened it.
        self.schema_version()?;
        Ok(())
    }

    fn turnstile(&self) -> Result<&File> {
        if let Some(file) = self.turnstile.get() {
            return Ok(file);
        }
        self.prepare_to_write()?;
        let path = self.dir.join("store.turn");
        let file = File::options()
            .append(true)
            .create(true)
            .open(&path)
            .map_err(|cause| Error::io(&path, cause))?;
        Ok(self.turnstile.get_or_init(|| file))
    }

    /// Stamps the changed scopes from one counter, which other hosts poll.
    pub fn commit(&self, changed: &[ScopeId]) -> Result<Vec<Stamped>> {
        let mut stamp = 0;
        if !changed.is_empty() {
            let sql = "UPDATE changes SET stamp = stamp + 1 RETURNING stamp";
            stamp = self.first(sql, &[], |row| row.get(0))?.unwrap_or_default();
        }
        let mut stamped = Vec::new();
        for scope in changed {
            let values = [stamp, *scope].map(|number| Value::Integer(Some(number)));
            let sql = "SELECT changed FROM scopes WHERE id = ?";
            let before = self.first(sql, &values[1..], |row| row.get(0))?;
            stamped.push(Stamped {
                scope: *scope,
                before: before.unwrap_or(stamp),
                after: stamp,
            });
            self.run("UPDATE scopes SET changed = ? WHERE id = ?", &values)?;
        }
        self.run("COMMIT", &[])?;
        Ok(stamped)
    }
}

/// Sleeps between tries for a lock, for longer once its holder seems stuck.
fn pause(waiting_since: Instant) {
    thread::sleep(
        (waiting_since.elapsed() / 50).clamp(Duration::from_micros(100), Duration::from_millis(5)),
    );
}

impl ToSql for Value<'_> {
    fn to_sql(&self, column: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Integer(number) => number.to_sql(column),
            Self::Real(number) => number.to_sql(column),
            Self::Text(Some(text)) => column.assign_transient_text(text),
            Self::Bytes(Some(bytes)) => column.assign_transient_blob(bytes),
            Self::Text(None) | Self::Bytes(None) => column.assign_null(),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let extended = error.sqlite_error().map(|error| error.extended_code.get());
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            _ if extended == Some(ffi::SQLITE_IOERR_SHMSIZE) => Self::Full,
            _ if extended == Some(ffi::SQLITE_IOERR_WRITE) => Self::Unwritable(error.to_string()),
            Some(ErrorCode::DatabaseBusy) => Self::Busy,
            _ => Self::Database(error.to_string()),
        }
    }
}
