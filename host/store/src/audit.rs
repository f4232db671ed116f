//! The audit log: who did what, with no payloads and no secrets.

use std::sync::Arc;

use crate::database::Batch;
use crate::{Millis, Result, Store};

/// The actor of whatever nobody asked for, such as a timer's call.
pub const HOST_ACTOR: &str = "host";
/// Marks that a host ended with entries in memory. With no tenant, it concerns every tenant.
pub const AUDIT_GAP: &str = "audit.gap";
/// Marks the time up to which a tenant's packed entries have made way for newer ones.
pub const AUDIT_TRIMMED: &str = "audit.trimmed";

pub(crate) fn now_micros() -> i64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_micros() as i64
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuditEntry {
    pub at: Millis,
    /// The tenant is empty for what concerns the whole installation.
    pub tenant: String,
    pub deployment: String,
    pub actor: String,
    /// What was done, such as `token.create`.
    pub action: String,
    pub subject: String,
    pub detail: String,
}

/// One entry, or many that share its tenant, deployment, actor and action. Then `entry.at` is the
/// time of the newest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditRow {
    pub entry: AuditEntry,
    /// When the oldest was made, in microseconds, and all of them, in a form that is opaque here.
    pub pack: Option<(i64, Vec<u8>)>,
}

/// Selects entries of the log. Each member that is given must match exactly.
#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    pub tenant: Option<String>,
    pub deployment: Option<String>,
    pub actor: Option<String>,
    pub action: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct AuditRange {
    /// A row's time and number come before these.
    pub below: (Millis, i64),
    /// A pack's oldest entry is no later than this.
    pub begun_by: i64,
    pub limit: usize,
}

impl Store {
    /// A tenant's oldest packs make way for these, if its log is full.
    pub async fn append_audit(&self, rows: Arc<Vec<AuditRow>>) -> Result<()> {
        self.0
            .database
            .write(move |batch| batch.append_audit_rows(&rows))
            .await
    }

    /// The same, for the last of all the entries that this host made before a microsecond.
    pub async fn append_last_audit(&self, rows: Arc<Vec<AuditRow>>, before: i64) -> Result<()> {
        let append = move |batch: &Batch| {
            batch
                .append_audit_rows(&rows)
                .and_then(|()| batch.write_enrolment(before))
        };
        self.0.database.write(append).await?;
        self.0.database.host.enrolment.advance(before);
        Ok(())
    }

    /// What the entries of a tenant's changes take, after the last one that has the action `after`.
    pub async fn audited_change_bytes(&self, tenant: &str, after: &'static str) -> Result<u64> {
        let tenant = tenant.to_owned();
        self.0
            .database
            .read(move |db| db.audited_change_bytes(&tenant, after))
            .await
    }

    /// Returns rows of the log, newest first, each with its number.
    pub async fn audit_rows(
        &self,
        filter: &AuditFilter,
        range: AuditRange,
    ) -> Result<Vec<(i64, AuditRow)>> {
        let filter = filter.clone();
        self.0
            .database
            .read(move |db| db.audit_rows(&filter, range))
            .await
    }

    /// Deletes the rows that match and are older than a time. If there are none, it writes nothing.
    pub async fn prune_audit(&self, filter: &AuditFilter, before: Millis) -> Result<()> {
        loop {
            let (sought, doomed) = (filter.clone(), filter.clone());
            if !self
                .0
                .database
                .read(move |db| db.has_old_audit(&sought, before))
                .await?
            {
                return Ok(());
            }
            self.0
                .database
                .write(move |batch| batch.prune_audit(&doomed, before))
                .await?;
        }
    }
}
