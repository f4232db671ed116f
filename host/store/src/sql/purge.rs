use super::columns::signed;
use super::sweep::Swept;
use crate::Result;
use crate::database::{Batch, Db};
use crate::scope::ScopeId;

impl Db {
    pub fn states(&self, tenant: Option<&str>) -> Result<Vec<(String, String)>> {
        let whose = if tenant.is_some() {
            "tenant = ?1"
        } else {
            "tenant = coalesce(?1, tenant)"
        };
        self.all(
            &format!("SELECT DISTINCT tenant, deployment FROM scopes WHERE {whose}"),
            [tenant],
            |row| row.try_into(),
        )
    }

    pub fn has_scope(&self, scope: ScopeId) -> Result<bool> {
        self.exists("SELECT 1 FROM scopes WHERE id = ?", [scope])
    }

    /// The ids of blobs whose scope has been deleted. No later scope gets its number.
    pub fn of_deleted_scopes(&self, ids: Vec<String>) -> Result<Vec<String>> {
        let scopes = ids.iter().map(|id| [crate::blobs::scope_of(id)]);
        let found = self.first_of_each("SELECT 1 FROM scopes WHERE id = ?", scopes, |_| Ok(()))?;
        let ownerless = ids
            .into_iter()
            .zip(found)
            .filter_map(|(id, scope)| scope.is_none().then_some(id));
        self.without_blob_rows(ownerless.collect())
    }

    pub fn scopes_of(&self, tenant: &str, deployment: Option<&str>) -> Result<Vec<ScopeId>> {
        let which = if deployment.is_some() {
            "deployment = ?2"
        } else {
            "deployment = coalesce(?2, deployment)"
        };
        self.all(
            &format!("SELECT id FROM scopes WHERE tenant = ?1 AND {which}"),
            (tenant, deployment),
            |row| row.get(0),
        )
    }
}

impl Batch {
    /// Deletes at most `step` of the scope's rows from each table. Its own row goes last.
    pub fn purge(&self, scope: ScopeId, step: usize) -> Result<Swept> {
        let sql = "DELETE FROM blobs WHERE id IN (SELECT id FROM blobs WHERE scope = ? LIMIT ?) RETURNING id";
        let blobs: Vec<String> = self.all(sql, (scope, signed(step)), |row| row.get(0))?;
        let mut more = blobs.len() == step;
        for table in ["leases", "jobs", "subscribers", "events", "entries"] {
            let sql = format!(
                "DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE scope = ? LIMIT ?)"
            );
            more |= self.run(&sql, (scope, signed(step)))? == step;
        }
        if !more {
            self.send("DELETE FROM kept WHERE scope = ?", [scope])?;
            self.send("DELETE FROM scopes WHERE id = ?", [scope])?;
        }
        Ok(Swept { blobs, more })
    }
}
