//! Scope rows, their change stamps and the host's own values.

use super::holdings::SCOPE_BYTES;
use crate::changes::Stamp;
use crate::database::{Batch, Db};
use crate::scope::ScopeId;
use crate::{Result, Surveyed};

impl Db {
    pub(super) fn deployment_name(&self, scope: ScopeId) -> Result<String> {
        self.row("SELECT deployment FROM scopes WHERE id = ?", [scope])
            .map(|(name,)| name)
    }

    pub fn find_scope(
        &self,
        tenant: &str,
        deployment: &str,
        caller: &str,
    ) -> Result<Option<(ScopeId, Stamp, i64)>> {
        let sql = "SELECT id, changed, era FROM scopes WHERE tenant = ? AND deployment = ? AND caller = ?";
        self.first(sql, (tenant, deployment, caller), |row| row.try_into())
    }

    pub fn callers(&self, tenant: &str, deployment: &str) -> Result<Vec<String>> {
        let sql = "SELECT caller FROM scopes WHERE tenant = ? AND deployment = ? AND caller != ''";
        self.all(sql, (tenant, deployment), |row| row.get(0))
    }

    /// Returns the scopes that have changed, on SQLite, whose stamps come from one counter. It
    /// takes one index probe when nothing changed.
    pub fn changed_scopes(&self, since: Stamp) -> Result<Vec<(ScopeId, Stamp)>> {
        self.all(
            "SELECT id, changed FROM scopes WHERE changed > ?",
            [since],
            |row| row.try_into(),
        )
    }

    /// A tenant's deployments' own scopes, newest first, each with its kept value named `note`.
    pub fn survey(&self, tenant: &str, note: &str) -> Result<Vec<Surveyed>> {
        let sql = "SELECT deployment, store_bytes + jobs + blobs + head, kept.value
                   FROM scopes LEFT JOIN kept ON kept.scope = scopes.id AND kept.name = ?
                   WHERE tenant = ? AND caller = '' ORDER BY scopes.id DESC";
        self.all(sql, (note, tenant), |row| {
            Ok(Surveyed {
                deployment: row.get(0)?,
                is_empty: row.get::<i64>(1)? == 0,
                note: row.get(2)?,
            })
        })
    }

    pub fn kept(&self, scope: ScopeId, name: &str) -> Result<Option<Vec<u8>>> {
        self.first(
            "SELECT value FROM kept WHERE scope = ? AND name = ?",
            (scope, name),
            |row| row.get(0),
        )
    }
}

impl Batch {
    pub fn create_scope(
        &self,
        tenant: &str,
        deployment: &str,
        caller: &str,
    ) -> Result<(ScopeId, Stamp, i64)> {
        if let Some(found) = self.find_scope(tenant, deployment, caller)? {
            return Ok(found);
        }
        // A deployment's own scope is bounded by the number of deployments.
        if !caller.is_empty() {
            self.charge(tenant, SCOPE_BYTES)?;
        }
        let sql = "INSERT INTO scopes (tenant, deployment, caller, era) VALUES (?, ?, ?, ?) RETURNING id, changed, era";
        self.row(sql, (tenant, deployment, caller, fresh_era()))
    }

    pub fn begin_era(&self) -> Result<()> {
        self.send("UPDATE scopes SET era = ?", [fresh_era()])
    }

    pub fn keep(&self, scope: ScopeId, name: &str, fresh: Vec<u8>) -> Result<Vec<u8>> {
        if let Some(value) = self.kept(scope, name)? {
            return Ok(value);
        }
        self.send(
            "INSERT INTO kept (scope, name, value) VALUES (?, ?, ?)",
            (scope, name, &fresh),
        )?;
        Ok(fresh)
    }

    pub fn swap_kept(
        &self,
        scope: ScopeId,
        name: &str,
        old: Option<&[u8]>,
        new: &[u8],
        is_charged: bool,
    ) -> Result<bool> {
        if self.kept(scope, name)?.as_deref() != old {
            return Ok(false);
        }
        if is_charged {
            self.charge_scope(scope, new.len().saturating_sub(old.map_or(0, <[u8]>::len)))?;
        }
        let sql = "INSERT INTO kept (scope, name, value) VALUES (?, ?, ?)
                   ON CONFLICT (scope, name) DO UPDATE SET value = excluded.value";
        self.send(sql, (scope, name, new))?;
        self.announce(scope, crate::ChangeTopic::Kept);
        Ok(true)
    }
}

fn fresh_era() -> i64 {
    rand::random::<u32>().into()
}
