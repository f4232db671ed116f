//! Getting deleted rows out of SQLite's files, and space back from them.
//!
//! `secure_delete` zeroes a row where it lies. Older copies of it remain in the write-ahead log,
//! and may in the unused part of a page that it was once moved from.

use std::thread;
use std::time::{Duration, Instant};

use super::{Connection, LOCK_DEADLINE};
use crate::{Error, Result};

/// Every write waits while the file is rebuilt, so a larger one is not.
const MAX_REBUILT_BYTES: u64 = 256 << 20;
/// How long writers are held up, at a time, for readers to leave the log.
const HOLD: Duration = Duration::from_millis(100);

impl Connection {
    fn pragma(&self, sql: &str) -> Result<u64> {
        Ok(self
            .first(sql, &[], |row| row.get::<i64>(0))?
            .unwrap_or_default()
            .unsigned_abs())
    }

    /// The length of the database's file once the log has been moved into it.
    pub fn bytes(&self) -> Result<u64> {
        Ok(self.pragma("PRAGMA page_count")? * self.pragma("PRAGMA page_size")?)
    }

    /// The part of [`Self::bytes`] that holds nothing.
    pub fn unused_bytes(&self) -> Result<u64> {
        Ok(self.pragma("PRAGMA freelist_count")? * self.pragma("PRAGMA page_size")?)
    }

    /// Writes the database afresh, unless it is large. That needs room in the log for all that it
    /// holds.
    pub fn rebuild(self) -> Result<()> {
        self.prepare_to_write()?;
        if self.bytes()?.saturating_sub(self.unused_bytes()?) <= MAX_REBUILT_BYTES {
            self.inner.execute_batch("VACUUM")?;
        }
        Ok(())
    }

    /// Has this connection leave freed pages as they are. Overwriting one takes a page of the log.
    pub fn stop_overwriting(&self) -> Result<()> {
        self.pragma("PRAGMA secure_delete = FAST")?;
        Ok(())
    }

    /// Moves as much of the log into the database as it can without waiting.
    pub fn checkpoint(&self) -> Result<()> {
        self.pragma("PRAGMA wal_checkpoint(PASSIVE)")?;
        Ok(())
    }

    /// The same, but waits a moment for readers, so that the next write starts the log again.
    pub fn restart_log(self) -> Result<()> {
        self.inner.busy_timeout(HOLD)?;
        self.pragma("PRAGMA wal_checkpoint(RESTART)")?;
        Ok(())
    }

    /// Fails with `Busy` while a long read, such as a backup's, needs the log.
    pub fn empty_log(self) -> Result<()> {
        self.inner.busy_timeout(HOLD)?;
        let since = Instant::now();
        while self.first("PRAGMA wal_checkpoint(TRUNCATE)", &[], |row| {
            row.get::<i64>(0)
        })? != Some(0)
        {
            if since.elapsed() > LOCK_DEADLINE {
                return Err(Error::Busy);
            }
            thread::sleep(HOLD);
        }
        Ok(())
    }
}
