//! Deleting a deployment's state, or all of a tenant's.

use crate::database::{Batch, Lane, Link};
use crate::scope::ScopeId;
use crate::sqlite::Connection;
use crate::{Result, Scope, Store};

/// The rows that one step takes from each table, so that other tenants' commits get their turns.
const STEP: usize = 1000;

impl Store {
    /// Each tenant and deployment that has a scope, of one tenant or of all.
    pub async fn states(&self, tenant: Option<&str>) -> Result<Vec<(String, String)>> {
        let tenant = tenant.map(String::from);
        self.0
            .database
            .read(move |db| db.states(tenant.as_deref()))
            .await
    }

    /// Removes what purging leaves: blob files that a crash parted from their rows, and old bytes
    /// in SQLite's files. It looks at every blob, and may hold up every write.
    pub async fn scrub(&self) -> Result<()> {
        let store = self.0.clone();
        crate::blocking(move || {
            let ownerless = |ids| {
                store
                    .database
                    .read_blocking(move |db| db.of_deleted_scopes(ids))
            };
            store.blobs.remove_orphans(crate::Millis::MAX, ownerless)?;
            let host = &store.database.host;
            let Some(dir) = host.dir() else { return Ok(()) };
            match host.disk.spend_file(|| Connection::open(dir)?.rebuild()) {
                Err(error) if error.is_lack_of_room() => {
                    tracing::warn!(
                        "The disk has no room to rebuild the database, so its file keeps its size"
                    );
                }
                rebuilt => rebuilt?,
            }
            match host.disk.spend_file(|| Connection::open(dir)?.empty_log()) {
                Err(error) if error.is_lack_of_room() => {
                    tracing::warn!("The disk has no room to empty the database's log");
                    Ok(())
                }
                emptied => emptied,
            }
        })
        .await
    }

    /// Deletes the scopes of one deployment, or of all, with their blobs. If it fails, running it
    /// again finishes it.
    pub async fn purge(&self, tenant: &str, deployment: Option<&str>) -> Result<()> {
        let (database, is_whole_tenant) = (&self.0.database, deployment.is_none());
        let was_full = !self.is_shared() && self.is_full().await;
        let (owner, deployment) = (tenant.to_owned(), deployment.map(String::from));
        for scope in database
            .read(move |db| db.scopes_of(&owner, deployment.as_deref()))
            .await?
        {
            self.purge_scope(scope).await?;
        }
        if is_whole_tenant {
            let owner = tenant.to_owned();
            let end = move |batch: &Batch| batch.end_sessions("tenant", &owner);
            database.write_with_reserve(Lane::Installation, end).await?;
            loop {
                let owner = tenant.to_owned();
                let purge = move |batch: &Batch| {
                    Ok(batch.purge_usage(&owner, STEP)?
                        || batch.purge_folder_counts(&owner, STEP)?)
                };
                if !database
                    .write_with_reserve(Lane::Installation, purge)
                    .await?
                {
                    break;
                }
            }
        } else if was_full && let Err(error) = self.scrub().await {
            // Only a rebuild gives the space back to the disk. Whoever deletes a tenant scrubs in
            // any case.
            tracing::warn!(
                "Cannot give the space of a deleted deployment back to the disk: {error}"
            );
        }
        Ok(())
    }

    /// On a full disk it takes smaller steps, since SQLite's log needs room for all that one step
    /// overwrites.
    async fn purge_scope(&self, scope: ScopeId) -> Result<()> {
        let (database, lane, mut step) = (&self.0.database, Lane::Scope(scope), STEP);
        loop {
            let swept = match database
                .write_with_reserve(lane, move |batch| batch.purge(scope, step))
                .await
            {
                Err(error) if error.is_lack_of_room() && step > 1 => {
                    step = step.div_ceil(8);
                    continue;
                }
                Err(error) if error.is_lack_of_room() => {
                    let without_overwriting = move |batch: &Batch| {
                        if let Link::Sqlite(connection) = &batch.link {
                            connection.stop_overwriting()?;
                        }
                        batch.purge(scope, step)
                    };
                    database
                        .write_from_reserve(lane, without_overwriting)
                        .await?
                }
                swept => swept?,
            };
            self.0.blobs.remove_now(&swept.blobs).await?;
            if !swept.more {
                return Ok(());
            }
            step = STEP.min(step + step.div_ceil(8));
        }
    }
}

impl Scope {
    /// Deletes a blob that no event refers to, even on a full disk.
    pub async fn purge_blob(&self, id: &str) -> Result<()> {
        let (store, scope, id) = (&self.0.store, self.0.id, id.to_owned());
        let purge = move |batch: &Batch| {
            batch
                .expire_blob(scope, &id)
                .and_then(|()| batch.remove_expired_blobs(scope))
        };
        let removed = store
            .database
            .write_with_reserve(Lane::Scope(scope), purge)
            .await?;
        store.blobs.remove(&removed);
        Ok(())
    }
}
