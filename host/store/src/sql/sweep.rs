//! Removing the rows that have lapsed, expired or been settled.

use std::collections::BTreeSet;
use std::time::Duration;

use super::events::{KEPT_SETTLED, TRIM_STEP};
use crate::clock::after;
use crate::database::{Batch, Db};
use crate::scope::ScopeId;
use crate::{Millis, Result, Subscriber, SubscriberId};

/// How long an event waits, and how long a subscriber may be absent.
pub(crate) const RETENTION: Millis = 14 * 24 * 60 * 60 * 1000;
/// The scopes that one sweep looks at for old events and subscribers, so that it costs the same
/// however many there are.
const VISITED: usize = 1000;

pub(crate) struct SweepStep {
    pub due: BTreeSet<ScopeId>,
    /// Where the next sweep is to go on from, if that is not where this one did.
    pub reached: Option<ScopeId>,
}

pub(crate) struct Swept {
    /// The blobs whose files may go once the sweep is durable.
    pub blobs: Vec<String>,
    pub more: bool,
}

impl Db {
    /// Every scope that has a blob to remove, and those among the next few that have anything else.
    pub fn plan_sweep(&self) -> Result<SweepStep> {
        let now = self.now();
        let from = self
            .first("SELECT reached FROM sweeps", (), |row| row.get(0))?
            .unwrap_or(0);
        let sql = "SELECT scope, coalesce(
                       (SELECT seq <= t.tail - ?2 OR at < ?1 FROM events WHERE scope = t.scope ORDER BY seq LIMIT 1), FALSE)
                   OR (SELECT count(*) > 0 FROM subscribers WHERE scope = t.scope AND host IS NULL AND seen < ?1)
                   FROM tails t WHERE scope > ?3 ORDER BY scope";
        let visited: Vec<(ScopeId, bool)> =
            self.take(sql, (now - RETENTION, KEPT_SETTLED, from), VISITED, |row| {
                row.try_into()
            })?;
        let reached = visited.get(VISITED - 1).map_or(0, |(last, _)| *last);

        let sql = "SELECT scope FROM blobs
                   WHERE expires <= ? AND held_by <= (SELECT tail FROM tails WHERE tails.scope = blobs.scope)";
        let mut due = BTreeSet::from_iter(self.all(sql, [now], |row| row.get::<ScopeId>(0))?);
        due.extend(
            visited
                .into_iter()
                .filter_map(|(scope, is_due)| is_due.then_some(scope)),
        );
        Ok(SweepStep {
            due,
            reached: (reached != from).then_some(reached),
        })
    }
}

impl Batch {
    /// Returns true for one of the hosts that share PostgreSQL in each `period`.
    pub fn claim_chore(&self, name: &str, period: Duration) -> Result<bool> {
        let sql = "INSERT INTO chores (name, at) VALUES (?1, ?2)
                   ON CONFLICT (name) DO UPDATE SET at = ?2 WHERE abs(?2 - chores.at) >= ?3";
        // A little early, so that a lone host's own last turn never stands in its way.
        Ok(self.run(sql, (name, self.now(), after(0, period * 9 / 10)))? > 0)
    }

    pub fn note_sweep(&self, reached: ScopeId) -> Result<()> {
        self.send("DELETE FROM sweeps", ())?;
        self.send("INSERT INTO sweeps (reached) VALUES (?)", [reached])
    }

    /// Does a bounded part of the scope's sweep.
    pub fn sweep(&self, scope: ScopeId) -> Result<Swept> {
        let cutoff = self.now() - RETENTION;
        let (deployment, before) = (self.deployment_name(scope)?, self.subscribers(scope)?.list);
        let sql = "DELETE FROM subscribers WHERE scope = ? AND host IS NULL AND seen < ? RETURNING identity, name";
        let lapsed = self.all(sql, (scope, cutoff), |row| {
            Ok(SubscriberId {
                identity: row.get(0)?,
                name: row.get(1)?,
            })
        })?;
        for Subscriber {
            id,
            waiting,
            skipped,
            expired,
            ..
        } in before.iter().filter(|was| lapsed.contains(&was.id))
        {
            let name = &id.name;
            tracing::warn!(
                waiting,
                skipped,
                expired,
                "{deployment}: The subscriber {name:?} lapsed after 14 days away"
            );
            self.subscriber_left(scope, id)?;
        }

        let sql =
            "SELECT coalesce((SELECT seq - 1 FROM events WHERE scope = ?1 AND at >= ?2 ORDER BY seq LIMIT 1), head)
                   FROM scopes WHERE id = ?1";
        let (too_old,): (i64,) = self.row(sql, (scope, cutoff))?;
        let (tail,): (i64,) = self.row("SELECT tail FROM tails WHERE scope = ?", [scope])?;
        if too_old > tail {
            tracing::warn!(
                events = too_old - tail,
                "{deployment}: Undelivered events expired after 14 days"
            );
            self.expire_through(scope, too_old)?;
        }
        let events = self.delete_events(scope, too_old.max(tail - KEPT_SETTLED), TRIM_STEP)?;
        let blobs = self.remove_expired_blobs(scope)?;
        Ok(Swept {
            more: events == TRIM_STEP || !blobs.is_empty(),
            blobs,
        })
    }
}
