//! Connections, and what SQL may not do with them.

use std::{
    ffi::{CStr, c_int},
    path::Path,
    time::Duration,
};

use rusqlite::{
    Connection, ErrorCode, OpenFlags,
    config::DbConfig,
    ffi,
    hooks::{AuthAction, AuthContext, Authorization},
};
use vivarium_sdk::{Error, ErrorKind, Result, http::escape};

use crate::{
    stamp::Stamp,
    vfs,
    waiting::{Timeout, busy},
};

/// They decide which files SQLite uses, or outlast the call.
const FIXED_PRAGMAS: [&str; 7] = [
    "journal_mode",
    "locking_mode",
    "temp_store",
    "temp_store_directory",
    "hard_heap_limit",
    "soft_heap_limit",
    "writable_schema",
];

/// A read, which takes SQLite's locks and first undoes any write that was cut short.
const FIRST_READ: &str = "PRAGMA schema_version";

/// For a database that is not in WAL mode. It holds the shared lock until it is dropped.
pub fn for_reading(path: &Path, timeout: Timeout) -> rusqlite::Result<Connection> {
    let mut connection = open(path, OpenFlags::SQLITE_OPEN_READ_ONLY, vfs::READ_ONLY, "")?;
    connection.busy_handler(Some(timeout.busy_handler()))?;
    connection.execute_batch("BEGIN")?;
    connection.query_row(FIRST_READ, [], |_| Ok(()))?;
    Ok(connection)
}

/// For a database in WAL mode. It takes no locks.
pub fn for_reading_log(path: &Path, has_log: bool) -> Result<Connection> {
    // `immutable` leaves journals and logs alone. In exclusive mode SQLite indexes a log in its own memory.
    let uri = format!(
        "file:{}?immutable={}",
        escape(&path.to_string_lossy()),
        !has_log
    );
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let connection = open(
        uri.as_ref(),
        flags,
        vfs::READ_ONLY_UNLOCKED,
        "PRAGMA locking_mode = EXCLUSIVE;",
    );
    let connection = connection.map_err(explain)?;
    connection
        .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
        .map_err(explain)?;
    Ok(connection)
}

/// Every program that has a database open in WAL mode holds its shared lock. So with the exclusive one, nobody has
/// an index of the log that our write would outdate.
pub fn for_writing(path: &Path) -> Result<Connection> {
    let (timeout, mut is_in_wal_mode) = (Timeout::from_settings()?, false);
    let attempt = || {
        is_in_wal_mode = Stamp::of(path)?.is_in_wal_mode();
        match open_for_writing(path, is_in_wal_mode, timeout) {
            Ok(connection) => Ok(Some(connection)),
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Ok(None),
            Err(_) if !is_in_wal_mode && Stamp::of(path)?.is_in_wal_mode() => Ok(None),
            Err(error) => Err(explain(error)),
        }
    };
    match timeout.retry(attempt)? {
        Some(connection) => Ok(connection),
        None if is_in_wal_mode => Err(Error::new(
            ErrorKind::Unavailable,
            "Another program has the database open in WAL mode, in which this plugin can read beside it but not \
             write. Close that program, or have it use `PRAGMA journal_mode = DELETE`",
        )),
        None => Err(busy()),
    }
}

fn open_for_writing(
    path: &Path,
    is_in_wal_mode: bool,
    timeout: Timeout,
) -> rusqlite::Result<Connection> {
    // EXTRA also syncs the removal of the journal, which is the commit. Changes that fit in the cache reach the file
    // only then, so others can read until then, and a call that is stopped leaves nothing to undo.
    const PRAGMAS: &str = "PRAGMA synchronous = EXTRA; PRAGMA cache_size = -8192;";
    let mode = if is_in_wal_mode {
        "PRAGMA locking_mode = EXCLUSIVE;"
    } else {
        ""
    };
    let mut connection = open(path, OpenFlags::SQLITE_OPEN_READ_WRITE, vfs::LOCKING, mode)?;
    connection.query_row(FIRST_READ, [], |_| Ok(()))?;
    // Not before: in exclusive mode SQLite keeps its shared lock while it waits, so two could wait for each other.
    connection.busy_handler(Some(timeout.busy_handler()))?;
    connection.authorizer(None::<fn(AuthContext<'_>) -> Authorization>)?;
    connection.execute_batch(PRAGMAS)?;
    connection.authorizer(Some(authorize))?;
    Ok(connection)
}

/// An empty database of at most a few megabytes, in memory.
pub fn for_trying() -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE;
    open(
        Path::new(":memory:"),
        flags,
        vfs::LOCKING,
        "PRAGMA max_page_count = 1000;",
    )
    .map_err(explain)
}

fn open(path: &Path, flags: OpenFlags, vfs: &CStr, pragmas: &str) -> rusqlite::Result<Connection> {
    vfs::register();
    let mut connection =
        Connection::open_with_flags_and_vfs(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX, vfs)?;
    connection.busy_timeout(Duration::ZERO)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    connection.execute_batch(&format!("{pragmas} PRAGMA temp_store = MEMORY"))?;
    connection.authorizer(Some(authorize))?;
    Ok(connection)
}

pub fn authorize(context: AuthContext<'_>) -> Authorization {
    match context.action {
        // VACUUM attaches a nameless database, in memory.
        AuthAction::Attach { filename: "" } => Authorization::Allow,
        // An ATTACH whose name is an expression is `Unknown`.
        AuthAction::Attach { .. }
        | AuthAction::Unknown {
            code: ffi::SQLITE_ATTACH,
            ..
        } => Authorization::Deny,
        AuthAction::Pragma {
            pragma_name,
            pragma_value: Some(_),
        } if FIXED_PRAGMAS
            .iter()
            .any(|fixed| pragma_name.eq_ignore_ascii_case(fixed)) =>
        {
            Authorization::Deny
        }
        // Scripts often turn it off, and a crash could then damage the database.
        AuthAction::Pragma {
            pragma_name,
            pragma_value: Some(_),
        } if pragma_name.eq_ignore_ascii_case("synchronous") => Authorization::Ignore,
        _ => Authorization::Allow,
    }
}

pub fn refuse_write() -> Error {
    let message = "This statement would change the database. Use `modify_database`, which needs the feature set \
                   sqlite.write and a writable folder (--dir root=PATH:rw)";
    Error::new(ErrorKind::Denied, message)
}

pub fn refuse_other_file() -> Error {
    let message = format!(
        "SQL may not open another file (ATTACH, VACUUM INTO), or set {}",
        FIXED_PRAGMAS.join(", ")
    );
    Error::new(ErrorKind::Denied, message)
}

pub fn has_code(error: &rusqlite::Error, extended_code: c_int) -> bool {
    error
        .sqlite_error()
        .is_some_and(|error| error.extended_code.get() == extended_code)
}

pub fn explain(error: rusqlite::Error) -> Error {
    if let Some(failure) = vfs::take_failure().filter(|_| has_code(&error, ffi::SQLITE_IOERR_LOCK))
    {
        return failure;
    }
    let message = match &error {
        // Its own text repeats the whole of the SQL.
        rusqlite::Error::SqlInputError {
            msg, sql, offset, ..
        } => {
            format!(
                "{msg}, at: {:.80}",
                sql.get(*offset as usize..).unwrap_or_default()
            )
        }
        rusqlite::Error::SqliteFailure(_, Some(message)) => message.clone(),
        other => other.to_string(),
    };
    match error.sqlite_error_code() {
        Some(ErrorCode::ReadOnly) => refuse_write(),
        Some(ErrorCode::AuthorizationForStatementDenied) => refuse_other_file(),
        Some(ErrorCode::DatabaseBusy) => busy(),
        Some(ErrorCode::DiskFull) => Error::new(ErrorKind::Limit, format!("SQLite: {message}")),
        Some(ErrorCode::NotADatabase) => {
            Error::invalid("The file is not a SQLite database, or is encrypted")
        }
        Some(ErrorCode::OutOfMemory) => Error::new(
            ErrorKind::Limit,
            "SQLite ran out of memory. Ask for less, or raise the limit `memory`",
        ),
        _ => Error::invalid(format!("SQLite: {message}")),
    }
}
