//! Staged audit entries, and the hosts that may have entries in memory.
//!
//! A call's row in `staged_audit` is written in its scope's lane, and deleted in the installation's
//! once it has an outcome. By then the call no longer writes to it.

use super::columns::unsigned;
use crate::database::{Batch, Db};
use crate::sqlite::lifeline;
use crate::staged_audit::Staging;
use crate::{AUDIT_GAP, AuditEntry, HOST_ACTOR, Result, StagedEntry};

/// Bounds how long packing holds the writer.
const STEP: usize = 2048;

/// A host that is enrolled, or has a call that committed early and has not ended.
pub(crate) struct AuditWriter {
    pub id: String,
    pub is_enrolled: bool,
    pub is_gone: bool,
}

impl Db {
    pub fn has_staged_audit(&self) -> Result<bool> {
        self.exists("SELECT 1 FROM staged_audit WHERE outcome IS NOT NULL", ())
    }

    pub fn audit_writers(&self) -> Result<Vec<AuditWriter>> {
        let sql = "SELECT writer, TRUE FROM audit_writers
                   UNION SELECT writer, FALSE FROM staged_audit WHERE outcome IS NULL";
        let writer = |(id, is_enrolled): (String, bool)| {
            let is_gone = id != self.host.id && !self.is_present(&id)?;
            Ok(AuditWriter {
                id,
                is_enrolled,
                is_gone,
            })
        };
        self.all(sql, (), |row| row.try_into())?
            .into_iter()
            .map(writer)
            .collect()
    }

    /// Whether a host has the store open. Each keeps a lock in the data folder, or a connection to
    /// PostgreSQL.
    pub(super) fn is_present(&self, host: &str) -> Result<bool> {
        match self.host.dir() {
            Some(dir) => Ok(lifeline::is_held(dir, host)),
            None => self.exists(
                "SELECT 1 FROM pg_stat_activity WHERE application_name = ?",
                [format!("vivarium {host}")],
            ),
        }
    }
}

impl Batch {
    pub fn stage_audit(
        &self,
        Staging {
            entry,
            at,
            took,
            outcome,
            has_row,
        }: &Staging,
    ) -> Result<()> {
        let (writer, number) = (&self.host.id, entry.number);
        if *has_row {
            let sql = "UPDATE staged_audit SET at = ?, took = ?, outcome = ?
                       WHERE writer = ? AND number = ? AND outcome IS NULL";
            return self.send(sql, (at, took, outcome, writer, number));
        }
        let [tenant, deployment, actor, action, subject] = entry.about();
        let sql =
            "INSERT INTO staged_audit (writer, number, at, took, outcome, tenant, deployment, actor, action, subject)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        self.send(
            sql,
            (
                writer, number, at, took, outcome, tenant, deployment, actor, action, subject,
            ),
        )
    }

    /// Deletes and returns a bounded number of the entries that have an outcome, and says whether
    /// there may be more.
    pub fn take_staged_audit(&self) -> Result<(Vec<StagedEntry>, bool)> {
        let sql = format!(
            "DELETE FROM staged_audit
             WHERE rowid IN (SELECT rowid FROM staged_audit WHERE outcome IS NOT NULL LIMIT {STEP})
             RETURNING at, tenant, deployment, actor, action, subject, outcome, took"
        );
        let entries = self.all(&sql, (), |row| {
            let (at, tenant, deployment, actor, action, subject, detail) = row.try_into()?;
            let entry = AuditEntry {
                at,
                tenant,
                deployment,
                actor,
                action,
                subject,
                detail,
            };
            Ok(StagedEntry {
                entry,
                took: unsigned(row, 7)?,
            })
        })?;
        let has_more = entries.len() == STEP;
        Ok((entries, has_more))
    }

    pub fn write_enrolment(&self, written: i64) -> Result<()> {
        let sql = "INSERT INTO audit_writers (writer, tenant, deployment, written) VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT (writer, tenant, deployment) DO UPDATE SET written = ?4";
        for (tenant, deployment) in &self.host.enrolment.get().places {
            self.send(sql, (&self.host.id, tenant, deployment, written))?;
        }
        Ok(())
    }

    pub fn delete_enrolment(&self) -> Result<()> {
        self.send(
            "DELETE FROM audit_writers WHERE writer = ?",
            [&self.host.id],
        )
    }

    /// Does nothing if another host has done it since.
    pub fn mark_audit_gap(&self, writer: &str, describe: fn(i64) -> String) -> Result<()> {
        let sql =
            "DELETE FROM audit_writers WHERE writer = ? RETURNING tenant, deployment, written";
        let places: Vec<(String, String, i64)> = self.all(sql, [writer], |row| row.try_into())?;
        for (tenant, deployment, written) in places {
            let (at, actor, action, detail) = (
                self.now(),
                HOST_ACTOR.into(),
                AUDIT_GAP.into(),
                describe(written),
            );
            self.append_mark(&AuditEntry {
                at,
                tenant,
                deployment,
                actor,
                action,
                subject: String::new(),
                detail,
            })?;
        }
        self.send(
            "UPDATE staged_audit SET outcome = 'interrupted' WHERE writer = ? AND outcome IS NULL",
            [writer],
        )
    }
}
