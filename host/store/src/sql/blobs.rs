//! Blob rows. A blob lives until it has expired and the outbox's tail has passed the last event
//! that refers to it.

use vivarium_protocol::Digest;

use super::columns::{signed, unsigned};
use crate::database::{Batch, Db, Row};
use crate::outbox::BLOB_GRACE;
use crate::scope::ScopeId;
use crate::{BlobInfo, Error, Quotas, Result};

/// However small, a blob takes a block of the disk, so `blob-bytes` bounds their number too.
const BLOCK: u64 = 4096;
const MIN_BLOBS: u64 = 1024;

impl Db {
    pub fn blob(&self, scope: ScopeId, id: &str) -> Result<Option<BlobInfo>> {
        let sql = "SELECT id, name, mime_type, size, digest, expires FROM blobs WHERE id = ?1 AND scope = ?2
                   AND (expires > ?3 OR held_by > (SELECT tail FROM tails WHERE scope = ?2))";
        self.first(sql, (id, scope, self.now()), blob)
    }

    /// A page of every scope's blobs, by id.
    pub fn blobs_after(&self, id: &str) -> Result<Vec<BlobInfo>> {
        let sql =
            "SELECT id, name, mime_type, size, digest, expires FROM blobs WHERE id > ? ORDER BY id";
        self.take(sql, [id], 1000, blob)
    }

    pub fn without_blob_rows(&self, ids: Vec<String>) -> Result<Vec<String>> {
        let rows = self.first_of_each(
            "SELECT 1 FROM blobs WHERE id = ?",
            ids.iter().map(|id| [id]),
            |_| Ok(()),
        )?;
        Ok(ids
            .into_iter()
            .zip(rows)
            .filter_map(|(id, row)| row.is_none().then_some(id))
            .collect())
    }

    /// The name that the blobs are under, if they are outside the data folder.
    pub fn installation(&self) -> Result<Option<String>> {
        self.first("SELECT installation FROM blob_store", (), |row| row.get(0))
    }

    /// Among the expired blobs that no durable subscriber needs, the lowest `held_by`.
    pub fn reclaimable_blob(&self, scope: ScopeId) -> Result<Option<i64>> {
        let sql =
            "SELECT min(held_by) FROM blobs WHERE scope = ? AND expires <= ? AND held_by <= ?";
        self.row(sql, (scope, self.now(), self.outbox(scope)?.held))
            .map(|(seq,)| seq)
    }

    /// Fails with `Limit` unless this many more blobs and bytes fit.
    pub fn check_blob_room(
        &self,
        scope: ScopeId,
        quotas: &Quotas,
        blobs: u64,
        bytes: u64,
    ) -> Result<()> {
        let (stored, stored_bytes): (i64, i64) =
            self.row("SELECT blobs, blob_bytes FROM scopes WHERE id = ?", [scope])?;
        if stored_bytes.saturating_add(signed(bytes)) > signed(quotas.blob_bytes) {
            return Err(Error::quota(
                "blob-bytes",
                quotas.blob_bytes,
                "bytes of blobs",
            ));
        }
        let most = (quotas.blob_bytes / BLOCK).max(MIN_BLOBS);
        if stored + signed(blobs) > signed(most) {
            return Err(Error::quota("blob-bytes", most, "blobs"));
        }
        Ok(())
    }
}

impl Batch {
    /// Returns the name that stands, which is another if some host came first. Returns `None` if
    /// the data folder has blobs.
    pub fn name_installation(&self, name: &str) -> Result<Option<String>> {
        // A host that is running on the data folder's blobs would go on adding to them.
        if self.host.dir().is_some()
            && self.has_other_hosts()?
            && self.exists("SELECT 1 FROM scopes", ())?
        {
            return self.installation();
        }
        let sql = "INSERT INTO blob_store (installation) SELECT ?
                   WHERE NOT EXISTS (SELECT 1 FROM blob_store) AND NOT EXISTS (SELECT 1 FROM blobs)";
        self.send(sql, [name])?;
        self.installation()
    }

    pub(super) fn add_blob(&self, scope: ScopeId, blob: &BlobInfo) -> Result<()> {
        let BlobInfo {
            id,
            name,
            mime_type,
            size,
            digest,
            expires,
        } = blob;
        let sql = "INSERT INTO blobs (id, scope, size, expires, digest, mime_type, name) VALUES (?, ?, ?, ?, ?, ?, ?)";
        self.send(
            sql,
            (
                id,
                scope,
                signed(*size),
                expires,
                &digest.as_bytes()[..],
                mime_type,
                name,
            ),
        )?;
        self.count_blobs(scope, 1, signed(*size))
    }

    /// Fails with `Conflict` if the blob went after the event was pushed.
    pub(super) fn hold_blob(&self, scope: ScopeId, id: &str, seq: i64) -> Result<()> {
        let held = self.run(
            "UPDATE blobs SET held_by = ? WHERE id = ? AND scope = ?",
            (seq, id, scope),
        )?;
        if held == 0 {
            return Err(Error::Conflict);
        }
        self.send(
            "INSERT INTO attachments (scope, seq, blob) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            (scope, seq, id),
        )
    }

    /// Gives whoever has just answered these events the time to fetch their blobs.
    pub(super) fn extend_blobs(&self, scope: ScopeId, first: i64, last: i64) -> Result<()> {
        let sql = "UPDATE blobs SET expires = max(expires, ?)
                   WHERE id IN (SELECT blob FROM attachments WHERE scope = ? AND seq BETWEEN ? AND ?)";
        self.send(sql, (self.now() + BLOB_GRACE, scope, first, last))
    }

    pub fn expire_blob(&self, scope: ScopeId, id: &str) -> Result<()> {
        self.send(
            "UPDATE blobs SET expires = 0 WHERE id = ? AND scope = ?",
            (id, scope),
        )
    }

    /// Removes a bounded number of rows, the deleted blobs first, and returns their ids.
    pub fn remove_expired_blobs(&self, scope: ScopeId) -> Result<Vec<String>> {
        let sql = "DELETE FROM blobs WHERE id IN (
                       SELECT id FROM blobs
                       WHERE scope = ?1 AND expires <= ?2 AND held_by <= (SELECT tail FROM tails WHERE scope = ?1)
                       ORDER BY expires LIMIT 1024)
                   RETURNING id, size";
        let removed: Vec<(String, i64)> =
            self.all(sql, (scope, self.now()), |row| row.try_into())?;
        if !removed.is_empty() {
            self.count_blobs(
                scope,
                -signed(removed.len()),
                -removed.iter().map(|(_, size)| size).sum::<i64>(),
            )?;
        }
        Ok(removed.into_iter().map(|(id, _)| id).collect())
    }

    /// As `remove_expired_blobs`, but drops the events of passive and transient subscribers if
    /// nothing else will do.
    pub fn reclaim_blobs(&self, scope: ScopeId) -> Result<Vec<String>> {
        if let Some(seq) = self.reclaimable_blob(scope)? {
            self.expire_through(scope, seq)?;
        }
        self.remove_expired_blobs(scope)
    }

    fn count_blobs(&self, scope: ScopeId, blobs: i64, bytes: i64) -> Result<()> {
        self.send(
            "UPDATE scopes SET blobs = blobs + ?, blob_bytes = blob_bytes + ? WHERE id = ?",
            (blobs, bytes, scope),
        )
    }
}

fn blob(row: &Row) -> Result<BlobInfo> {
    Ok(BlobInfo {
        id: row.get(0)?,
        name: row.get(1)?,
        mime_type: row.get(2)?,
        size: unsigned(row, 3)?,
        digest: Digest::from(row.get::<[u8; 32]>(4)?),
        expires: row.get(5)?,
    })
}
