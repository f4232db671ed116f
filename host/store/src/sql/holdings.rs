//! Measuring what tenants and scopes hold. The sizes of rows here are estimates, with their
//! indexes.

use super::events::{Outbox, TRIM_STEP};
use crate::Result;
use crate::allowance::{Holdings, LooseBacklog};
use crate::database::{Batch, Db, Params};
use crate::scope::ScopeId;

/// A scope's own row, its leases and the small values that the host keeps in it.
pub(super) const SCOPE_BYTES: usize = 512;
/// A subscriber with a grant of this size, so that no usual change of a grant needs more room.
pub(super) const SUBSCRIBER_BYTES: usize = 1024;
/// A record, a session or an event, without its content.
pub const ROW_BYTES: usize = 256;
/// However small, a blob takes a block of the disk.
pub(crate) const BLOB_BYTES: usize = 4096;
pub(crate) const JOB_BYTES: usize = 512;
/// The note that a subscriber has settled one event ahead of its cursor.
const SETTLED_BYTES: usize = 32;

/// The size of all that was pushed to the scope `s` before its first event that meets the
/// condition.
fn pushed_before(condition: &str) -> String {
    format!(
        "coalesce((SELECT bytes_before FROM events WHERE events.scope = s.id AND {condition} ORDER BY seq LIMIT 1),
                  s.pushed_bytes)"
    )
}

impl Db {
    pub fn tenant_of(&self, scope: ScopeId) -> Result<String> {
        self.row("SELECT tenant FROM scopes WHERE id = ?", [scope])
            .map(|(tenant,)| tenant)
    }

    /// `condition` picks rows `s` of `scopes`, and `more` is further bookkeeping.
    fn holdings(&self, condition: &str, more: &str, params: impl Params) -> Result<Holdings> {
        let bookkeeping = format!(
            "{SCOPE_BYTES} + s.blobs * {BLOB_BYTES} + s.jobs * {JOB_BYTES} + (s.head - t.tail) * {ROW_BYTES}
             + (SELECT coalesce(sum(length(value)), 0) FROM kept WHERE kept.scope = s.id)
             + (SELECT coalesce(sum({SUBSCRIBER_BYTES} + octet_length(name) + octet_length(granted)
                    + coalesce(octet_length(callback), 0) + {SETTLED_BYTES} *
                    coalesce((SELECT max(seq) FROM settled WHERE subscriber = subscribers.id) - cursor, 0)), 0)
                FROM subscribers WHERE subscribers.scope = s.id)
             + (SELECT coalesce(sum(64 + length(value)), 0) FROM entries WHERE entries.scope = s.id
                AND bucket >= 'vivarium/checkpoints/' AND bucket < 'vivarium/checkpoints0')"
        );
        let settled_rows =
            "coalesce(t.tail + 1 - (SELECT min(seq) FROM events WHERE events.scope = s.id), 0)";
        let (waiting_from, kept_from) = (pushed_before("seq > t.tail"), pushed_before("seq > 0"));
        let terms = [
            "s.store_bytes + s.blob_bytes + s.pushed_bytes",
            &*waiting_from,
            &*kept_from,
            settled_rows,
            &*bookkeeping,
        ];
        let sums = terms
            .map(|term| format!("CAST(coalesce(sum({term}), 0) AS BIGINT)"))
            .join(", ");
        let sql = format!(
            "SELECT {sums}, CAST({more} AS BIGINT) FROM scopes s JOIN tails t ON t.scope = s.id WHERE {condition}"
        );
        let (ever, waiting_from, kept_from, settled_rows, bookkeeping, more): (
            i64,
            i64,
            i64,
            i64,
            i64,
            i64,
        ) = self.row(&sql, params)?;
        let bytes = |sum: i64| u64::try_from(sum).unwrap_or(0);
        Ok(Holdings {
            data: bytes(ever - waiting_from),
            bookkeeping: bytes(bookkeeping + more),
            settled: bytes(waiting_from - kept_from) + bytes(settled_rows) * ROW_BYTES as u64,
        })
    }

    pub fn holdings_of_scope(&self, scope: ScopeId) -> Result<Holdings> {
        self.holdings("s.id = ?1", "0", [scope])
    }

    pub fn holdings_of_tenant(&self, tenant: &str) -> Result<Holdings> {
        let more = format!(
            "(SELECT coalesce(sum({ROW_BYTES} + octet_length(value)), 0) FROM records WHERE records.tenant = ?1)
             + (SELECT coalesce(sum({ROW_BYTES} + octet_length(state)), 0) FROM sessions WHERE sessions.tenant = ?1)"
        );
        self.holdings("s.tenant = ?1", &more, [tenant])
    }

    /// What each of a tenant's scopes holds only for subscribers that must stop nobody.
    pub fn loose_backlogs(&self, tenant: &str) -> Result<Vec<LooseBacklog>> {
        let sql =
            "SELECT s.id FROM scopes s WHERE s.tenant = ? AND (SELECT min(cursor) FROM subscribers
                   WHERE subscribers.scope = s.id AND presence != 'durable') < s.head";
        let mut backlogs = Vec::new();
        for scope in self.all(sql, [tenant], |row| row.get::<ScopeId>(0))? {
            let outbox = self.outbox(scope)?;
            let (tail, held) = (outbox.tail, outbox.held);
            if tail >= held {
                continue;
            }
            let firm = self.backlog_of(scope, &outbox)?;
            let all = self.backlog_of(
                scope,
                &Outbox {
                    held: tail,
                    ..outbox
                },
            )?;
            let sql = "SELECT count(*), CAST(coalesce(sum(size), 0) AS BIGINT) FROM blobs
                       WHERE scope = ? AND expires <= ? AND held_by <= ?";
            let (blobs, blob_bytes): (i64, i64) = self.row(sql, (scope, self.now(), held))?;
            let rows = (held - tail) * ROW_BYTES as i64 + blobs * BLOB_BYTES as i64;
            backlogs.push(LooseBacklog {
                scope,
                oldest_through: tail + ((held - tail) / 8).max(1),
                holdings: Holdings {
                    data: all.bytes.saturating_sub(firm.bytes) + blob_bytes.unsigned_abs(),
                    bookkeeping: rows.unsigned_abs(),
                    settled: 0,
                },
            });
        }
        Ok(backlogs)
    }

    pub fn scopes_with_settled_events(&self, tenant: &str) -> Result<Vec<ScopeId>> {
        let sql = "SELECT s.id FROM scopes s JOIN tails t ON t.scope = s.id
                   WHERE s.tenant = ? AND (SELECT min(seq) FROM events WHERE events.scope = s.id) <= t.tail";
        self.all(sql, [tenant], |row| row.get(0))
    }
}

impl Batch {
    /// Gives up on the events up to `through` that no durable subscriber waits for. Returns the
    /// blobs whose files may go once this is durable.
    pub fn shed_events(&self, scope: ScopeId, through: i64) -> Result<Vec<String>> {
        self.expire_through(scope, through.min(self.outbox(scope)?.held))?;
        let mut removed = Vec::new();
        loop {
            let more = self.remove_expired_blobs(scope)?;
            if more.is_empty() {
                return Ok(removed);
            }
            removed.extend(more);
        }
    }

    /// Deletes a bounded number of them, and returns whether there may be more.
    pub fn delete_settled_events(&self, scope: ScopeId) -> Result<bool> {
        let (tail,): (i64,) = self.row("SELECT tail FROM tails WHERE scope = ?", [scope])?;
        Ok(self.delete_events(scope, tail, TRIM_STEP)? == TRIM_STEP)
    }
}
