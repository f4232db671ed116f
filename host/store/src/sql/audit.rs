//! The audit log. A row is a pack of calls, grants or denials, the entry of one change, or the mark
//! of a gap.
//!
//! Packs and changes each carry a running total for their tenant, so measuring a log never walks
//! it.

use std::collections::BTreeSet;

use super::columns::signed;
use crate::database::{Batch, Db};
use crate::{
    AUDIT_TRIMMED, AuditEntry, AuditFilter, AuditRange, AuditRow, HOST_ACTOR, LogBounds, Millis,
    Result,
};

/// The packs of the tenant in parameter 1 that count towards its bound, and likewise its changes.
const PACKS: &str =
    "audit INDEXED BY audit_packs WHERE tenant = ?1 AND total IS NOT NULL AND began IS NOT NULL";
const CHANGES: &str =
    "audit INDEXED BY audit_changes WHERE tenant = ?1 AND total IS NOT NULL AND began IS NULL";
/// One trim removes up to this many rows, which is more than one write adds, so that trimming keeps
/// up.
const TRIM_STEP: usize = 4096;
/// The log of a tenant that has no quotas is bounded as if this were its `storage`.
const NOMINAL_STORAGE: u64 = 10 << 30;

/// The running total of `PACKS` or `CHANGES`.
fn total_of(rows: &str) -> String {
    format!("coalesce((SELECT total FROM {rows} ORDER BY total DESC LIMIT 1), 0)")
}

/// An estimate of what a row takes, with the indexes that repeat its names.
fn size_of_row(
    AuditEntry {
        tenant,
        deployment,
        actor,
        action,
        subject,
        detail,
        ..
    }: &AuditEntry,
    pack: &[u8],
) -> i64 {
    let names = 8 * tenant.len() + 4 * (deployment.len() + actor.len() + action.len());
    signed(384 + names + subject.len() + detail.len() + pack.len())
}

impl AuditFilter {
    /// A condition on the parameters 1 to 4, in a form for which the database can choose an index.
    fn condition(&self) -> String {
        let columns = [
            ("tenant", &self.tenant),
            ("deployment", &self.deployment),
            ("actor", &self.actor),
            ("action", &self.action),
        ];
        let test = |((column, value), number): ((_, &Option<_>), u8)| match value {
            Some(_) => format!("{column} = ?{number}"),
            None => format!("?{number} IS NULL"),
        };
        columns
            .into_iter()
            .zip(1..)
            .map(test)
            .collect::<Vec<_>>()
            .join(" AND ")
    }
}

impl Db {
    pub fn audit_rows(
        &self,
        filter: &AuditFilter,
        range: AuditRange,
    ) -> Result<Vec<(i64, AuditRow)>> {
        let sql = format!(
            "SELECT seq, at, tenant, deployment, actor, action, subject, detail, began, pack FROM audit
             WHERE {} AND (at, seq) < (?5, ?6) AND (began IS NULL OR began <= ?7) ORDER BY at DESC, seq DESC LIMIT ?8",
            filter.condition()
        );
        let (
            AuditFilter {
                tenant,
                deployment,
                actor,
                action,
            },
            AuditRange {
                below,
                begun_by,
                limit,
            },
        ) = (filter, range);
        self.all(
            &sql,
            (
                tenant,
                deployment,
                actor,
                action,
                below.0,
                below.1,
                begun_by,
                signed(limit),
            ),
            |row| {
                let (seq, at, tenant, deployment, actor, action, subject, detail) =
                    row.try_into()?;
                let entry = AuditEntry {
                    at,
                    tenant,
                    deployment,
                    actor,
                    action,
                    subject,
                    detail,
                };
                Ok((
                    seq,
                    AuditRow {
                        entry,
                        pack: Option::zip(row.get(8)?, row.get(9)?),
                    },
                ))
            },
        )
    }

    pub fn audited_change_bytes(&self, tenant: &str, after: &str) -> Result<u64> {
        let sql = format!(
            "SELECT {}, coalesce((SELECT total - size FROM {CHANGES} ORDER BY total LIMIT 1), 0), coalesce(
                 (SELECT total FROM audit WHERE tenant = ?1 AND action = ?2 ORDER BY at DESC, seq DESC LIMIT 1), 0)",
            total_of(CHANGES)
        );
        let (total, expired, earlier): (i64, i64, i64) = self.row(&sql, (tenant, after))?;
        Ok((total - expired.max(earlier)).try_into().unwrap_or(0))
    }

    pub fn has_old_audit(&self, filter: &AuditFilter, before: Millis) -> Result<bool> {
        let sql = format!(
            "SELECT seq FROM audit WHERE {} AND at < ?5 LIMIT 1",
            filter.condition()
        );
        self.exists(
            &sql,
            (
                &filter.tenant,
                &filter.deployment,
                &filter.actor,
                &filter.action,
                before,
            ),
        )
    }
}

impl Batch {
    pub fn append_audit(&self, entries: &[AuditEntry]) -> Result<()> {
        for entry in entries {
            self.append_audit_row(entry, None)?;
        }
        Ok(())
    }

    pub fn append_audit_rows(&self, rows: &[AuditRow]) -> Result<()> {
        for row in rows {
            self.append_audit_row(&row.entry, row.pack.as_ref())?;
        }
        let tenants = BTreeSet::from_iter(rows.iter().map(|row| row.entry.tenant.as_str()));
        let bounded = Vec::from_iter(
            tenants
                .into_iter()
                .filter_map(|tenant| Some((tenant, self.pack_bound(tenant)?))),
        );
        let excess = format!(
            "SELECT seq FROM {PACKS} AND total <= {} - ?2 ORDER BY total",
            total_of(PACKS)
        );
        let found = self.first_of_each(
            &format!("{excess} LIMIT 1"),
            bounded.iter().copied(),
            |_| Ok(()),
        )?;
        for ((tenant, most), _) in bounded
            .into_iter()
            .zip(found)
            .filter(|(_, found)| found.is_some())
        {
            let sql =
                format!("DELETE FROM audit WHERE seq IN ({excess} LIMIT {TRIM_STEP}) RETURNING at");
            let times = self.all(&sql, (tenant, most), |row| row.get::<Millis>(0))?;
            self.mark_trimmed(tenant, times.into_iter().max().unwrap_or_default(), most)?;
        }
        Ok(())
    }

    /// Returns `None` for a tenant that another host serves, whose quota this one does not know.
    fn pack_bound(&self, tenant: &str) -> Option<i64> {
        let nominal = || {
            self.host
                .enrolment
                .names(tenant)
                .then(|| LogBounds::for_storage(NOMINAL_STORAGE))
        };
        let bounds = self
            .host
            .allowances
            .of(tenant)
            .map(|allowance| allowance.log_bounds())
            .or_else(nominal)?;
        Some(signed(bounds.calls))
    }

    /// A tenant has one such mark, which moves on.
    fn mark_trimmed(&self, tenant: &str, at: Millis, most: i64) -> Result<()> {
        self.send(
            "DELETE FROM audit WHERE tenant = ? AND action = ?",
            (tenant, AUDIT_TRIMMED),
        )?;
        let detail = format!(
            "Calls, grants and denials up to this time made way, since they may take {most} bytes"
        );
        let (tenant, actor, action) = (tenant.into(), HOST_ACTOR.into(), AUDIT_TRIMMED.into());
        self.append_mark(&AuditEntry {
            at,
            tenant,
            actor,
            action,
            detail,
            ..AuditEntry::default()
        })
    }

    /// Appends an entry that counts towards no bound.
    pub(super) fn append_mark(&self, entry: &AuditEntry) -> Result<()> {
        let sql = "INSERT INTO audit (at, tenant, deployment, actor, action, subject, detail) VALUES (?, ?, ?, ?, ?, ?, ?)";
        let AuditEntry {
            at,
            tenant,
            deployment,
            actor,
            action,
            subject,
            detail,
        } = entry;
        self.send(
            sql,
            (at, tenant, deployment, actor, action, subject, detail),
        )
    }

    fn append_audit_row(&self, entry: &AuditEntry, pack: Option<&(i64, Vec<u8>)>) -> Result<()> {
        let sql = format!(
            "INSERT INTO audit (tenant, at, deployment, actor, action, subject, detail, began, pack, size, total)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?10 + {})",
            total_of(if pack.is_some() { PACKS } else { CHANGES })
        );
        let AuditEntry {
            at,
            tenant,
            deployment,
            actor,
            action,
            subject,
            detail,
        } = entry;
        let (began, pack) = pack.map(|(began, bytes)| (*began, &bytes[..])).unzip();
        let size = size_of_row(entry, pack.unwrap_or_default());
        // PostgreSQL's text cannot hold a NUL, and one such row would hold up all the others.
        let actor = actor.replace('\0', "\u{fffd}");
        self.send(
            &sql,
            (
                tenant, at, deployment, &actor, action, subject, detail, began, pack, size,
            ),
        )
    }

    /// A few rows at a time, since calls' commits share the writer.
    pub fn prune_audit(&self, filter: &AuditFilter, before: Millis) -> Result<()> {
        let old = format!(
            "SELECT seq FROM audit WHERE {} AND at < ?5 LIMIT 256",
            filter.condition()
        );
        let params = (
            &filter.tenant,
            &filter.deployment,
            &filter.actor,
            &filter.action,
            before,
        );
        self.send(&format!("DELETE FROM audit WHERE seq IN ({old})"), params)
    }
}
