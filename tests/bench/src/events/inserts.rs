//! The baseline: rows like an event's, put straight into SQLite as durably as the host puts them.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rusqlite::Connection;

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE events (
        scope INTEGER NOT NULL, seq INTEGER NOT NULL, bytes_before INTEGER NOT NULL, id TEXT NOT NULL,
        at INTEGER NOT NULL, kind TEXT NOT NULL, feature_set TEXT NOT NULL, to_identity TEXT, to_name TEXT,
        has_blobs INTEGER NOT NULL, body TEXT NOT NULL, UNIQUE (scope, seq)
    ) STRICT";
const INSERT: &str = "INSERT INTO events VALUES (1, ?1, ?1 * 64, ?2, 1800000000000, 'push', 'news', 'owner', 'local', 0, ?3)";

pub struct Inserts {
    connection: Connection,
    rows: i64,
}

impl Inserts {
    pub fn open(file: &Path) -> Result<Self> {
        let connection = Connection::open(file)?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self {
            connection,
            rows: 0,
        })
    }

    /// Rows a second.
    pub fn rate(&mut self, to_a_commit: usize, period: Duration) -> Result<f64> {
        let (start, before) = (Instant::now(), self.rows);
        while start.elapsed() < period {
            let transaction = self.connection.transaction()?;
            let mut insert = transaction.prepare_cached(INSERT)?;
            for _ in 0..to_a_commit {
                self.rows += 1;
                let body = format!(
                    r#"{{"payload":{{"content":[{{"type":"text","text":"call {}"}}]}}}}"#,
                    self.rows
                );
                ensure!(
                    insert.execute((self.rows, format!("{:032x}", self.rows), body))? == 1,
                    "a row is missing"
                );
            }
            drop(insert);
            transaction.commit()?;
        }
        Ok((self.rows - before) as f64 / start.elapsed().as_secs_f64())
    }
}
