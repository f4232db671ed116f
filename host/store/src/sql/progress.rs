//! How far one subscriber has come through the outbox.

use super::columns::unsigned;
use crate::{Result, Scope, SubscriberId};

/// A subscriber's row, beside the end of the outbox.
pub struct Progress {
    /// The subscriber has settled or lost every event up to this one.
    pub cursor: u64,
    /// The number of events that it has lost.
    pub expired: u64,
    pub grant: String,
    /// The number of the scope's newest event.
    pub head: u64,
}

impl Scope {
    /// Gives `None` if there is no such subscriber.
    pub async fn progress(&self, id: &SubscriberId) -> Result<Option<Progress>> {
        let id = id.clone();
        let sql = "SELECT cursor, expired, granted, (SELECT head FROM scopes WHERE id = ?1)
                   FROM subscribers WHERE scope = ?1 AND identity = ?2 AND name = ?3";
        self.read(move |db, scope| {
            db.first(sql, (scope, &id.identity, &id.name), |row| {
                Ok(Progress {
                    cursor: unsigned(row, 0)?,
                    expired: unsigned(row, 1)?,
                    grant: row.get(2)?,
                    head: unsigned(row, 3)?,
                })
            })
        })
        .await
    }
}
