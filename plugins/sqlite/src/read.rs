//! Reading a database that another program may be writing.

use rusqlite::{Connection, ffi};
use vivarium_sdk::{Context as _, Result};

use crate::{
    connection::{self, explain, has_code},
    database::Database,
    lock::LogLock,
    stamp::Stamp,
    waiting::{Timeout, busy},
};

/// Runs `work` on the database as one commit left it. It may run more than once.
pub fn consistently<T>(
    database: &Database,
    mut work: impl FnMut(&Connection) -> Result<T>,
) -> Result<T> {
    let timeout = Timeout::from_settings()?;
    let attempt = || {
        if Stamp::of(&database.path)?.is_in_wal_mode() {
            with_log(database, &mut work)
        } else {
            with_journal(database, timeout, &mut work)
        }
    };
    timeout.retry(attempt)?.ok_or_else(busy)
}

/// Under SQLite's shared lock. None if it must be tried again.
fn with_journal<T>(
    database: &Database,
    timeout: Timeout,
    work: impl FnOnce(&Connection) -> Result<T>,
) -> Result<Option<T>> {
    match connection::for_reading(&database.path, timeout) {
        Ok(connection) => work(&connection).map(Some),
        Err(error) if has_code(&error, ffi::SQLITE_READONLY_ROLLBACK) => {
            // Opening it for writing plays the journal back.
            connection::for_writing(&database.path).context(format_args!(
                "A write to {database} was cut short, and undoing it takes a writable folder and the feature set \
                 sqlite.write. Or have SQLite recover it with `sqlite3 FILE 'PRAGMA quick_check'`; never delete the \
                 -journal file"
            ))?;
            Ok(None)
        }
        Err(_) if Stamp::of(&database.path)?.is_in_wal_mode() => Ok(None),
        Err(error) => Err(explain(error)),
    }
}

/// Other programs share their index of the log in memory, which WASI cannot map, so this makes its own. The locks
/// do not hold back a program that opens the database meanwhile, or one that was just starting the log again. So what
/// `work` made of files that moved, even an error, is dropped.
fn with_log<T>(
    database: &Database,
    work: impl FnOnce(&Connection) -> Result<T>,
) -> Result<Option<T>> {
    let path = &database.path;
    let Some(_lock) = LogLock::take(path)? else {
        return Ok(None);
    };
    let stamp = Stamp::before(path)?;
    if !stamp.is_in_wal_mode() {
        return Ok(None);
    }
    let outcome =
        connection::for_reading_log(path, stamp.has_log()).and_then(|connection| work(&connection));
    if Stamp::of(path)? != stamp {
        return Ok(None);
    }
    outcome.map(Some)
}
