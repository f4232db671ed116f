//! Which hosts may have audit entries in memory, so that the end of one that wrote no last entries
//! leaves a mark.
//!
//! A host enrols before it serves anything, and withdraws once it has written all that it has. Any
//! host that finds the row of one that is gone replaces that row with an entry in the log.

use parking_lot::Mutex;

use crate::audit::now_micros;
use crate::database::{Batch, Lane};
use crate::{Result, Store};

/// What this host keeps the audit log of.
#[derive(Default)]
pub(crate) struct AuditCoverage(Mutex<Covered>);

#[derive(Clone, Default)]
pub(crate) struct Covered {
    /// The tenants and deployments whose entries this host keeps. Empty names stand for every
    /// tenant.
    pub places: Vec<(String, String)>,
    /// The host has written all its entries from before this microsecond.
    pub written: i64,
}

impl AuditCoverage {
    pub fn get(&self) -> Covered {
        self.0.lock().clone()
    }

    pub fn names(&self, tenant: &str) -> bool {
        self.0
            .lock()
            .places
            .iter()
            .any(|(enrolled, _)| enrolled == tenant)
    }

    pub fn advance(&self, written: i64) {
        self.0.lock().written = written;
    }
}

impl Store {
    /// Records that this host is about to keep audit entries of a deployment in memory. Empty names
    /// stand for all.
    pub async fn enrol_audit_writer(&self, tenant: &str, deployment: &str) -> Result<()> {
        {
            let mut enrolled = self.0.database.host.enrolment.0.lock();
            if enrolled.places.is_empty() {
                enrolled.written = now_micros();
            }
            enrolled.places.push((tenant.into(), deployment.into()));
        }
        self.renew_enrolment().await
    }

    async fn renew_enrolment(&self) -> Result<()> {
        let renew = |batch: &Batch| batch.write_enrolment(batch.host.enrolment.get().written);
        self.0
            .database
            .write_with_reserve(Lane::Installation, renew)
            .await
    }

    /// Records that this host has written all its entries, and will make no more.
    pub async fn withdraw_audit_writer(&self) -> Result<()> {
        if std::mem::take(&mut self.0.database.host.enrolment.0.lock().places).is_empty() {
            return Ok(());
        }
        self.0
            .database
            .write_with_reserve(Lane::Installation, |batch| batch.delete_enrolment())
            .await
    }

    /// Marks a gap for each host that is gone and has not withdrawn. `describe` words the mark,
    /// given the microsecond from which entries may be missing. If there is nothing to do, it
    /// writes nothing.
    pub async fn mark_audit_gaps(&self, describe: fn(i64) -> String) -> Result<()> {
        let database = &self.0.database;
        let writers = database.read(|db| db.audit_writers()).await?;
        // This host's own row is missing if it could not be written, or if the host was cut off and
        // taken for dead.
        let is_enrolled = writers
            .iter()
            .any(|writer| writer.id == database.host.id && writer.is_enrolled);
        if !is_enrolled && !database.host.enrolment.get().places.is_empty() {
            self.renew_enrolment().await?;
        }
        for writer in writers.into_iter().filter(|writer| writer.is_gone) {
            let mark = move |batch: &Batch| batch.mark_audit_gap(&writer.id, describe);
            database
                .write_with_reserve(Lane::Installation, mark)
                .await?;
        }
        Ok(())
    }
}
