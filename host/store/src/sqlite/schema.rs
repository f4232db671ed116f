//! Migrations on SQLite. `user_version` counts those that have run.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Instant;

use super::{Connection, FILE, LOCK_DEADLINE, pause};
use crate::sql::{MIGRATIONS, known_version};
use crate::{Error, Result};

impl Connection {
    pub fn migrated(dir: &Path) -> Result<Self> {
        Self::open(dir)
            .and_then(|connection| connection.migrate().map(|()| connection))
            .map_err(|error| match error {
                Error::Database(cause) => {
                    Error::Database(format!("{}: {cause}", dir.join(FILE).display()))
                }
                other => other,
            })
    }

    pub(super) fn schema_version(&self) -> Result<usize> {
        let found = self
            .first("PRAGMA user_version", &[], |row| row.get(0))?
            .unwrap_or_default();
        known_version(found, self.dir.display())
    }

    fn migrate(&self) -> Result<()> {
        if self.schema_version()? == MIGRATIONS.len() {
            return Ok(());
        }
        // The file will hold tokens, and a folder that the user made may be open to others.
        let file = self.dir.join(FILE);
        fs::set_permissions(&file, Permissions::from_mode(0o600))
            .map_err(|cause| Error::io(&file, cause))?;
        self.enter_wal_mode()?;
        self.prepare_to_write()?;
        self.run("BEGIN IMMEDIATE", &[])?;
        // Another host may have migrated while this one waited for the lock.
        for (done, migration) in MIGRATIONS.iter().enumerate().skip(self.schema_version()?) {
            self.inner.execute_batch(migration.both)?;
            self.inner.execute_batch(migration.sqlite)?;
            self.inner
                .pragma_update(None, "user_version", done as i64 + 1)?;
        }
        self.run("COMMIT", &[])?;
        Ok(())
    }

    /// When two connections switch at once, SQLite fails one without calling its busy handler.
    fn enter_wal_mode(&self) -> Result<()> {
        let since = Instant::now();
        loop {
            match self.first("PRAGMA journal_mode = WAL", &[], |row| row.get::<String>(0)) {
                Ok(Some(mode)) if mode == "wal" => return Ok(()),
                Ok(_) => {
                    return Err(Error::Database(
                        "its file system cannot hold a write-ahead log".into(),
                    ));
                }
                Err(Error::Busy) if since.elapsed() < LOCK_DEADLINE => pause(since),
                Err(error) => return Err(error),
            }
        }
    }

    pub(super) fn prepare_to_write(&self) -> Result<()> {
        Ok(self.inner.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY;
             PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16777216",
        )?)
    }

    #[cfg(test)]
    pub fn set_pragma(&self, name: &str, value: i64) -> Result<()> {
        Ok(self.inner.pragma_update(None, name, value)?)
    }
}
