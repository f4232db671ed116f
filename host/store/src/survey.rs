//! A look over a tenant's states, for a command that must choose among them.

use crate::{Quotas, Result, Store};

/// The name of the kept value that holds a state's note.
const NOTE: &str = "note";
/// Kept values count against no quota.
const NO_ROOM: Quotas = Quotas {
    store_bytes: 0,
    outbox_events: 0,
    outbox_bytes: 0,
    blob_bytes: 0,
    jobs: 0,
};

/// One deployment's own scope, as seen from outside.
pub struct Surveyed {
    pub deployment: String,
    /// It has no keys, jobs or blobs, and has never had an event.
    pub is_empty: bool,
    /// What [`Store::set_note`] last stored.
    pub note: Option<Vec<u8>>,
}

impl Store {
    /// The tenant's states, newest first.
    pub async fn survey(&self, tenant: &str) -> Result<Vec<Surveyed>> {
        let tenant = tenant.to_owned();
        self.0
            .database
            .read(move |db| db.survey(&tenant, NOTE))
            .await
    }

    /// Stores what the host wants to remember of a state. Of two notes that are set at once, either
    /// may stay.
    pub async fn set_note(&self, tenant: &str, deployment: &str, note: Vec<u8>) -> Result<()> {
        let scope = self.scope(tenant, deployment, NO_ROOM).await?;
        scope.swap_kept(NOTE, scope.kept(NOTE).await?, note).await?;
        Ok(())
    }
}
