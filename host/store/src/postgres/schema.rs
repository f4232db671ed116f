//! Migrations on PostgreSQL. Everything is in the schema `vivarium`, and `migrations` counts those
//! that have run.

use super::{Session, dialect};
use crate::database::{Db, Link, Value};
use crate::sql::{MIGRATIONS, known_version};
use crate::{Error, Result};

/// The key of the advisory lock on the schema, which is "vivarium" in ASCII.
const LOCK: i64 = 0x7669_7661_7269_756d;
/// The first with 64-bit transaction ids.
const OLDEST_SERVER: i64 = 13;

pub(super) fn migrate(db: &Db) -> Result<()> {
    let Link::Postgres(session) = &db.link else {
        return Ok(());
    };
    let sql = "SELECT CAST(current_setting('server_version_num') AS BIGINT) / 10000, current_setting('server_encoding')";
    let (major, encoding): (i64, String) = db.row(sql, ())?;
    let session = &mut *session.borrow_mut();
    if major < OLDEST_SERVER || !["UTF8", "SQL_ASCII"].contains(&&*encoding) {
        return Err(Error::Invalid(format!(
            "{} is PostgreSQL {major} with the encoding {encoding}; Vivarium needs {OLDEST_SERVER} or later, with UTF8",
            session.place()
        )));
    }
    if version(session)? == MIGRATIONS.len() {
        return Ok(());
    }
    // Hosts that start together take turns. One that freezes here loses its turn as in any
    // transaction.
    session
        .script("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0")?;
    session.at_length(|session| {
        session.ask(
            "SELECT pg_advisory_xact_lock(?)",
            &[Value::Integer(Some(LOCK))],
        )?;
        // Asking first spares an operator who made the schema the right to make schemas.
        if session
            .ask("SELECT 1 FROM pg_namespace WHERE nspname = 'vivarium'", &[])?
            .rows
            .is_empty()
        {
            session.script("CREATE SCHEMA vivarium")?;
        }
        session.script(dialect::FUNCTIONS)?;
        for (done, migration) in MIGRATIONS.iter().enumerate().skip(version(session)?) {
            session.script(&dialect::migration(migration.both))?;
            session.script(migration.postgres)?;
            session.script(&format!("UPDATE migrations SET done = {}", done + 1))?;
        }
        session.script("COMMIT")
    })
}

fn version(session: &mut Session) -> Result<usize> {
    // A query sees another host's new table at once, where a lookup by name may go by a cache.
    let sql = "SELECT 1 FROM pg_tables WHERE schemaname = 'vivarium' AND tablename = 'migrations'";
    if session.ask(sql, &[])?.rows.is_empty() {
        return Ok(0);
    }
    let found = session
        .ask("SELECT done FROM vivarium.migrations", &[])?
        .parse(|row| row.get(0))?;
    known_version(found.first().copied().unwrap_or(-1), session.place())
}
