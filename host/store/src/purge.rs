//! Deleting a deployment's state, or all of a tenant's.

use crate::database::Lane;
use crate::{Result, Store};

impl Store {
    /// Each tenant and deployment that has a scope, of one tenant or of all.
    pub async fn states(&self, tenant: Option<&str>) -> Result<Vec<(String, String)>> {
        let tenant = tenant.map(String::from);
        self.0.database.read(move |db| db.states(tenant.as_deref())).await
    }

    /// Removes what purging leaves: blob files that a crash parted from their rows, and old bytes in SQLite's files.
    /// It looks at every blob, and may hold up every write.
    pub async fn scrub(&self) -> Result<()> {
        let store = self.0.clone();
        crate::blocking(move || {
            let ownerless = |ids| store.database.read_blocking(move |db| db.of_deleted_scopes(ids));
            store.blobs.remove_orphans(crate::Millis::MAX, ownerless)?;
            store.database.host.dir().map_or(Ok(()), |dir| crate::sqlite::Connection::open(dir)?.scrub())
        })
        .await
    }

    /// Deletes the scopes of one deployment, or of all, with their blobs. If it fails, running it again finishes it.
    pub async fn purge(&self, tenant: &str, deployment: Option<&str>) -> Result<()> {
        let database = &self.0.database;
        if deployment.is_none() {
            let tenant = tenant.to_owned();
            database
                .write(move |batch| batch.purge_usage(&tenant).and_then(|()| batch.end_sessions("tenant", &tenant)))
                .await?;
        }
        let (tenant, deployment) = (tenant.to_owned(), deployment.map(String::from));
        for scope in database.read(move |db| db.scopes_of(&tenant, deployment.as_deref())).await? {
            loop {
                let swept = database.write_in(Lane::Scope(scope), move |batch| batch.purge(scope)).await?;
                self.0.blobs.remove_now(&swept.blobs).await?;
                if !swept.more {
                    break;
                }
            }
        }
        Ok(())
    }
}
