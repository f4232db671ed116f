//! The columns of a scope that matter until its first subscriber.

use super::columns::unsigned;
use crate::database::{Batch, Db};
use crate::scope::ScopeId;
use crate::{Presence, Result, StandIn, Unclaimed};

impl Db {
    pub fn stand_in(&self, scope: ScopeId) -> Result<StandIn> {
        self.row("SELECT stand_in FROM scopes WHERE id = ?", [scope])
            .map(|(stand_in,)| stand_in)
    }

    pub fn unclaimed(&self, scope: ScopeId) -> Result<Option<Unclaimed>> {
        let sql = "SELECT head - claimed, expired_unclaimed FROM scopes WHERE id = ?1
                   AND NOT EXISTS (SELECT 1 FROM subscribers WHERE scope = ?1 AND presence != 'transient')";
        self.first(sql, [scope], |row| {
            Ok(Unclaimed {
                waiting: unsigned(row, 0)?,
                expired: unsigned(row, 1)?,
            })
        })
    }
}

impl Batch {
    pub fn begin_stand_in(&self, scope: ScopeId) -> Result<()> {
        let sql = "UPDATE scopes SET stand_in = 'active' WHERE id = ? AND stand_in = 'deferred'";
        if self.run(sql, [scope])? > 0 {
            self.subscribers_changed(scope)?;
        }
        Ok(())
    }

    pub fn end_stand_in(&self, scope: ScopeId) -> Result<()> {
        let sql = "UPDATE scopes SET stand_in = 'ended', expired_unclaimed = 0
                   WHERE id = ? AND stand_in != 'ended'";
        if self.run(sql, [scope])? > 0 {
            self.subscribers_changed(scope)?;
        }
        Ok(())
    }

    /// Ends the stand-in at a lasting subscriber, and only notes the visit of a transient one.
    pub(super) fn note_arrival(&self, scope: ScopeId, presence: Presence) -> Result<()> {
        if presence != Presence::Transient {
            return self.end_stand_in(scope);
        }
        let sql = "UPDATE scopes SET visited = ? WHERE id = ? AND stand_in = 'active'";
        self.send(sql, (self.now(), scope))
    }

    /// Counts the events up to `seq` that still wait for the first subscriber, as they expire.
    pub(super) fn expire_unclaimed(&self, scope: ScopeId, seq: i64) -> Result<()> {
        let sql = "UPDATE scopes SET expired_unclaimed = expired_unclaimed + ?2 - claimed
                   WHERE id = ?1 AND stand_in != 'ended' AND claimed < ?2
                   RETURNING expired_unclaimed, claimed";
        let counted: Option<(i64, i64)> = self.first(sql, (scope, seq), |row| row.try_into())?;
        // A full outbox drops an event for each push, so the count is shown only as it doubles.
        if let Some((expired, claimed)) = counted
            && expired.checked_ilog2() != (expired - (seq - claimed)).checked_ilog2()
        {
            let deployment = self.deployment_name(scope)?;
            tracing::warn!(
                expired,
                "{deployment}: Events expired before any subscriber came for them"
            );
        }
        Ok(())
    }
}
