//! One transaction's commit: its checks, its writes and its quotas.

use super::columns::signed;
use crate::database::Batch;
use crate::entries::Reads;
use crate::scope::ScopeId;
use crate::transaction::Writes;
use crate::turns::TurnStatus;
use crate::{Error, Fence, Quotas, Result};

/// Charged to `store-bytes` for each entry and job, so that empty ones are not free.
pub(super) const ROW_OVERHEAD: i64 = 32;

impl Batch {
    /// Returns the blobs whose files may go once this is durable.
    pub fn commit(
        &self,
        scope: ScopeId,
        quotas: &Quotas,
        fence: &Fence,
        standing: &TurnStatus,
        reads: &Reads,
        writes: &Writes,
    ) -> Result<Vec<String>> {
        let sql = "SELECT version, subscribers_version, store_bytes, jobs,
                   (SELECT count(*) FROM leases WHERE scope = ?1 AND name > 'turn/' AND name < 'turn0')
                   FROM scopes WHERE id = ?1";
        let (version, subscribers_version, store_bytes, jobs, queued): (i64, i64, i64, i64, i64) =
            self.row(sql, [scope])?;

        // Fences come first: a fenced call must not be told to run again.
        self.check_fence(scope, fence, subscribers_version)?;
        let mut growth = self.settle_jobs(scope, &writes.settled)?;
        if queued > 0 {
            self.give_way(scope, standing)?;
        }
        self.recheck(scope, reads)?;

        self.change_jobs(scope, &writes.jobs, &mut growth)?;
        growth.bytes += self.write_entries(scope, version + 1, reads, &writes.entries)?;
        for log in writes.bypassed_logs() {
            self.send(
                "DELETE FROM entries WHERE scope = ? AND bucket = ?",
                (scope, &log),
            )?;
        }
        if growth.bytes > 0 && store_bytes + growth.bytes > signed(quotas.store_bytes) {
            return Err(Error::quota(
                "store-bytes",
                quotas.store_bytes,
                "bytes in the store",
            ));
        }
        if growth.jobs > 0 && jobs + growth.jobs > signed(quotas.jobs) {
            return Err(Error::quota(
                "timers",
                quotas.jobs,
                "waiting timers, requests and socket messages",
            ));
        }
        if !writes.entries.is_empty() || growth.bytes != 0 || growth.jobs != 0 {
            let sql = "UPDATE scopes SET version = ?, store_bytes = ?, jobs = ? WHERE id = ?";
            self.send(
                sql,
                (
                    version + 1,
                    store_bytes + growth.bytes,
                    jobs + growth.jobs,
                    scope,
                ),
            )?;
        }

        if !writes.topics.is_empty() {
            self.announce_topics(scope, writes.topics);
        }

        // Events may hold the new blobs, and outlive their deletion.
        for blob in writes.blobs.values() {
            self.add_blob(scope, &blob.info)?;
        }
        if !writes.events.is_empty() {
            self.append_events(scope, quotas, &writes.events)?;
        }
        if writes.blobs.is_empty() && writes.deleted_blobs.is_empty() {
            return Ok(Vec::new());
        }
        for id in &writes.deleted_blobs {
            self.expire_blob(scope, id)?;
        }
        let removed = self.remove_expired_blobs(scope)?;
        if !writes.blobs.is_empty() {
            self.check_blob_room(scope, quotas, 0, 0)?;
        }
        Ok(removed)
    }

    pub(super) fn check_fence(
        &self,
        scope: ScopeId,
        fence: &Fence,
        subscribers_version: i64,
    ) -> Result<()> {
        let stands = fence
            .subscribers_version
            .is_none_or(|fenced| signed(fenced) == subscribers_version)
            && fence
                .lease
                .as_ref()
                .map_or(Ok(true), |lease| self.holds(scope, lease))?;
        if stands { Ok(()) } else { Err(Error::Fenced) }
    }
}
