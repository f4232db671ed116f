//! Subscribers, each with a cursor and the set of events that it settled ahead of the cursor.

use std::collections::BTreeMap;

use super::columns::{signed, unsigned};
use super::holdings::SUBSCRIBER_BYTES;
use crate::database::{Batch, Db};
use crate::entries::Reads;
use crate::scope::ScopeId;
use crate::windows::WINDOW_MARK;
use crate::{
    Error, Millis, Outcome, Presence, Result, StandIn, Subscriber, SubscriberId, Subscribers,
};

const MAX_SUBSCRIBERS: i64 = 256;
/// A subscriber's presence is written no more often than this.
const SEEN_INTERVAL: Millis = 60 * 60 * 1000;

/// A subscriber's row and its place in the outbox.
pub(super) struct SubscriberRow {
    pub row: i64,
    pub cursor: i64,
    presence: Presence,
    seen: Millis,
}

impl Db {
    pub(super) fn place(&self, scope: ScopeId, id: &SubscriberId) -> Result<Option<SubscriberRow>> {
        let sql = "SELECT id, cursor, presence, seen FROM subscribers WHERE scope = ? AND identity = ? AND name = ?";
        self.first(sql, (scope, &id.identity, &id.name), |row| {
            Ok(SubscriberRow {
                row: row.get(0)?,
                cursor: row.get(1)?,
                presence: row.get(2)?,
                seen: row.get(3)?,
            })
        })
    }

    fn is_fresh(&self, place: &SubscriberRow) -> bool {
        (0..SEEN_INTERVAL).contains(&self.now().saturating_sub(place.seen))
    }

    fn has_grant(&self, place: &SubscriberRow, grant: &str) -> Result<bool> {
        self.exists(
            "SELECT 1 FROM subscribers WHERE id = ? AND granted = ?",
            (place.row, grant),
        )
    }

    pub fn was_just_seen(&self, scope: ScopeId, id: &SubscriberId) -> Result<bool> {
        Ok(self
            .place(scope, id)?
            .is_some_and(|place| self.is_fresh(&place)))
    }

    /// Whether subscribing passively would change nothing.
    pub fn knows_passive(&self, scope: ScopeId, id: &SubscriberId, grant: &str) -> Result<bool> {
        let Some(place) = self.place(scope, id)?.filter(|place| self.is_fresh(place)) else {
            return Ok(false);
        };
        Ok(place.presence != Presence::Passive || self.has_grant(&place, grant)?)
    }

    pub fn subscribers(&self, scope: ScopeId) -> Result<Subscribers> {
        let (version, head, stand_in): (i64, i64, StandIn) = self.row(
            "SELECT subscribers_version, head, stand_in FROM scopes WHERE id = ?",
            [scope],
        )?;
        let sql = "SELECT identity, name, granted, skipped, expired,
                          ? - cursor - (SELECT count(*) FROM settled WHERE subscriber = subscribers.id)
                   FROM subscribers WHERE scope = ? ORDER BY identity, name";
        let list = self.all(sql, (head, scope), |row| {
            Ok(Subscriber {
                id: SubscriberId {
                    identity: row.get(0)?,
                    name: row.get(1)?,
                },
                grant: row.get(2)?,
                skipped: unsigned(row, 3)?,
                expired: unsigned(row, 4)?,
                waiting: unsigned(row, 5)?,
            })
        })?;
        Ok(Subscribers {
            version: version.unsigned_abs(),
            stand_in,
            list,
        })
    }
}

impl Batch {
    pub fn subscribe(
        &self,
        scope: ScopeId,
        id: &SubscriberId,
        grant: &str,
        presence: Presence,
    ) -> Result<()> {
        self.require_order()?;
        let host = (presence == Presence::Transient).then_some(&self.host.id);
        if host.is_some() {
            self.start_beating()?;
        }
        let Some(place) = self.place(scope, id)? else {
            let (count,): (i64,) =
                self.row("SELECT count(*) FROM subscribers WHERE scope = ?", [scope])?;
            if count >= MAX_SUBSCRIBERS {
                return Err(Error::limit(
                    "subscribers",
                    MAX_SUBSCRIBERS,
                    "subscribers to one deployment",
                ));
            }
            self.charge_scope(scope, SUBSCRIBER_BYTES + id.name.len() + grant.len())?;
            // The first subscriber takes over the count of the events that expired before it came.
            let sql = "INSERT INTO subscribers (scope, identity, name, presence, host, seen, granted, cursor, expired)
                       SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, CASE ?4 WHEN 'transient' THEN head ELSE claimed END,
                              CASE ?4 WHEN 'transient' THEN 0 ELSE expired_unclaimed END
                       FROM scopes WHERE id = ?1";
            self.send(
                sql,
                (
                    scope,
                    &id.identity,
                    &id.name,
                    presence,
                    host,
                    self.now(),
                    grant,
                ),
            )?;
            self.note_arrival(scope, presence)?;
            return self.subscribers_changed(scope);
        };
        match (place.presence, presence) {
            (Presence::Durable | Presence::Transient, Presence::Passive) => {
                return self.mark_seen(scope, id);
            }
            (Presence::Durable | Presence::Passive, Presence::Transient) => {
                return Err(Error::Invalid(format!(
                    "the name {:?} belongs to a lasting subscriber",
                    id.name
                )));
            }
            (Presence::Transient, Presence::Durable) => self.end_stand_in(scope)?,
            _ => {}
        }
        if grant.len() > SUBSCRIBER_BYTES {
            let (old,): (i64,) = self.row(
                "SELECT octet_length(granted) FROM subscribers WHERE id = ?",
                [place.row],
            )?;
            self.charge_scope(
                scope,
                grant.len().saturating_sub(old.try_into().unwrap_or(0)),
            )?;
        }
        if !self.has_grant(&place, grant)? {
            self.subscribers_changed(scope)?;
        }
        let sql =
            "UPDATE subscribers SET presence = ?, host = ?, seen = ?, granted = ? WHERE id = ?";
        self.send(sql, (presence, host, self.now(), grant, place.row))
    }

    pub fn mark_seen(&self, scope: ScopeId, id: &SubscriberId) -> Result<()> {
        let sql = "UPDATE subscribers SET seen = ? WHERE scope = ? AND identity = ? AND name = ?";
        self.send(sql, (self.now(), scope, &id.identity, &id.name))
    }

    pub fn unsubscribe(&self, scope: ScopeId, id: &SubscriberId) -> Result<()> {
        let sql = "DELETE FROM subscribers WHERE scope = ? AND identity = ? AND name = ? AND (host IS NULL OR host = ?)";
        if self.run(sql, (scope, &id.identity, &id.name, &self.host.id))? > 0 {
            self.subscriber_left(scope, id)?;
        }
        Ok(())
    }

    /// Deletes what a subscriber leaves behind, which no host need be running a server to notice.
    pub(super) fn subscriber_left(&self, scope: ScopeId, id: &SubscriberId) -> Result<()> {
        self.subscribers_changed(scope)?;
        let bucket = id.channel_bucket();
        let sql = "SELECT key FROM entries WHERE scope = ? AND bucket = ?";
        let keys = self.all(sql, (scope, &bucket), |row| row.get::<Vec<u8>>(0))?;
        if keys.is_empty() {
            return Ok(());
        }
        let deletions = keys.into_iter().map(|key| ((bucket.clone(), key), None));
        // A deletion stores no version.
        let growth = self.write_entries(scope, 0, &Reads::default(), &deletions.collect())?;
        let sql =
            "UPDATE scopes SET version = version + 1, store_bytes = store_bytes + ? WHERE id = ?";
        self.send(sql, (growth, scope))
    }

    pub(super) fn subscribers_changed(&self, scope: ScopeId) -> Result<()> {
        self.announce(scope, crate::ChangeTopic::Grants);
        self.send(
            "UPDATE scopes SET subscribers_version = subscribers_version + 1 WHERE id = ?",
            [scope],
        )
    }

    /// Events that follow on from the cursor cost the same few statements, however many they are.
    pub fn settle(
        &self,
        scope: ScopeId,
        id: &SubscriberId,
        outcomes: &BTreeMap<i64, Outcome>,
    ) -> Result<()> {
        let Some(place) = self.place(scope, id)? else {
            return Ok(());
        };
        let sql = "SELECT head, claimed, stand_in FROM scopes WHERE id = ?";
        let (head, claimed, stand_in): (i64, i64, StandIn) = self.row(sql, [scope])?;
        let mut fresh: Vec<_> = outcomes
            .iter()
            .map(|(seq, outcome)| (*seq, *outcome))
            .collect();
        fresh.retain(|(seq, _)| (place.cursor + 1..=head).contains(seq));
        let (Some(&(first, _)), Some(&(last, _))) = (fresh.first(), fresh.last()) else {
            return Ok(());
        };
        let sql =
            "SELECT seq FROM settled WHERE subscriber = ? AND seq BETWEEN ? AND ? ORDER BY seq";
        let earlier: Vec<i64> = self.all(sql, (place.row, first, last), |row| row.get(0))?;
        fresh.retain(|(seq, _)| earlier.binary_search(seq).is_err());

        let in_order = fresh
            .iter()
            .zip(place.cursor + 1..)
            .take_while(|((seq, _), next)| seq == next)
            .count();
        for (seq, _) in &fresh[in_order..] {
            self.send(
                "INSERT INTO settled (subscriber, seq) VALUES (?, ?)",
                (place.row, *seq),
            )?;
        }
        if in_order > 0 {
            let cursor = self.move_cursor(place.row, place.cursor + signed(in_order))?;
            // A transient subscriber may have started past events that still wait for their first
            // reader. Until the stand-in has ended, all events wait for a lasting one.
            if stand_in == StandIn::Ended && (place.cursor..cursor).contains(&claimed) {
                self.send(
                    "UPDATE scopes SET claimed = ? WHERE id = ?",
                    (cursor, scope),
                )?;
            }
        }
        for alike in fresh.chunk_by(|(seq, outcome), next| (seq + 1, *outcome) == *next) {
            let ((first, outcome), count) = (alike[0], signed(alike.len()));
            if outcome != Outcome::NotAddressed {
                self.extend_blobs(scope, first, first + count - 1)?;
            }
            if outcome == Outcome::Skipped {
                self.send(
                    "UPDATE subscribers SET skipped = skipped + ? WHERE id = ?",
                    (count, place.row),
                )?;
            }
        }
        if self.is_fresh(&place) {
            Ok(())
        } else {
            self.mark_seen(scope, id)
        }
    }

    /// Moves the cursor to `seq` and on through whatever was settled right after it.
    fn move_cursor(&self, subscriber: i64, mut seq: i64) -> Result<i64> {
        while self.run(
            "DELETE FROM settled WHERE subscriber = ? AND seq = ?",
            (subscriber, seq + 1),
        )? > 0
        {
            seq += 1;
        }
        self.send(
            "UPDATE subscribers SET cursor = ? WHERE id = ?",
            (seq, subscriber),
        )?;
        Ok(seq)
    }

    /// Gives up on the events up to `seq`, and counts each against the subscribers that it was
    /// waiting for. A callback's settings are opaque here, so one that expires is taken to wait for
    /// all of its identity's events, and any other for everybody's.
    pub(super) fn expire_through(&self, scope: ScopeId, seq: i64) -> Result<()> {
        let sql = "SELECT id, name, expired, (
                       SELECT count(*) FROM events e WHERE e.scope = ?1 AND e.seq > s.cursor AND e.seq <= ?2
                       AND (to_identity IS NULL OR (to_identity = s.identity
                           AND (to_name = s.name OR substr(to_name, 1, length(s.name) + 1) = s.name || CAST(?3 AS TEXT)))
                           OR (s.callback IS NOT NULL AND (s.callback_expires IS NULL OR to_identity = s.identity)))
                       AND NOT EXISTS (SELECT 1 FROM settled WHERE subscriber = s.id AND settled.seq = e.seq))
                   FROM subscribers s WHERE scope = ?1 AND cursor < ?2";
        let behind = self.all(sql, (scope, seq, WINDOW_MARK), |row| {
            <(i64, String, i64, i64)>::try_from(row)
        })?;
        for (subscriber, name, earlier, missed) in behind {
            let expired = earlier + missed;
            // A full outbox drops an event for each push, so the count is shown only as it doubles.
            if expired.checked_ilog2() != earlier.checked_ilog2() {
                let deployment = self.deployment_name(scope)?;
                tracing::warn!(
                    expired,
                    "{deployment}: Events expired before the subscriber {name:?} took them"
                );
            }
            self.send(
                "UPDATE subscribers SET expired = ? WHERE id = ?",
                (expired, subscriber),
            )?;
            self.send(
                "DELETE FROM settled WHERE subscriber = ? AND seq <= ?",
                (subscriber, seq),
            )?;
            self.move_cursor(subscriber, seq)?;
        }
        self.expire_unclaimed(scope, seq)?;
        let sql = "UPDATE scopes SET claimed = max(max(claimed, ?2), coalesce(
                       (SELECT max(cursor) FROM subscribers WHERE scope = ?1 AND presence != 'transient'), 0))
                   WHERE id = ?1";
        self.send(sql, (scope, seq))
    }
}
