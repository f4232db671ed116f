//! A scope's events. They are numbered without gaps and carry a running size, so measuring a
//! backlog never walks it.

use std::ops::Add;

use super::columns::{signed, subscriber, unsigned};
use crate::database::{Batch, Db, Params, Row};
use crate::entries::PAGE_BYTES;
use crate::scope::ScopeId;
use crate::{Error, Event, NewEvent, Quotas, Result, StandIn, SubscriberId};

/// How many settled events stay, outside the quota, for `recent`.
pub(super) const KEPT_SETTLED: i64 = 100;
/// Bounds the work of one deletion.
pub(super) const TRIM_STEP: i64 = 4096;

pub(super) struct Outbox {
    pub head: i64,
    pub pushed_bytes: i64,
    /// Events past this one may not be dropped to make room.
    pub held: i64,
    /// This is false if `held` moves with the head, as it does when no subscriber is durable.
    pub holds_new_events: bool,
    /// Somebody waits for the events past this one.
    pub tail: i64,
}

/// Events that count towards the outbox's quotas.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    pub events: u64,
    pub bytes: u64,
}

impl Backlog {
    pub fn of(events: &[(String, NewEvent)]) -> Self {
        Self {
            events: events.len() as u64,
            bytes: events
                .iter()
                .map(|(_, event)| event.body.len() as u64)
                .sum(),
        }
    }

    /// Fails with `Limit` unless it fits.
    pub fn check(self, quotas: &Quotas) -> Result<()> {
        if self.events > quotas.outbox_events {
            return Err(Error::quota(
                "outbox-events",
                quotas.outbox_events,
                "undelivered events",
            ));
        }
        if self.bytes > quotas.outbox_bytes {
            return Err(Error::quota(
                "outbox-bytes",
                quotas.outbox_bytes,
                "bytes of undelivered events",
            ));
        }
        Ok(())
    }
}

impl Add for Backlog {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            events: self.events + more.events,
            bytes: self.bytes + more.bytes,
        }
    }
}

impl Db {
    pub(super) fn outbox(&self, scope: ScopeId) -> Result<Outbox> {
        let sql = "SELECT head, pushed_bytes, claimed,
                          (SELECT min(cursor) FROM subscribers WHERE scope = ?1 AND presence = 'durable'),
                          (SELECT min(cursor) FROM subscribers WHERE scope = ?1),
                          stand_in
                   FROM scopes WHERE id = ?1";
        let (head, pushed_bytes, claimed, durable, any, stand_in) =
            self.row::<(i64, i64, i64, Option<i64>, Option<i64>, StandIn)>(sql, [scope])?;
        // Before the first subscriber the scope counts what expires. Once every subscriber has gone
        // again, dropping an event would be a loss that nothing counts.
        let holds_new_events = durable.is_some() || (any.is_none() && stand_in == StandIn::Ended);
        let held = durable.unwrap_or(if holds_new_events { claimed } else { head });
        let tail = any.map_or(claimed, |cursor| cursor.min(claimed));
        Ok(Outbox {
            head,
            pushed_bytes,
            held,
            holds_new_events,
            tail,
        })
    }

    pub fn backlog(&self, scope: ScopeId) -> Result<Backlog> {
        self.backlog_of(scope, &self.outbox(scope)?)
    }

    pub(super) fn backlog_of(&self, scope: ScopeId, outbox: &Outbox) -> Result<Backlog> {
        let sql =
            "SELECT bytes_before FROM events WHERE scope = ? AND seq > ? ORDER BY seq LIMIT 1";
        let oldest = if outbox.held < outbox.head {
            self.first(sql, (scope, outbox.held), |row| row.get(0))?
        } else {
            None
        };
        let since = |start: Option<i64>, end: i64| {
            start
                .and_then(|start| (end - start).try_into().ok())
                .unwrap_or(0)
        };
        Ok(Backlog {
            events: since(Some(outbox.held), outbox.head),
            bytes: since(oldest, outbox.pushed_bytes),
        })
    }

    pub fn pending(
        &self,
        scope: ScopeId,
        id: &SubscriberId,
        after: u64,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let place = self.place(scope, id)?.ok_or(Error::Fenced)?;
        let sql = "SELECT seq, id, at, kind, feature_set, to_identity, to_name, has_blobs, body FROM events
                   WHERE scope = ? AND seq > ?
                   AND NOT EXISTS (SELECT 1 FROM settled WHERE subscriber = ? AND settled.seq = events.seq)
                   ORDER BY seq";
        self.event_page(
            sql,
            (scope, place.cursor.max(signed(after)), place.row),
            limit,
        )
    }

    pub fn events_after(&self, scope: ScopeId, after: u64, limit: usize) -> Result<Vec<Event>> {
        let sql = "SELECT seq, id, at, kind, feature_set, to_identity, to_name, has_blobs, body FROM events
                   WHERE scope = ? AND seq > ? ORDER BY seq";
        self.event_page(sql, (scope, signed(after)), limit)
    }

    pub fn recent(&self, scope: ScopeId, limit: usize) -> Result<Vec<Event>> {
        let sql = "SELECT seq, id, at, kind, feature_set, to_identity, to_name, has_blobs, body FROM events
                   WHERE scope = ? ORDER BY seq DESC";
        let mut events = self.event_page(sql, [scope], limit)?;
        events.reverse();
        Ok(events)
    }

    fn event_page(&self, sql: &str, params: impl Params, limit: usize) -> Result<Vec<Event>> {
        self.page(
            sql,
            params,
            limit.min(PAGE_BYTES / size_of::<Event>()),
            "body",
            event,
        )
    }
}

impl Batch {
    /// Deletes the oldest events, at most `most` and none past `through`, and returns how many.
    pub(super) fn delete_events(&self, scope: ScopeId, through: i64, most: i64) -> Result<i64> {
        let sql = "DELETE FROM events
                   WHERE scope = ?1 AND seq <= min(?2, (SELECT min(seq) FROM events WHERE scope = ?1) + ?3 - 1)";
        self.run(sql, (scope, through, most)).map(signed)
    }
}

fn event(row: &Row) -> Result<Event> {
    let mut to = subscriber(row, 5)?;
    Ok(Event {
        seq: unsigned(row, 0)?,
        id: row.get(1)?,
        at: row.get(2)?,
        kind: row.get(3)?,
        feature_set: row.get(4)?,
        window: to.as_mut().and_then(SubscriberId::take_window),
        to,
        has_blobs: row.get(7)?,
        body: row.get(8)?,
    })
}
