//! What the operator and the tenants have set up. Values are opaque here, and every host keeps a
//! copy of them all.

use crate::changes::Stamp;
use crate::database::{Batch, Lane};
use crate::{AuditEntry, Result, Store};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordKey {
    /// The tenant is empty for what belongs to the whole installation.
    pub tenant: String,
    pub kind: String,
    pub name: String,
}

/// A record as some change left it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// A new record may get the id of one that has been deleted.
    pub id: i64,
    pub stamp: Stamp,
    /// This is `None` once the record is deleted.
    pub content: Option<(RecordKey, String)>,
}

impl Store {
    /// The records that have changed since `stamp`, oldest change first. Stamp 0 gives them all.
    pub async fn records_since(&self, stamp: Stamp) -> Result<Vec<Record>> {
        self.0
            .database
            .read(move |db| db.records_since(stamp))
            .await
    }

    /// Sets or deletes records and audits that, all together. Fails with `Conflict` if any has
    /// changed since `seen`.
    pub async fn write_records(
        &self,
        seen: Stamp,
        writes: Vec<(RecordKey, Option<String>)>,
        audit: Vec<AuditEntry>,
    ) -> Result<()> {
        let write = move |batch: &Batch| {
            batch.write_records(seen, &writes)?;
            batch.append_audit(&audit)
        };
        self.0.database.write(write).await
    }

    /// The same, for a change that takes something away and so must work on a full disk.
    pub async fn write_records_with_reserve(
        &self,
        seen: Stamp,
        writes: Vec<(RecordKey, Option<String>)>,
        audit: Vec<AuditEntry>,
    ) -> Result<()> {
        let write = move |batch: &Batch| {
            batch.write_records(seen, &writes)?;
            batch.append_audit(&audit)
        };
        self.0
            .database
            .write_with_reserve(Lane::Installation, write)
            .await
    }
}
