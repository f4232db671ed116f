//! From a deployment's scope to those that it keeps apart for its callers.

use super::{Scope, ScopeId};
use crate::Result;
use crate::changes::Stamp;
use crate::sql::RETENTION;

/// The rows `c` of `scopes` that belong to the callers of the scope `?1`.
const CALLERS: &str =
    "scopes own JOIN scopes c ON c.tenant = own.tenant AND c.deployment = own.deployment
                       WHERE own.id = ?1 AND c.caller != ''";
/// A caller's stand-in counts as a subscriber while it has jobs, and lapses as one does if the
/// caller has not visited since `?2`.
const IS_SUBSCRIBED: &str = "(EXISTS (SELECT 1 FROM subscribers WHERE subscribers.scope = c.id)
                             OR (c.stand_in = 'active' AND c.jobs > 0 AND c.visited >= ?2))";

impl Scope {
    /// The state that a caller already has. Its commits count towards no tenant's storage.
    pub async fn of_caller(&self, caller: &str) -> Result<Option<Scope>> {
        let (caller, sql) = (
            caller.to_owned(),
            format!("SELECT c.id, c.changed, c.era FROM {CALLERS} AND c.caller = ?2"),
        );
        let found: Option<(ScopeId, Stamp, i64)> = self
            .read(move |db, scope| db.first(&sql, (scope, &caller), |row| row.try_into()))
            .await?;
        let store = &self.0.store;
        Ok(found.map(|(id, stamp, era)| {
            Scope::new(
                store.clone(),
                id,
                era,
                self.0.quotas,
                store.scopes.local(id, stamp),
            )
        }))
    }

    /// The callers that have a subscriber, or a stand-in with work to do.
    pub async fn subscribed_callers(&self) -> Result<Vec<String>> {
        let sql = format!("SELECT c.caller FROM {CALLERS} AND {IS_SUBSCRIBED}");
        self.read(move |db, scope| db.all(&sql, (scope, db.now() - RETENTION), |row| row.get(0)))
            .await
    }

    /// Those of [`Self::subscribed_callers`] that have a job that is due or under way.
    pub async fn due_callers(&self) -> Result<Vec<String>> {
        let is_due = "EXISTS (SELECT 1 FROM jobs WHERE jobs.scope = c.id AND jobs.due <= ?3)";
        let sql = format!("SELECT c.caller FROM {CALLERS} AND {IS_SUBSCRIBED} AND {is_due}");
        self.read(move |db, scope| {
            let now = db.now();
            db.all(&sql, (scope, now - RETENTION, now), |row| row.get(0))
        })
        .await
    }
}
