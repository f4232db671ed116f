//! Changing records: decide against this host's copy, and commit if nothing has changed meanwhile.

use std::sync::Arc;

use vivarium_policy::Quota;
use vivarium_store::LogBounds;

use super::{
    Change, Records,
    change::{Commit, Cost},
};
use crate::{
    Accounts, Error, Principal, Result, Right, Sites, reconcile::reconciler::Reconciler,
    reports::audit::TENANT_PURGE, show_bytes,
};

/// How often a change is decided again while other hosts keep getting in first.
const ATTEMPTS: usize = 50;

pub(crate) struct Writer {
    records: Arc<Records>,
    reconciler: Arc<Reconciler>,
    accounts: Arc<Accounts>,
    sites: Arc<Sites>,
}

impl Writer {
    pub fn new(
        records: &Arc<Records>,
        reconciler: &Arc<Reconciler>,
        accounts: &Arc<Accounts>,
        sites: &Arc<Sites>,
    ) -> Arc<Self> {
        Arc::new(Self {
            records: records.clone(),
            reconciler: reconciler.clone(),
            accounts: accounts.clone(),
            sites: sites.clone(),
        })
    }

    /// Brings the records up to date, for an operation that reads them ahead of its change.
    pub async fn catch_up(&self) -> Result<()> {
        self.reconciler.catch_up().await
    }

    /// Commits what `decide` asks for, and returns once the deployments that it touches have
    /// followed. `decide` runs again after each conflict, so it must have no other effect.
    pub async fn change<T>(
        &self,
        who: &Principal,
        decide: impl Fn(&mut Change) -> Result<T>,
    ) -> Result<T> {
        let turn = self.records.lock_writes().await;
        for _ in 0..ATTEMPTS {
            self.catch_up().await?;
            // The principal may have been revoked by a change that has just arrived.
            if !who.is_valid() {
                return Err(Error::Forbidden);
            }
            let (decided, commit) = self.decide(who, &decide)?;
            let Some(commit) = commit else {
                return Ok(decided);
            };
            let keys: Vec<_> = commit.writes.iter().map(|(key, _)| key.clone()).collect();
            self.charge(who, &commit.cost).await?;
            match self.write(commit).await {
                Err(vivarium_store::Error::Conflict) => continue,
                written => written?,
            }
            // The sites are also found before catching up, since one whose record has gone is
            // forgotten once it has stopped.
            let mut sites = self.sites.touched_by(&keys);
            self.catch_up().await?;
            sites.extend(self.sites.touched_by(&keys));
            drop(turn);
            for site in sites {
                site.settled().await;
            }
            return Ok(decided);
        }
        Err(Error::contended())
    }

    fn decide<T>(
        &self,
        who: &Principal,
        decide: impl Fn(&mut Change) -> Result<T>,
    ) -> Result<(T, Option<Commit>)> {
        let records = self.records.read();
        let declared = self.records.declared();
        let mut change = Change::new(&records, &declared, self.records.store().now(), who);
        let decided = decide(&mut change)?;
        Ok((decided, change.finish()))
    }

    async fn write(&self, commit: Commit) -> vivarium_store::Result<()> {
        let Commit {
            seen,
            cost,
            writes,
            audit,
        } = commit;
        let store = self.records.store();
        match cost {
            Cost::Reserved => store.write_records_with_reserve(seen, writes, audit).await,
            Cost::Free | Cost::Charged { .. } => store.write_records(seen, writes, audit).await,
        }
    }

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
        let Ok(account) = self.accounts.get(tenant) else {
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
        let store = self.records.store();
        let most = LogBounds::for_storage(account.quota(Quota::Storage)).changes / 4 * quarters;
        if store.audited_change_bytes(tenant, TENANT_PURGE).await? + *audit as u64 > most {
            return Err(Error::Refused(format!(
                "the tenant's audit log has no room for this change, since this token may fill its \
                 record of changes only to {}. Revoking and deleting still work. There is room again \
                 as old entries expire, or once the operator raises the quota `storage`",
                show_bytes(most)
            )));
        }
        match store.charge_records(tenant, *records).await {
            Err(vivarium_store::Error::Limit(_)) => {
                Err(Error::Quota(account.refuse(Quota::Storage)))
            }
            charged => Ok(charged?),
        }
    }
}
