//! Changing records: decide against this host's copy, and commit if nothing has changed meanwhile.

use std::{ops::Deref, sync::Arc};

use vivarium_policy::Quota;
use vivarium_store::{AuditEntry, LogBounds, Millis, ROW_BYTES, RecordKey};

use crate::{
    Control, Declared, Error, Principal, Result, Right,
    audit::TENANT_PURGE,
    registry::{INSTALLATION, Kind, Registry},
    show_bytes,
    tenants::Tenant,
};

/// Every host keeps all records in memory.
const TENANT_BYTES: usize = 64 << 20;
const ATTEMPTS: usize = 50;

/// The records as they stand, and what is to be done to them.
pub(crate) struct Change<'a> {
    registry: &'a Registry,
    pub declared: &'a Declared,
    pub now: Millis,
    who: &'a Principal,
    writes: Vec<(RecordKey, Option<String>)>,
    audit: Vec<AuditEntry>,
}

impl Deref for Change<'_> {
    type Target = Registry;

    fn deref(&self) -> &Registry {
        self.registry
    }
}

impl Change<'_> {
    pub fn set<T: Kind>(&mut self, tenant: &str, name: &str, value: &T) -> Result<()> {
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
        let [tenant, deployment, actor, action, subject] =
            [tenant, deployment, &self.who.identity, action, subject].map(String::from);
        let detail = detail.to_string();
        self.audit.push(AuditEntry {
            at: self.now,
            tenant,
            deployment,
            actor,
            action,
            subject,
            detail,
        });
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
            self.size_of(key)
                .map_or(size + ROW_BYTES, |earlier| size.saturating_sub(earlier))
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

/// Whose room on the disk a change takes.
enum Cost {
    /// It revokes, deletes or bounds, which must work over any quota and on a full disk.
    Reserved,
    /// The host makes it for itself.
    Free,
    /// It adds this many bytes to a tenant's records and to its audit log.
    Charged {
        tenant: String,
        records: usize,
        audit: usize,
    },
}

impl Control {
    /// Refuses a change that its tenant has no room for.
    async fn charge(&self, who: &Principal, cost: &Cost) -> Result<()> {
        let Cost::Charged {
            tenant,
            records,
            audit,
        } = cost
        else {
            return Ok(());
        };
        // A tenant that was once declared has records, but no account.
        let Ok(account) = self.account(tenant) else {
            return Ok(());
        };
        // No entry of a change makes way for another. So that no token can lock out those above it,
        // each gets a part.
        let quarters = if who.is_operator() {
            4
        } else if who.may(Right::Manage, Some(tenant), None) {
            3
        } else {
            2
        };
        let most = LogBounds::for_storage(account.quota(Quota::Storage)).changes / 4 * quarters;
        if self
            .store()
            .audited_change_bytes(tenant, TENANT_PURGE)
            .await?
            + *audit as u64
            > most
        {
            return Err(Error::Refused(format!(
                "the tenant's audit log has no room for this change, since this token may fill its record of changes \
                 only to {}. Revoking and deleting still work. There is room again as old entries expire, or once the \
                 operator raises the quota `storage`",
                show_bytes(most)
            )));
        }
        match self.store().charge_records(tenant, *records).await {
            Err(vivarium_store::Error::Limit(_)) => {
                Err(Error::Quota(account.refuse(Quota::Storage)))
            }
            charged => Ok(charged?),
        }
    }

    /// Commits what `decide` asks for, and returns once the deployments that it touches have
    /// followed.
    pub(crate) async fn change<T>(
        self: &Arc<Self>,
        who: &Principal,
        decide: impl Fn(&mut Change) -> Result<T>,
    ) -> Result<T> {
        let turn = self.changing.lock().await;
        for _ in 0..ATTEMPTS {
            self.catch_up().await?;
            // It may have been revoked by the change that has just arrived.
            who.is_valid().then_some(()).ok_or(Error::Forbidden)?;
            let (decided, seen, cost, writes, audit) = {
                let (registry, declared, now) = (
                    &*self.registry.read(),
                    &*self.declared(),
                    self.store().now(),
                );
                let mut change = Change {
                    registry,
                    declared,
                    now,
                    who,
                    writes: Vec::new(),
                    audit: Vec::new(),
                };
                (
                    decide(&mut change)?,
                    registry.stamp,
                    change.cost(),
                    change.writes,
                    change.audit,
                )
            };
            if writes.is_empty() && audit.is_empty() {
                return Ok(decided);
            }
            let keys: Vec<_> = writes.iter().map(|(key, _)| key.clone()).collect();
            self.charge(who, &cost).await?;
            let written = match cost {
                Cost::Reserved => {
                    self.store()
                        .write_records_with_reserve(seen, writes, audit)
                        .await
                }
                Cost::Free | Cost::Charged { .. } => {
                    self.store().write_records(seen, writes, audit).await
                }
            };
            match written {
                Err(vivarium_store::Error::Conflict) => continue,
                written => written?,
            }
            // Found first, since a site whose record has gone is forgotten once it has stopped.
            let mut sites = self.sites_touched_by(&keys);
            self.catch_up().await?;
            sites.extend(self.sites_touched_by(&keys));
            drop(turn);
            for site in sites {
                site.settled().await;
            }
            return Ok(decided);
        }
        Err(Error::Unavailable(
            "other hosts keep changing the records; try again".into(),
        ))
    }
}
