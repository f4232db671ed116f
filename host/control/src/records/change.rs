//! One change to the records, while it is being decided.

use std::ops::Deref;

use vivarium_store::{AuditEntry, Millis, ROW_BYTES, RecordKey};

use super::{
    INSTALLATION, RecordKind, RecordSet,
    deployments::record::DeploymentRecord,
    tenants::{Tenant, ceiling_of},
};
use crate::{Ceiling, Declared, Error, Principal, Result, Rules};

/// The most that one tenant's records may take, since every host keeps all records in memory.
const TENANT_BYTES: usize = 64 << 20;

/// The records as they stand, and what is to be done to them. Reading it shows none of its writes.
pub(crate) struct Change<'a> {
    records: &'a RecordSet,
    pub declared: &'a Declared,
    pub now: Millis,
    who: &'a Principal,
    writes: Vec<(RecordKey, Option<String>)>,
    audit: Vec<AuditEntry>,
}

/// A change that has been decided, ready for the store.
pub(super) struct Commit {
    /// The stamp of the records that it was decided against.
    pub seen: i64,
    pub cost: Cost,
    pub writes: Vec<(RecordKey, Option<String>)>,
    pub audit: Vec<AuditEntry>,
}

/// Whose room on the disk a change takes.
pub(super) enum Cost {
    /// The change revokes, deletes or bounds, which must work over any quota and on a full disk.
    Reserved,
    /// The host makes the change for itself.
    Free,
    /// The change adds this many bytes to a tenant's records and to its audit log.
    Charged {
        tenant: String,
        records: usize,
        audit: usize,
    },
}

impl Deref for Change<'_> {
    type Target = RecordSet;

    fn deref(&self) -> &RecordSet {
        self.records
    }
}

impl<'a> Change<'a> {
    pub(super) fn new(
        records: &'a RecordSet,
        declared: &'a Declared,
        now: Millis,
        who: &'a Principal,
    ) -> Self {
        Self {
            records,
            declared,
            now,
            who,
            writes: Vec::new(),
            audit: Vec::new(),
        }
    }

    /// The ceiling of a tenant, or an error if there is no such tenant.
    pub fn ceiling(&self, tenant: &str) -> Result<Ceiling> {
        ceiling_of(self.records, self.declared, tenant)
    }

    /// The rules that are in force.
    pub fn rules(&self) -> Result<Rules> {
        Rules::in_force(self.records, self.declared)
    }

    /// Fails unless the deployment is stored or declared.
    pub fn require_deployment(&self, tenant: &str, name: &str) -> Result<()> {
        if self.declared.deployment(tenant, name).is_none()
            && self.get::<DeploymentRecord>(tenant, name)?.is_none()
        {
            return Err(Error::no_deployment(name));
        }
        Ok(())
    }

    pub fn set<T: RecordKind>(&mut self, tenant: &str, name: &str, value: &T) -> Result<()> {
        let value = vivarium_protocol::json::to_string(value);
        // A tenant that has filled its room must not keep the operator from bounding or deleting
        // it.
        if !self.who.is_operator() && self.bytes(tenant) + value.len() > TENANT_BYTES {
            let most = TENANT_BYTES >> 20;
            return Err(Error::Refused(format!(
                "a tenant's policies, tokens and secrets may take {most} MiB in all"
            )));
        }
        self.writes.push((T::key(tenant, name), Some(value)));
        Ok(())
    }

    pub fn delete(&mut self, key: RecordKey) {
        self.writes.push((key, None));
    }

    pub fn audit(
        &mut self,
        tenant: &str,
        deployment: &str,
        action: &str,
        subject: &str,
        detail: impl ToString,
    ) {
        self.audit.push(AuditEntry {
            at: self.now,
            tenant: tenant.into(),
            deployment: deployment.into(),
            actor: self.who.identity.clone(),
            action: action.into(),
            subject: subject.into(),
            detail: detail.to_string(),
        });
    }

    /// What is to be committed, or None if nothing is.
    pub(super) fn finish(self) -> Option<Commit> {
        if self.writes.is_empty() && self.audit.is_empty() {
            return None;
        }
        Some(Commit {
            seen: self.records.stamp(),
            cost: self.cost(),
            writes: self.writes,
            audit: self.audit,
        })
    }

    fn cost(&self) -> Cost {
        // Each deletion follows a change that was paid for, and only the operator changes a
        // tenant's own record.
        let takes_away = |(key, value): &(RecordKey, Option<String>)| {
            value.is_none() || key.kind == Tenant::KIND
        };
        if !self.writes.is_empty() && self.writes.iter().all(takes_away) {
            return Cost::Reserved;
        }
        let Some(AuditEntry { tenant, .. }) = self.audit.first() else {
            return Cost::Free;
        };
        // The operator must be able to block a plugin, or to replace a token that has leaked.
        if tenant == INSTALLATION {
            return Cost::Reserved;
        }
        let growth = |(key, value): &(RecordKey, Option<String>)| {
            let size = value.as_ref().map_or(0, String::len);
            match self.size_of(key) {
                Some(earlier) => size.saturating_sub(earlier),
                None => size + ROW_BYTES,
            }
        };
        Cost::Charged {
            tenant: tenant.clone(),
            records: self.writes.iter().map(growth).sum(),
            audit: self
                .audit
                .iter()
                .map(|entry| entry.subject.len() + entry.detail.len())
                .sum(),
        }
    }
}
