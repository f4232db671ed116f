//! The subscribers that have a callback.

use super::columns::{signed, unsigned};
use crate::database::{Batch, Db, Row};
use crate::scope::ScopeId;
use crate::{
    Callback, ChangeTopic, Error, NewCallback, Presence, Result, Resume, Resumed, SubscriberId,
};

/// These bound the callbacks that expire, so that they leave room for agents among the subscribers.
const MAX_OF_AN_IDENTITY: i64 = 32;
const MAX_OF_A_SCOPE: i64 = 128;

const SELECT: &str = "SELECT identity, name, callback, callback_expires, callback_status, skipped, expired,
                             head - cursor - (SELECT count(*) FROM settled WHERE subscriber = subscribers.id)
                      FROM subscribers JOIN scopes ON scopes.id = scope WHERE scope = ? AND callback IS NOT NULL";

impl Db {
    pub fn callbacks(&self, scope: ScopeId) -> Result<Vec<Callback>> {
        self.all(SELECT, [scope], callback)
    }

    pub fn callback(&self, scope: ScopeId, id: &SubscriberId) -> Result<Option<Callback>> {
        let sql = format!("{SELECT} AND identity = ? AND name = ?");
        self.first(&sql, (scope, &id.identity, &id.name), callback)
    }

    pub fn resume(&self, scope: ScopeId, Resume { after, since }: Resume) -> Result<Resumed> {
        let sql = "SELECT coalesce(
                       (SELECT seq - 1 FROM events WHERE scope = ?1 AND seq > ?2 AND at >= ?3 ORDER BY seq LIMIT 1), head)
                   FROM scopes WHERE id = ?1";
        let seen = after.map_or(i64::MAX, signed);
        let (start,): (i64,) = self.row(sql, (scope, seen, since.unwrap_or(0)))?;
        Ok(Resumed {
            after: start.unsigned_abs(),
            has_gap: after.is_some() && start != seen,
        })
    }

    fn check_room_for_callback(&self, scope: ScopeId, identity: &str) -> Result<()> {
        let sql = "SELECT count(*), count(CASE WHEN identity = ?2 THEN 1 END) FROM subscribers
                   WHERE scope = ?1 AND callback_expires IS NOT NULL";
        let (all, own): (i64, i64) = self.row(sql, (scope, identity))?;
        let (most, whose) = if own >= MAX_OF_AN_IDENTITY {
            (MAX_OF_AN_IDENTITY, "webhook subscriptions of one caller")
        } else if all >= MAX_OF_A_SCOPE {
            (MAX_OF_A_SCOPE, "webhook subscriptions to one deployment")
        } else {
            return Ok(());
        };
        Err(Error::limit("subscriptions", most, whose))
    }
}

impl Batch {
    pub fn put_callback(&self, scope: ScopeId, new: &NewCallback) -> Result<(Resumed, bool)> {
        let NewCallback { id, settings, .. } = new;
        let earlier = self.callback(scope, id)?;
        if earlier.is_none() && new.expires.is_some() {
            self.check_room_for_callback(scope, &id.identity)?;
        }
        self.subscribe(scope, id, &new.grant, Presence::Passive)?;
        let stored = earlier.as_ref().map_or(0, |it| it.settings.len());
        self.charge_scope(scope, settings.len().saturating_sub(stored))?;
        let key = (scope, &id.identity, &id.name);
        let sql = "UPDATE subscribers SET callback = ?4, callback_expires = ?5
                   WHERE scope = ?1 AND identity = ?2 AND name = ?3";
        self.send(sql, (key.0, key.1, key.2, settings, new.expires))?;
        self.announce(scope, ChangeTopic::Grants);

        let (None, Some(start)) = (&earlier, new.start) else {
            let cursor = self.place(scope, id)?.map_or(0, |place| place.cursor);
            let place = Resumed {
                after: cursor.unsigned_abs(),
                has_gap: false,
            };
            return Ok((place, earlier.is_none()));
        };
        let resumed = self.resume(scope, start)?;
        let sql = "UPDATE subscribers SET cursor = ?4, expired = 0
                   WHERE scope = ?1 AND identity = ?2 AND name = ?3";
        self.send(sql, (key.0, key.1, key.2, signed(resumed.after)))?;
        Ok((resumed, true))
    }

    pub fn remove_expired_callbacks(&self, scope: ScopeId) -> Result<()> {
        let sql = "DELETE FROM subscribers WHERE scope = ? AND callback_expires <= ?";
        if self.run(sql, (scope, self.exact_now()?))? > 0 {
            self.subscribers_changed(scope)?;
        }
        Ok(())
    }

    pub fn set_callback_status(&self, scope: ScopeId, id: &SubscriberId, text: &str) -> Result<()> {
        let sql = "UPDATE subscribers SET callback_status = ?
                   WHERE scope = ? AND identity = ? AND name = ?";
        self.send(sql, (text, scope, &id.identity, &id.name))
    }
}

fn callback(row: &Row) -> Result<Callback> {
    Ok(Callback {
        id: SubscriberId {
            identity: row.get(0)?,
            name: row.get(1)?,
        },
        settings: row.get(2)?,
        expires: row.get(3)?,
        status: row.get(4)?,
        skipped: unsigned(row, 5)?,
        expired: unsigned(row, 6)?,
        waiting: unsigned(row, 7)?,
    })
}
